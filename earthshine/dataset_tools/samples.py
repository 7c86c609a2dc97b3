"""`ImageSample`: one image from any source, with or without labels."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from earthshine.geometry.array_ops import Array
from earthshine.geometry.camera import Camera
from earthshine.geometry.pose import Pose
from earthshine.geometry.pose_errors import ZERO_POSE_ERROR, PoseError

ImageLoader = Callable[[], tuple[Array, Camera]]
"""Returns an image (H, W) or (H, W, 3) and its camera. Raises `UserError` if it is unusable."""


class Annotation(NamedTuple):
    """The label of one instance in an image."""

    target_index: int
    """Index into the targets that were passed to the reader."""
    body_to_camera: Pose
    weight: float = 1.0
    """Relative importance. 0 for an instance that a benchmark ignores as too occluded."""
    visible_fraction: float = 1.0
    """1 if the labels do not give it."""
    label_accuracy: PoseError = ZERO_POSE_ERROR
    """Errors below this count as 0."""
    written_rotation: Array | None = None
    """The matrix (3, 3) in the label file. BOP scores against it without orthonormalizing it."""


class ImageSample(NamedTuple):
    """An image that is decoded on demand, with its metadata and labels."""

    name: str
    """Identifies the image in tables of predictions."""
    camera: Camera | None
    """None if only `load` determines it. See `get_camera`."""
    load: ImageLoader
    annotations: Sequence[Annotation] = ()
    """Ordered by `target_index`. Empty for an unlabeled image."""
    path: Path = Path()
    """The image or video file, which may be missing, or the directory of a rendered dataset.
    An image that exists only in memory has the default."""
    time: float | None = None
    """Seconds since the start of the video or rendered sequence."""
    sequence: int = 0
    """Consecutive samples with the same value belong to one sequence."""
    split: str = ""
    """The name of the dataset's split, if the format has splits."""
    is_scored: bool = True
    """False for an image of a test split that the benchmark does not list."""
    read_instance_counts: Callable[[], Mapping[int, int] | None] | None = None
    """For an unlabeled benchmark image: returns the published instance counts by object id."""

    def get_camera(self) -> Camera:
        """Return the camera, loading the image only if necessary."""
        return self.camera or self.load()[1]

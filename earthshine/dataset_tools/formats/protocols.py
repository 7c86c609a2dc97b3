"""What a dataset format implements in order to be read or written."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Literal, NamedTuple, Protocol

from earthshine.common.errors import UserError
from earthshine.dataset_tools.samples import ImageSample
from earthshine.geometry.camera import Camera
from earthshine.targets.model_points import ModelPoints
from earthshine.targets.target import Target

if TYPE_CHECKING:
    from earthshine.dataset_tools.dataset import Dataset
    from earthshine.dataset_tools.labeled_image import LabeledImage

Purpose = Literal["train", "test"]


class ScoringModel(NamedTuple):
    """How a dataset scores one target."""

    model_points: ModelPoints
    object_id: int | None = None
    """The target's number in the benchmark's result files."""
    has_listed_counts: bool = False
    """Whether the benchmark publishes how many instances count in each image."""


class BenchmarkIds(NamedTuple):
    """The numbers by which a benchmark's result files refer to its test split."""

    image_names: dict[tuple[int, int], str]
    """`ImageSample.name` by scene id and image id."""
    object_ids: set[int]


class DatasetReader(Protocol):
    """A labeled dataset on disk. A subclass inherits the defaults of the optional members."""

    format_name: ClassVar[str]
    path: Path
    """The directory or label file that the user named."""
    rendered_dataset: Dataset | None = None
    """The dataset with its render passes, if `earthshine render` made it."""

    def __init__(self, path: Path, /) -> None:
        self.path = path

    @staticmethod
    def matches_layout(path: Path) -> bool:
        """Return whether `path` has this format's directory layout."""

    def read_targets(self) -> list[Target]:
        """Return the targets whose meshes the dataset holds, which may be none."""

    def read_samples(
        self, targets: Sequence[Target], purpose: Purpose, camera: Camera | None = None
    ) -> list[ImageSample]:
        """Return the images of the split for `purpose`, annotated with the instances of `targets`.

        For "train", every sample has annotations. For "test", images without an instance are
        included, since a detection in them is a false positive.

        Args:
            targets: May be empty if the format has one target, whose index is then 0.
            purpose: Selects the splits, and whether the benchmark's scoring rules apply.
            camera: Replaces the dataset's camera file, if the format has one.
        """

    def read_scoring_model(self, target: Target) -> ScoringModel:
        """Return the points, symmetry and id by which `target` is scored."""
        return ScoringModel(ModelPoints.from_target(target))

    def read_benchmark_ids(self) -> BenchmarkIds | None:
        """Return the ids of the test split, or None if the format does not number them."""
        return None

    def find_root(self) -> Path:
        """Return the directory of the dataset that `path` is, or is part of."""
        return self.path.parent if self.path.is_file() else self.path


def get_only_target(path: Path, targets: Sequence[Target]) -> Target | None:
    """Return the target of a format that labels only one. Raises `UserError` for several."""
    if len(targets) > 1:
        names = ", ".join(target.name for target in targets)
        raise UserError(
            f"{path} shows one target, and does not say which of {names}; "
            "name it alone with --target"
        )
    return targets[0] if targets else None


class DatasetWriter(Protocol):
    """Exports a rendered dataset. Frames are written in parallel, and the index after them."""

    requires_pinhole: ClassVar[bool] = False
    """Whether the format cannot store lens distortion, so that images must be undistorted."""
    layout_version: ClassVar[int] = 1
    """Raised when an export would leave stale files in a directory of the previous layout."""

    def check_dataset(self, dataset: Dataset) -> None:
        """Raise `UserError` if the format cannot represent `dataset`."""
        return None

    def write_frame(self, labeled_image: LabeledImage, dataset: Dataset, directory: Path) -> Any:
        """Write one frame's files, and return its record for `write_index` as JSON data."""

    def write_index(self, records: Sequence[Any], dataset: Dataset, directory: Path) -> None:
        """Write the files that describe all frames. `records` are in frame order."""

"""What the inference pipeline passes to a method's `find` and `solve` functions."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from earthshine.geometry.array_ops import Array
from earthshine.geometry.camera import Camera
from earthshine.geometry.crop_camera import CropCameras
from earthshine.geometry.pnp import PoseSolution, PoseSolverError
from earthshine.geometry.pose import Pose
from earthshine.methods.confidence_calibration import ConfidenceCalibration
from earthshine.methods.inference_settings import InferenceSettings
from earthshine.methods.model_runner import CropRequest, ModelRunner
from earthshine.methods.results import Detection, Estimate
from earthshine.targets.target import Target


@dataclass(frozen=True, eq=False)
class CameraImage:
    """An image and its camera. Searches that share this object share whole-image network passes."""

    pixels: Array
    camera: Camera


@dataclass
class SharedBudget:
    """The pose-network passes that any search in one image may use, after its own."""

    remaining_pass_count: int = 0


@dataclass(eq=False)
class Search:
    """The search for up to `instance_count` instances of one target in one image."""

    image: CameraImage
    target: Target
    target_index: int
    calibration: ConfidenceCalibration
    instance_count: int
    remaining_pass_count: int
    """What is left of the budget of pose-network passes."""
    shared_budget: SharedBudget = field(default_factory=SharedBudget)
    is_present: bool = False
    """Whether the image is known to show the target."""
    estimates: list[Estimate] = field(default_factory=list)
    """The verified results so far, best first."""

    @property
    def is_pending(self) -> bool:
        """Whether an instance is still missing, and the budget allows another attempt."""
        accepted_count = sum(estimate.is_accepted for estimate in self.estimates)
        pass_count = self.remaining_pass_count + self.shared_budget.remaining_pass_count
        return accepted_count < self.instance_count and pass_count > 0

    def reserve_pass(self) -> bool:
        """Charge one pose-network pass to the budget, and return whether one was left."""
        if self.remaining_pass_count > 0:
            self.remaining_pass_count -= 1
        elif self.shared_budget.remaining_pass_count > 0:
            self.shared_budget.remaining_pass_count -= 1
        else:
            return False
        return True

    def build_request(self, crops: CropCameras) -> CropRequest:
        return CropRequest(self.image.pixels, self.image.camera, crops, self.target_index)

    def project_box(self, body_to_camera: Pose) -> Array:
        """Return the target's bounding box (2, 2) in pixels at that pose."""
        return self.target.project_bounding_box(body_to_camera, self.image.camera)


class Region(NamedTuple):
    """A box in which to estimate the pose of a search's target."""

    search: Search
    box: Array
    """[[left, top], [right, bottom]] in pixels."""


SolverResult = PoseSolution | PoseSolverError

SolveFunction = Callable[[ModelRunner, Sequence[Region], InferenceSettings], list[SolverResult]]
"""Returns a result for each region.

The first pass over a region is already charged. Call `Search.reserve_pass` before any other.
"""

DetectionRound = dict[Search, Detection]

FindFunction = Callable[
    [ModelRunner, Sequence[Search], InferenceSettings], Iterator[DetectionRound]
]
"""Yields rounds that hold the next best detection of each pending search.

The pipeline verifies each round before it asks for the next, so compute rounds lazily.
"""


def iter_detection_rounds(
    detections: Mapping[Search, Iterable[Detection]],
) -> Iterator[DetectionRound]:
    """Yield the next detection of every pending search, until none has another."""
    iterators = {search: iter(items) for search, items in detections.items()}
    while detection_round := {
        search: detection
        for search, iterator in iterators.items()
        if search.is_pending and (detection := next(iterator, None))
    }:
        yield detection_round


def list_distinct_images(searches: Iterable[Search]) -> list[CameraImage]:
    return list(dict.fromkeys(search.image for search in searches))

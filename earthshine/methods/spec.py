"""`MethodSpec`, the declaration of a method. Importing a spec does not import torch."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any, Protocol

from earthshine.methods.confidence_calibration import ConfidenceCalibration

if TYPE_CHECKING:
    from earthshine.data_pipeline.data_spec import DataSpec
    from earthshine.geometry.array_ops import Array
    from earthshine.geometry.camera import Camera
    from earthshine.methods.model_runner import ModelRunner
    from earthshine.methods.results import Estimate
    from earthshine.methods.search import FindFunction, SolveFunction
    from earthshine.networks.base import Batch, Network
    from earthshine.networks.settings import NetworkSettings
    from earthshine.targets.target import Target

COARSE_POSE_PRIOR = ConfidenceCalibration(
    right_deg=30, right_share=0.2, threshold=0.5, covariance_scale=4
)


class Role(StrEnum):
    """A run has at most one network of each role. They are trained in this order."""

    POSE = "pose"
    DETECTOR = "detector"


class Tracker(Protocol):
    def update(self, image: Array, camera: Camera, time: float) -> Estimate:
        """Return the estimate for the next frame. `time` is in seconds."""


type TrackerFactory = Callable[[ModelRunner, Target, ConfidenceCalibration, int], Tracker]
"""Returns a tracker for one target. The last argument is the target's index in the run."""

type EnrolFunction = Callable[[Network, Sequence[Target], Callable[[Network], None]], Network]
"""Returns a copy of a network that also serves new targets, without training.

The last argument runs a network's `finalize_from_data` on frames of the new targets.
"""

type TemplateMatcher = Callable[[ModelRunner, Array, Camera, Array], tuple[Array, Array, Array]]
"""Given an image, its camera and a box (2, 2), returns the box's embedding (D,), and the target
indices (N,) and rotations (N, 3, 3) of the nearest templates.
"""


@dataclass(frozen=True)
class LazyFunction:
    """The function at `path` (`package.module:name`), which is imported when it is called."""

    path: str

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return resolve_name(self.path)(*args, **kwargs)


@dataclass(frozen=True, kw_only=True)
class MethodSpec:
    """All that shared code knows of a method.

    Wrap a function in `LazyFunction` to defer importing its module, which is required if that
    module imports torch.
    """

    name: str
    """The value of `--model`, and the stem of the run's weight file."""
    role: Role
    settings_type: type[NetworkSettings]
    network_path: str
    """The `Network` subclass, as `package.module:name`."""

    create_data_spec: Callable[[Any], DataSpec]
    """Returns the crops and labels to train on, given an instance of `settings_type`."""
    compute_validation_metrics: Callable[[Network, Batch], Iterable[tuple[str, float]]] = (
        LazyFunction("earthshine.methods.validation_metrics:compute_loss_metrics")
    )
    """Yields pairs of a column of log.csv and a value, for one held-out batch."""

    solve: SolveFunction | None = None
    """Returns the pose, or a `PoseSolverError`, for each region."""
    find: FindFunction | None = None
    """Yields each search's detections in rounds, by descending score."""
    is_find_enabled: Callable[[Mapping[str, Any]], bool] = lambda settings: True
    """Returns whether a network with these stored settings was trained for `find`."""
    prior: ConfidenceCalibration = field(default_factory=ConfidenceCalibration)
    """The prior of the confidence calibration, with the tolerances of a correct pose."""
    refines_boxes: bool = False
    """Whether an approximate box suffices. Otherwise the translation depends on the box."""

    create_tracker: TrackerFactory | None = None
    """Replaces the Kalman filter of `track`."""
    enrol_targets: EnrolFunction | None = None
    """Enables the `enrol` command."""
    match_templates: TemplateMatcher | None = None
    """Enables the embedding plots and the confusion matrix of the evaluation report."""

    def import_network_type(self) -> type[Network]:
        network_type: type[Network] = resolve_name(self.network_path)
        return network_type

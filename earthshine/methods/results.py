"""The results of inference for one instance."""

from dataclasses import dataclass, field
from enum import StrEnum
from typing import NamedTuple

from earthshine.geometry.array_ops import Array
from earthshine.geometry.pnp import PoseSolution
from earthshine.geometry.pose import Pose
from earthshine.refinement.refiner import RefinedPose


class Status(StrEnum):
    ACCEPTED = "accepted"
    POSITION_ONLY = "position_only"
    """Accepted, from a method that does not measure the attitude."""
    UNCALIBRATED = "uncalibrated"
    """A pose without confidence or covariance, from a run that could not be calibrated."""
    NO_TARGET = "no_target"
    TOO_FEW_KEYPOINTS = "too_few_keypoints"
    AMBIGUOUS = "ambiguous"
    POOR_FIT = "poor_fit"
    CARRIED = "carried"
    """Only in tracking: the filter is coasting, so the pose is predicted from earlier frames."""
    UNREADABLE = "unreadable"
    """Only from `predict` and `track`, for a file that is not an image from this camera."""


class Detection(NamedTuple):
    box: Array
    """[[left, top], [right, bottom]] in pixels, around the whole target."""
    score: float
    solution: PoseSolution | None = None
    """Set by a method that estimates the pose together with the box."""


@dataclass(frozen=True, eq=False)
class Estimate:
    status: Status
    reason: str = ""
    """A description of the status. Empty if it is `ACCEPTED`."""
    body_to_camera: Pose | None = None
    """The best hypothesis. An estimate that is not accepted may have one too."""
    covariance: Array | None = None
    """(6, 6), of the translation (m) and then the rotation vector (rad), in the camera's axes.

    All NaN if the status is `UNCALIBRATED`.
    """
    confidence: float = 0.0
    """The probability that the pose is correct, for images from the training distribution."""
    detection: Detection | None = None
    rates: Array | None = None
    """In tracking: (6,), the center's velocity (m/s) and angular velocity (rad/s), camera axes."""
    solution: PoseSolution | None = field(default=None, repr=False)
    """The solver's result, if the confidence is a function of it. Calibration is fitted to it."""
    refinement: RefinedPose | None = field(default=None, repr=False)
    """The fit of the mesh's edges to the image, if the pose was refined."""

    @property
    def is_accepted(self) -> bool:
        return self.status in (Status.ACCEPTED, Status.POSITION_ONLY)

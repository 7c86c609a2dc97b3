"""Measuring a tracked pose from the mesh's edges alone, between calls of the network."""

from earthshine.common.system_resources import limit_blas_threads
from earthshine.geometry.array_ops import Array
from earthshine.geometry.camera import Camera
from earthshine.methods.confidence_calibration import RefinementCalibration
from earthshine.methods.results import Estimate, Status
from earthshine.refinement.refiner import PoseDistribution, PoseRefiner
from earthshine.targets.target import Target

NETWORK_INTERVAL = 15
"""The network checks the track in at least one of this many frames."""

_MIN_SUPPORT = 0.1
_MIN_SUPPORT_RATIO = 0.65  # of the support of the network's last pose
_PRIOR_INFLATION = 16  # of the predicted covariance, so that the filter counts it nearly once


class EdgeTracker:
    """Measures nothing until `set_reference` gets a refined estimate."""

    def __init__(self, target: Target, calibration: RefinementCalibration | None) -> None:
        self._target = target
        self._calibration = calibration
        self._min_support: float | None = None
        self._network_covariance: Array | None = None
        self._frame_count = 0

    @property
    def is_network_due(self) -> bool:
        return self._frame_count == NETWORK_INTERVAL - 1

    def set_reference(self, estimate: Estimate | None) -> None:
        """Set the required edge support from the predictor's `estimate`, or suspend measuring."""
        self._frame_count = 0
        self._min_support = None
        if estimate and estimate.refinement and estimate.refinement.fine_support >= _MIN_SUPPORT:
            support = _MIN_SUPPORT_RATIO * estimate.refinement.fine_support
            self._min_support = max(support, _MIN_SUPPORT)
            self._network_covariance = estimate.refinement.network_covariance

    def measure_pose(
        self, image: Array, camera: Camera, predicted: PoseDistribution
    ) -> Estimate | None:
        """Return the pose that the edges give near `predicted`, or None if they lack support."""
        if self._calibration is None or self._min_support is None:
            return None
        self._frame_count = (self._frame_count + 1) % NETWORK_INTERVAL
        prior = predicted._replace(covariance=_PRIOR_INFLATION * predicted.covariance)
        refiner = PoseRefiner(self._target, image, camera)
        with limit_blas_threads():
            refined = refiner.refine_predicted_pose(prior, self._min_support)
        if refined.fine_support < self._min_support:
            return None
        refined = refined._replace(network_covariance=self._network_covariance)
        pose, covariance = self._calibration.correct_pose(refined)
        return Estimate(Status.ACCEPTED, "", pose, covariance, refinement=refined)

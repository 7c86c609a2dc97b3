"""Tracks the port: KCF predicts, an ellipse fit corrects, and detection recovers a lost track."""

import numpy as np

from earthshine.geometry.array_ops import Array
from earthshine.geometry.camera import Camera
from earthshine.imaging.image_io import require_camera_size
from earthshine.methods.confidence_calibration import ConfidenceCalibration
from earthshine.methods.drogue.blob_detection import Blob
from earthshine.methods.drogue.ellipse_fit import Ellipse, fit_port_ellipse
from earthshine.methods.drogue.kcf import CorrelationFilter
from earthshine.methods.drogue.port_geometry import find_port
from earthshine.methods.drogue.postprocess import (
    MIN_SVM_MARGIN,
    compute_svm_margin,
    detect_ports,
    solve_pose_from_ellipse,
)
from earthshine.methods.model_runner import ModelRunner
from earthshine.methods.results import Estimate, Status
from earthshine.targets.target import Target

_MAX_RADIUS_RATIO = 1.25
_FRAMES_PER_VERIFICATION = 3
# Between this margin and `MIN_SVM_MARGIN`, the ellipse may be an occluded port or a false positive.
_TRACK_LOST_SVM_MARGIN = -1.5
_MIN_SVM_MARGIN_GAIN = 1.5
_NO_PORT_ESTIMATE = Estimate(Status.NO_TARGET, "no dark, round port was found")


class DrogueTracker:
    def __init__(
        self,
        model: ModelRunner,
        target: Target,
        calibration: ConfidenceCalibration,
        target_index: int,
    ) -> None:
        self._classifier = model
        self._target_index = target_index
        self._calibration = calibration
        self._port = find_port(target, model.settings["part"])
        self._filter: CorrelationFilter | None = None
        self._blob = Blob(np.zeros(2), 1)
        self._displacement = np.zeros(2)
        self._frame_count = 0

    def update(self, image: Array, camera: Camera, time: float) -> Estimate:
        """Return the estimate for the next frame. `time` is unused: motion is modeled per frame."""
        require_camera_size(image, camera, "the image")
        ellipse = self._track_port(image)
        margin = np.inf
        if ellipse and self._frame_count % _FRAMES_PER_VERIFICATION == 0:
            margin = compute_svm_margin(
                self._classifier, image, camera, ellipse.blob, self._target_index
            )
        if not ellipse or margin < MIN_SVM_MARGIN:
            ellipse = self._detect_port(
                image, camera, ellipse if margin > _TRACK_LOST_SVM_MARGIN else None, margin
            )
        if not ellipse:
            self._filter = None
            return _NO_PORT_ESTIMATE
        estimate = self._calibration.score_solution(
            solve_pose_from_ellipse(ellipse, self._port, camera)
        )
        return self._calibration.mask_if_uncalibrated(estimate)

    def _track_port(self, image: Array) -> Ellipse | None:
        if not self._filter:
            return None
        self._frame_count += 1
        previous = self._blob
        predicted = self._filter.locate_blob(
            image, Blob(previous.center + self._displacement, previous.radius)
        )
        ellipse = fit_port_ellipse(image, predicted)
        if not ellipse or abs(np.log(ellipse.blob.radius / previous.radius)) > np.log(
            _MAX_RADIUS_RATIO
        ):
            return None
        self._blob = ellipse.blob
        self._displacement = ellipse.center - previous.center
        self._filter.update_model(image, self._blob)
        return ellipse

    def _detect_port(
        self, image: Array, camera: Camera, tracked: Ellipse | None, tracked_margin: float
    ) -> Ellipse | None:
        """Return the best detection, or `tracked` unless a detection's margin is clearly higher."""
        detections = detect_ports(self._classifier, image, camera, self._target_index)
        if not detections or (tracked and detections[0][0] < tracked_margin + _MIN_SVM_MARGIN_GAIN):
            return tracked
        _, ellipse = detections[0]
        self._blob = ellipse.blob
        self._displacement = np.zeros(2)
        self._frame_count = 0
        self._filter = CorrelationFilter(image, self._blob)
        return ellipse

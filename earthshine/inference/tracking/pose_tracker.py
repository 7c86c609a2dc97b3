"""Tracks one instance by filtering per-frame poses, from the mesh's edges or the predictor."""

from dataclasses import replace

import numpy as np

from earthshine.geometry.array_ops import Array
from earthshine.geometry.camera import Camera
from earthshine.geometry.pose import Pose, transform_points
from earthshine.geometry.pose_errors import find_closest_symmetric_poses
from earthshine.inference.predictor import Predictor
from earthshine.inference.tracking.edge_tracker import EdgeTracker
from earthshine.inference.tracking.kalman_filter import KalmanFilterBank
from earthshine.methods.results import Estimate, Status
from earthshine.refinement.refiner import PoseDistribution, shift_reference_point

_MAX_COASTED_FRAMES = 20  # after more, the track is lost
_MAX_GATED_POSES = 3  # this many accepted poses outside the gate restart the track
_MIN_CONFIDENCE = 0.1
_CONFIDENCE_DECAY = 0.9
_UNOBSERVABLE_ROTATION_STD_RAD = 0.05  # much more would invalidate the filter's linearization


class PoseTracker:
    """Filters the pose of the target's center, which moves more smoothly than its origin."""

    def __init__(self, predictor: Predictor) -> None:
        predictor.require_detector()
        self._predictor = predictor
        self.target = predictor.target
        # The mean lies on the symmetry axis, so it is the same in all symmetry-equivalent poses.
        centers = transform_points(
            self.target.symmetry.sample_transforms(4), self.target.mesh.center[None]
        )
        self._center = centers.mean(axis=(0, 1))
        self._center_to_body = Pose(np.eye(3), self._center)
        self._edge_tracker = EdgeTracker(self.target, predictor.calibration.refinement)
        self._filter_bank: KalmanFilterBank | None = None
        self._last_pose: Pose | None = None
        self._time = 0.0
        self._confidence = 0.0
        self._coasted_count = self._gated_count = 0

    def update(self, image: Array, camera: Camera, time: float) -> Estimate:
        """Return the filtered estimate for a frame. `time` is in seconds, and must not decrease."""
        seconds = time - self._time
        self._time = time
        if not (filter_bank := self._filter_bank):
            return self._start_track(self._predictor.estimate(image, camera))
        filter_bank.advance(seconds)
        self._last_pose = filter_bank.pose
        predicted = shift_reference_point(filter_bank.pose, filter_bank.covariance, -self._center)
        is_network_due = self._edge_tracker.is_network_due
        if not is_network_due and (
            tracked := self._update_from_edges(filter_bank, image, camera, predicted)
        ):
            return tracked
        predicted_box = self.target.project_bounding_box(predicted.body_to_camera, camera)
        gated_estimate = None
        for box in (predicted_box, None) if self._predictor.refines_boxes else (None,):
            estimate = self._predictor.estimate(image, camera, box)
            if estimate.confidence > _MIN_CONFIDENCE and self._is_within_gate(
                filter_bank, estimate
            ):
                self._edge_tracker.set_reference(estimate)
                return self._update_track(filter_bank, estimate)
            gated_estimate = estimate if estimate.is_accepted else gated_estimate
        if gated_estimate:  # the edges may have drifted
            self._edge_tracker.set_reference(None)
        elif is_network_due and (
            tracked := self._update_from_edges(filter_bank, image, camera, predicted)
        ):
            return tracked
        self._coasted_count += 1
        self._gated_count += bool(gated_estimate)
        if self._coasted_count > _MAX_COASTED_FRAMES or self._gated_count >= _MAX_GATED_POSES:
            return self._start_track(gated_estimate or estimate)
        self._confidence *= _CONFIDENCE_DECAY
        reason = (
            "the pose in this frame does not fit the track" if gated_estimate else estimate.reason
        )
        return self._build_filtered_estimate(filter_bank, Estimate(Status.CARRIED, reason))

    def _start_track(self, estimate: Estimate) -> Estimate:
        self._filter_bank = None
        self._edge_tracker.set_reference(estimate)
        self._coasted_count = self._gated_count = 0
        if not estimate.body_to_camera:
            return estimate
        pose, covariance = self._to_center_measurement(estimate)
        if estimate.is_accepted:
            self._filter_bank = KalmanFilterBank(pose, covariance)
            self._last_pose = pose
            self._confidence = estimate.confidence
        return self._to_origin_estimate(estimate, pose, covariance)

    def _update_from_edges(
        self,
        filter_bank: KalmanFilterBank,
        image: Array,
        camera: Camera,
        predicted: PoseDistribution,
    ) -> Estimate | None:
        """Return the filtered estimate, or None if the edges give no pose within the gate."""
        estimate = self._edge_tracker.measure_pose(image, camera, predicted)
        if estimate and self._is_within_gate(filter_bank, estimate):
            return self._update_track(filter_bank, estimate)
        return None

    def _is_within_gate(self, filter_bank: KalmanFilterBank, estimate: Estimate) -> bool:
        return filter_bank.is_within_gate(*self._to_center_measurement(estimate))

    def _update_track(self, filter_bank: KalmanFilterBank, estimate: Estimate) -> Estimate:
        filter_bank.update(*self._to_center_measurement(estimate))
        self._coasted_count = self._gated_count = 0
        self._confidence = max(estimate.confidence, self._confidence)
        return self._build_filtered_estimate(
            filter_bank, replace(estimate, status=Status.ACCEPTED, reason="")
        )

    def _build_filtered_estimate(
        self, filter_bank: KalmanFilterBank, estimate: Estimate
    ) -> Estimate:
        estimate = replace(estimate, confidence=self._confidence, rates=filter_bank.rates)
        return self._to_origin_estimate(estimate, filter_bank.pose, filter_bank.covariance)

    def _to_center_measurement(self, estimate: Estimate) -> tuple[Pose, Array]:
        """Return the center's symmetry-equivalent pose closest to the last, and its covariance."""
        assert estimate.body_to_camera and estimate.covariance is not None
        pose, covariance = shift_reference_point(
            estimate.body_to_camera, estimate.covariance, self._center
        )
        if self._last_pose:
            previous = self._last_pose @ self._center_to_body.inverse()
            measured = estimate.body_to_camera.matrix[None]
            (closest,) = find_closest_symmetric_poses(
                previous.matrix[None], measured, self.target.symmetry
            )
            pose = Pose.from_matrix(closest) @ self._center_to_body
        if self.target.symmetry.continuous:  # the rotation about the axis is unobservable
            axis = pose.rotation @ self.target.symmetry.main_axis
            covariance[3:, 3:] += _UNOBSERVABLE_ROTATION_STD_RAD**2 * np.outer(axis, axis)
        return pose, covariance

    def _to_origin_estimate(self, estimate: Estimate, pose: Pose, covariance: Array) -> Estimate:
        pose, covariance = shift_reference_point(pose, covariance, -self._center)
        return replace(estimate, body_to_camera=pose, covariance=covariance)

"""Maps a solver's fit statistics to a confidence, a status and a calibrated covariance."""

from __future__ import annotations

from dataclasses import replace

import numpy as np
from pydantic import NonNegativeInt, PositiveFloat

from earthshine.common.settings import Settings
from earthshine.geometry.array_ops import Array
from earthshine.geometry.pnp import PoseSolution
from earthshine.geometry.pose import Pose
from earthshine.methods.results import Estimate, Status
from earthshine.refinement.refiner import RefinedPose
from earthshine.targets.target import Fraction, Target

RECROP_MARGINS = (1.24, 1.34)
"""A tighter crop truncates the outer keypoints' heatmaps, which makes ranges too long."""

CONFIDENCE_REGION_PROBABILITY = 0.95
CONFIDENCE_REGION_CHI_SQUARED = 12.591587243743977
"""The squared Mahalanobis distance that bounds the true pose with that probability."""

_MIN_SCORE_MARGIN = 0.01  # over the second hypothesis; below it, confidence is capped at 0.5
_AMBIGUOUS_SCORE_MARGIN = 0.1  # below it, a rejected pose is `AMBIGUOUS` and not `POOR_FIT`
_UNKNOWN_ATTITUDE_VARIANCE = (np.pi**2 / 3 + 2) / 3  # rad², for each axis of a uniform rotation

_MAX_NETWORK_LOGIT = 6.0
_BORDERLINE_SUPPORT = 0.25
_SATURATED_SUPPORT = 0.6
_AMBIGUOUS_SUPPORT_MARGIN = 0.1
_MAX_RIVAL_LEAD = 0.05  # in support; with more, the confidence is capped at 0.5
_CONCLUSIVE_SUPPORT_MARGIN = 0.25
_EXACT_MESH_FINE_SUPPORT = 0.55  # above it, frames of perturbed meshes are covered too


class RefinementCalibration(Settings):
    """The calibration of refined poses. Field names are stored keys, and defaults are the prior."""

    weights: tuple[float, float, float, float] = (1.5, 2.0, 2.0, 1.5)
    """Logistic regression weights of `compute_confidence_features`."""
    threshold: Fraction = 0.9
    min_support: float = 0.2
    """With a lower edge support, the confidence is at most 0.5. Correct poses rarely have one.

    The regression cannot learn this from held-out poses that include no confident flip.
    """
    covariance_scale: PositiveFloat = 4.0
    range_scale: PositiveFloat = 1.0
    """The true range over the refined one. Blur and shading shrink a rounded silhouette."""
    frames: NonNegativeInt = 0

    def score_refined_pose(self, estimate: Estimate, refined: RefinedPose) -> Estimate:
        """Return the network's `estimate` with the `refined` pose, and its calibrated scores."""
        features = self.compute_confidence_features(estimate.confidence, refined)
        confidence = float(compute_sigmoid(features @ self.weights))
        if refined.support < max(self.min_support, refined.rival_support - _MAX_RIVAL_LEAD):
            confidence = min(confidence, 0.5)
        status, reason = Status.ACCEPTED, ""
        if confidence <= self.threshold:
            status, reason = _explain_rejection(estimate, refined)
        refined = refined._replace(network_covariance=estimate.covariance)
        pose, covariance = self.correct_pose(refined)
        return replace(
            estimate,
            status=status,
            reason=reason,
            body_to_camera=pose,
            covariance=covariance,
            confidence=confidence,
            refinement=refined,
        )

    def correct_pose(self, refined: RefinedPose) -> tuple[Pose, Array]:
        """Return the pose at its calibrated range, and its calibrated covariance.

        The pose absorbs much of a mesh's error, which the residuals then cannot show. So the
        network's covariance is added, to the extent that the finest edges lack support.
        """
        covariance = self.covariance_scale * refined.covariance
        if refined.network_covariance is not None:
            weight = np.clip(1 - refined.fine_support / _EXACT_MESH_FINE_SUPPORT, 0, 1)
            covariance = covariance + weight * refined.network_covariance
        pose = refined.body_to_camera
        translation = pose.translation + (self.range_scale - 1) * refined.center_camera
        return Pose(pose.rotation, translation), covariance

    @staticmethod
    def compute_confidence_features(network_confidence: float, refined: RefinedPose) -> Array:
        """Return (4,): a constant, the network's logit, the edge support and its margin.

        The last three are bounded, so that none outweighs the others on images unlike the training
        ones, and are near 0 for a borderline pose.
        """
        limit = compute_sigmoid(_MAX_NETWORK_LOGIT)
        probability = np.clip(network_confidence, 1 - limit, limit)
        logit_feature = 2 * np.log(probability / (1 - probability)) / _MAX_NETWORK_LOGIT
        support_feature = np.clip(refined.support, 0, _SATURATED_SUPPORT) / _BORDERLINE_SUPPORT - 1
        margin = min(refined.support - refined.rival_support, _CONCLUSIVE_SUPPORT_MARGIN)
        margin_feature = max(margin / _AMBIGUOUS_SUPPORT_MARGIN, -1) - 1.5
        return np.array([1, logit_feature, support_feature, margin_feature])


def _explain_rejection(estimate: Estimate, refined: RefinedPose) -> tuple[Status, str]:
    if (
        refined.rival_support
        > max(refined.support, _BORDERLINE_SUPPORT) - _AMBIGUOUS_SUPPORT_MARGIN
    ):
        return Status.AMBIGUOUS, "another attitude fits the image's edges nearly as well"
    if estimate.is_accepted or refined.support < _BORDERLINE_SUPPORT:
        return Status.POOR_FIT, f"the mesh's edges have a support of only {refined.support:.2f}"
    return estimate.status, estimate.reason


class ConfidenceCalibration(Settings):
    """The schema of calibration.json. Field names are stored keys, and defaults are the prior."""

    right_deg: PositiveFloat = 10
    right_share: PositiveFloat = 0.1
    """A pose is correct if it is within `right_deg` degrees, and this fraction of the range."""
    weights: tuple[float, float, float, float] = (2.8, 5.5, -3.2, 1.3)
    """Logistic regression weights of `compute_confidence_features`."""
    threshold: Fraction = 0.9
    """A pose with a higher confidence is accepted."""
    covariance_scale: PositiveFloat = 9.0
    range_scale: PositiveFloat = 1.0
    """The true range over the solver's. Uncertain keypoints lie too near the crop's center."""
    frames: NonNegativeInt = 0
    """The number of estimates that it was fitted to."""
    failure: str = ""
    """Why it could not be fitted. If this is set, no pose is accepted."""
    recrop_margins: tuple[PositiveFloat, PositiveFloat] = RECROP_MARGINS
    """Widths of the crops around a pose, in target widths. The fit holds only for these."""
    refinement: RefinementCalibration | None = None
    """The fit for refined poses. Without it, poses are not refined."""
    targets: dict[str, ConfidenceCalibration] = {}
    """The fit for each target by name, if the run has several targets."""

    def get_for_target(self, target: Target) -> ConfidenceCalibration:
        return self.targets.get(target.name, self)

    def score_solution(self, solution: PoseSolution) -> Estimate:
        """Return `solution` with its confidence and status, and calibrated range and covariance."""
        confidence = float(
            compute_sigmoid(self.compute_confidence_features(solution) @ self.weights)
        )
        if solution.score_margin < _MIN_SCORE_MARGIN:
            confidence = min(confidence, 0.5)
        status, reason = Status.ACCEPTED, ""
        if confidence <= self.threshold and solution.score_margin < _AMBIGUOUS_SCORE_MARGIN:
            status, reason = Status.AMBIGUOUS, "another attitude fits nearly as well"
        elif confidence <= self.threshold:
            status, reason = Status.POOR_FIT, "the network's outputs are uncertain or inconsistent"
        covariance = self.covariance_scale * solution.covariance
        if not solution.has_attitude:
            covariance[:3, 3:] = covariance[3:, :3] = 0
            covariance[3:, 3:] = _UNKNOWN_ATTITUDE_VARIANCE * np.eye(3)
            if status is Status.ACCEPTED:
                status, reason = Status.POSITION_ONLY, "the attitude is assumed, not measured"
        pose = solution.body_to_camera
        pose = Pose(
            pose.rotation, pose.translation + compute_range_correction(solution, self.range_scale)
        )
        return Estimate(status, reason, pose, covariance, confidence, solution=solution)

    def mask_if_uncalibrated(self, estimate: Estimate) -> Estimate:
        """Return `estimate` without its confidence and covariance, if the fit has failed.

        Until then the prior's confidence serves to rank hypotheses.
        """
        if not (self.failure and estimate.body_to_camera):
            return estimate
        return replace(
            estimate,
            status=Status.UNCALIBRATED,
            reason=f"the run is not calibrated: {self.failure}",
            confidence=0.0,
            covariance=np.full((6, 6), np.nan),
        )

    def compute_confidence_features(self, solution: PoseSolution) -> Array:
        """Return (4,): a constant, then the inlier ratio, rotation uncertainty and score margin.

        The last three are transformed so that they are near 0 for a borderline pose.
        """
        rotation_std_deg = np.degrees(np.sqrt(np.trace(solution.covariance[3:, 3:])))
        inlier_feature = np.log(solution.inlier_ratio / 0.6)
        rotation_feature = np.log(10 * rotation_std_deg / self.right_deg)
        margin_feature = min(solution.score_margin / 0.3, 1) - 1
        return np.array([1, inlier_feature, rotation_feature, margin_feature])


def compute_range_correction(solution: PoseSolution, range_scale: float) -> Array:
    """Return the shift (3,) in meters, along the line of sight, that `range_scale` gives."""
    if solution.centroid_camera is None:
        return np.zeros(3)
    return (range_scale - 1) * solution.centroid_camera


def compute_sigmoid(logits: Array | float) -> Array:
    """SciPy has this function, but is slow to import."""
    return np.asarray((1 + np.tanh(logits / 2)) / 2)


def compute_squared_mahalanobis(offset: Array, covariance: Array) -> Array:
    """Return the squared distances (...) of `offset` (..., D) under `covariance` (..., D, D)."""
    return (offset * np.linalg.solve(covariance, offset[..., None])[..., 0]).sum(axis=-1)

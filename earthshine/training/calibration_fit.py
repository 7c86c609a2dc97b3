"""Fitting the confidence, its threshold and the covariance's scale to estimates of known error."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import compress

import numpy as np
from scipy.optimize import minimize
from scipy.spatial.transform import Rotation
from scipy.special import chdtri

from earthshine.geometry.array_ops import Array
from earthshine.geometry.pnp import PoseSolution
from earthshine.geometry.pose import Pose
from earthshine.geometry.pose_errors import compute_pose_offset
from earthshine.geometry.symmetry import Symmetry
from earthshine.methods.confidence_calibration import (
    CONFIDENCE_REGION_PROBABILITY,
    ConfidenceCalibration,
    RefinementCalibration,
    compute_range_correction,
    compute_sigmoid,
    compute_squared_mahalanobis,
)

MIN_SAMPLE_COUNT = 20
"""The fit fails with fewer estimates that are both correct and accepted."""
MIN_THRESHOLD = 0.5

_FALSE_REJECTION_RATE = 0.05  # among the poses within half of the tolerances
_FALSE_ACCEPTANCE_RATE = 0.05  # among the accepted poses
_MAX_THRESHOLD = 0.99
# A mesh explains photographs less well than its own renders, so these limit what is required.
_MAX_REFINED_THRESHOLD = 0.95
_SUPPORT_TOLERANCE = 0.75
_MAX_REQUIRED_SUPPORT = 0.25
_WEIGHT_PRIOR_STD = 1.5
_REFINED_WEIGHT_PRIOR_STD = 0.75
_MAX_TAIL_INFLATION = 1.25


@dataclass(frozen=True)
class CalibrationSample:
    solution: PoseSolution
    error: Array
    """(6,), the `compute_pose_offset` from the solution to the ground truth."""
    true_range: float
    """In metres."""

    @classmethod
    def create(cls, solution: PoseSolution, truth: Pose, symmetry: Symmetry) -> "CalibrationSample":
        error = compute_pose_offset(solution.body_to_camera, truth, symmetry)
        return cls(solution, error, float(np.linalg.norm(truth.translation)))

    def compute_relative_error(self, tolerances: ConfidenceCalibration) -> float:
        """Return the larger of the rotation and position errors, each over its tolerance."""
        position, rotation = np.linalg.norm(self.error.reshape(2, 3), axis=1)
        rotation_ratio = np.degrees(rotation) / tolerances.right_deg * self.solution.has_attitude
        return float(max(rotation_ratio, position / self.true_range / tolerances.right_share))


def fit_calibration(
    samples: Sequence[CalibrationSample], prior: ConfidenceCalibration
) -> ConfidenceCalibration:
    """Return the fit, whose `failure` is set if too few `samples` are correct and accepted."""
    errors = np.array([sample.compute_relative_error(prior) for sample in samples])
    is_correct = errors <= 1
    if is_correct.sum() < MIN_SAMPLE_COUNT:
        return _create_failed_fit(prior, len(samples), int(is_correct.sum()), "correct")
    features = np.array([prior.compute_confidence_features(sample.solution) for sample in samples])
    weights = _fit_logistic_weights(features, is_correct, prior.weights, _WEIGHT_PRIOR_STD)
    confidences = compute_sigmoid(features @ weights)
    threshold = _choose_threshold(confidences, confidences[errors <= 0.5], prior.threshold)
    is_accepted = confidences > threshold
    if (usable_count := (is_accepted & is_correct).sum()) < MIN_SAMPLE_COUNT:
        return _create_failed_fit(prior, len(samples), int(usable_count), "correct and accepted")
    accepted = list(compress(samples, is_accepted & is_correct))
    range_scale = _fit_range_scale(accepted)
    return ConfidenceCalibration(
        right_deg=prior.right_deg,
        right_share=prior.right_share,
        weights=tuple(weights),
        threshold=threshold,
        covariance_scale=_fit_covariance_scale(accepted, range_scale),
        range_scale=range_scale,
        frames=len(samples),
    )


def fit_refinement_calibration(
    samples: Sequence[CalibrationSample],
    features: Array,
    supports: Array,
    tolerances: ConfidenceCalibration,
) -> RefinementCalibration | None:
    """Return the fit to refined `samples`, or None if too few are correct and accepted.

    `features` (N, 4) are from `RefinementCalibration.compute_confidence_features`, and
    `supports` (N,) are the edge supports.
    """
    prior = RefinementCalibration()
    errors = np.array([sample.compute_relative_error(tolerances) for sample in samples])
    is_correct = errors <= 1
    if is_correct.sum() < MIN_SAMPLE_COUNT:
        return None
    weights = _fit_logistic_weights(features, is_correct, prior.weights, _REFINED_WEIGHT_PRIOR_STD)
    confidences = compute_sigmoid(features @ weights)
    threshold = _choose_threshold(confidences, confidences[errors <= 0.5], tolerances.threshold)
    threshold = min(threshold, _MAX_REFINED_THRESHOLD)
    low_support = float(np.quantile(supports[is_correct], _FALSE_REJECTION_RATE))
    min_support = min(_SUPPORT_TOLERANCE * low_support, _MAX_REQUIRED_SUPPORT)
    is_accepted = (confidences > threshold) & (supports >= min_support)
    accepted = list(compress(samples, is_accepted & is_correct))
    if len(accepted) < MIN_SAMPLE_COUNT:
        return None
    range_scale = _fit_range_scale(accepted)
    return RefinementCalibration(
        weights=tuple(weights),
        threshold=threshold,
        min_support=min_support,
        covariance_scale=_fit_covariance_scale(accepted, range_scale),
        range_scale=range_scale,
        frames=len(samples),
    )


def _create_failed_fit(
    prior: ConfidenceCalibration, sample_count: int, usable_count: int, condition: str
) -> ConfidenceCalibration:
    failure = (
        f"its held-out images gave {usable_count} {condition} poses, "
        f"and at least {MIN_SAMPLE_COUNT} are required"
    )
    return prior.model_copy(update={"frames": sample_count, "failure": failure})


def _fit_logistic_weights(
    features: Array, is_correct: Array, prior_weights: Sequence[float], prior_std: float
) -> Array:
    """Return the MAP estimate. The prior matters, since a good network gives few wrong poses."""
    signs = np.where(is_correct, 1, -1)

    def compute_cost(weights: Array) -> float:
        negative_log_likelihood = np.logaddexp(0, -signs * (features @ weights)).sum()
        penalty = np.square((weights - prior_weights) / prior_std).sum() / 2
        return negative_log_likelihood + penalty

    return minimize(compute_cost, prior_weights).x


def _choose_threshold(confidences: Array, accurate_confidences: Array, default: float) -> float:
    """Return a threshold that meets the false rejection rate, or the false acceptance rate.

    The second is higher for a weak network, and is limited to rejecting half of the accurate poses.
    """
    if len(accurate_confidences) < MIN_SAMPLE_COUNT:
        return default
    # Weibull's plotting position gives the rate that a new sample has.
    lowest, highest = np.quantile(
        accurate_confidences, [_FALSE_REJECTION_RATE, 0.5], method="weibull"
    )
    # Enough accurate poses must remain accepted to fit the covariance.
    highest = min(highest, np.nextafter(np.sort(accurate_confidences)[-MIN_SAMPLE_COUNT], 0))
    descending = np.sort(confidences)[::-1]
    expected_error_rates = np.cumsum(1 - descending) / np.arange(1, len(descending) + 1)
    precise = descending[expected_error_rates > _FALSE_ACCEPTANCE_RATE].max(initial=0)
    return float(np.clip(np.clip(precise, lowest, highest), MIN_THRESHOLD, _MAX_THRESHOLD))


def _fit_range_scale(samples: Sequence[CalibrationSample]) -> float:
    """Return the median of the true range of the keypoints' centroid over its estimate."""
    ratios = []
    for sample in samples:
        if (centroid := sample.solution.centroid_camera) is not None:
            lever_arm = centroid - sample.solution.body_to_camera.translation
            rotated_lever_arm = Rotation.from_rotvec(sample.error[3:]).apply(lever_arm)
            true_centroid = centroid + sample.error[:3] + rotated_lever_arm - lever_arm
            ratios.append(np.linalg.norm(true_centroid) / np.linalg.norm(centroid))
    return float(np.median(ratios)) if ratios else 1.0


def _fit_covariance_scale(samples: Sequence[CalibrationSample], range_scale: float) -> float:
    """Return the scale that matches the median squared Mahalanobis distance to chi-squared's.

    The errors have heavy tails, so it is then raised toward 95% coverage, but by a bounded factor:
    the quantile alone would let a few flipped poses inflate every covariance.
    """
    dimension = 6 if samples[0].solution.has_attitude else 3
    errors = np.array([sample.error[:dimension] for sample in samples])
    errors[:, :3] -= [compute_range_correction(sample.solution, range_scale) for sample in samples]
    covariances = np.array([sample.solution.covariance for sample in samples])
    distances = compute_squared_mahalanobis(errors, covariances[:, :dimension, :dimension])
    levels = np.array([0.5, CONFIDENCE_REGION_PROBABILITY])
    median_scale, tail_scale = np.quantile(distances, levels) / chdtri(dimension, 1 - levels)
    return float(np.clip(tail_scale, median_scale, _MAX_TAIL_INFLATION * median_scale))

"""A multiple-model Kalman filter for position, attitude and their rates.

The target's dynamics are unknown, so 30 constant-velocity filters run in parallel with different
process noise. The output is the one with the highest discounted log-likelihood, after a penalty on
high process noise.

A network's errors are correlated between similar views, and a filter with high process noise would
attribute them to motion. So each filter also estimates a measurement bias, which decays as the
target rotates.
"""

from itertools import product

import numpy as np
from scipy.spatial.transform import Rotation

from earthshine.geometry.array_ops import Array
from earthshine.geometry.pose import Pose
from earthshine.geometry.pose_errors import compute_pose_offsets
from earthshine.methods.confidence_calibration import (
    CONFIDENCE_REGION_CHI_SQUARED,
    compute_squared_mahalanobis,
)

# (filters, 2): the change of the rates per frame, in ranges per frame and radians per frame.
_PROCESS_NOISE_LEVELS = np.array(
    list(product(np.geomspace(1e-6, 1e-2, 5), np.geomspace(1e-5, 3e-2, 6)))
)
# Subtracted from the log-likelihoods when the output filter is selected.
_PROCESS_NOISE_PENALTIES = np.log(_PROCESS_NOISE_LEVELS / _PROCESS_NOISE_LEVELS[0]).sum(axis=1)
_INITIAL_RATE_STDS = (0.05, 0.2)  # in ranges and radians per frame
_GATE_CHI_SQUARED = 3 * CONFIDENCE_REGION_CHI_SQUARED
_LIKELIHOOD_DISCOUNT = 0.95
_MAX_LOG_LIKELIHOOD_GAP = 10  # a filter further below the best one is reinitialized from it
# Fractions of a measurement's variance: the estimated bias, and a bias that never decays.
_BIAS_VARIANCE_FRACTION = 0.7
_CONSTANT_BIAS_VARIANCE_FRACTION = 0.2
# The bias decays by a factor of e over either of these.
_BIAS_DECAY_ANGLE_RAD = 0.5
_BIAS_DECAY_FRAME_COUNT = 50

_POSE_SLICE, _RATE_SLICE, _BIAS_SLICE = np.s_[:6], np.s_[6:12], np.s_[12:]
_MEASUREMENT_MATRIX = np.hstack([np.eye(6), np.zeros((6, 6)), np.eye(6)])


class KalmanFilterBank:
    """Error-state filters with 18 states: a pose offset, its rates, and the measurement bias.

    Each group is a translation in meters and a rotation vector in radians, in the camera's frame.
    Measurement covariances are (6, 6), in the same order.
    """

    def __init__(self, pose: Pose, covariance: Array) -> None:
        filter_count = len(_PROCESS_NOISE_LEVELS)
        bias_covariance = _BIAS_VARIANCE_FRACTION * covariance
        self._rotations = np.tile(pose.rotation, (filter_count, 1, 1))
        self._positions = np.tile(pose.translation, (filter_count, 1))
        self._rates, self._biases = np.zeros((2, filter_count, 6))
        self._covariances: Array = np.tile(
            np.kron([[1, 0, -1], [0, 0, 0], [-1, 0, 1]], bias_covariance), (filter_count, 1, 1)
        )
        self._covariances[:, _POSE_SLICE, _POSE_SLICE] = self._last_covariance = covariance
        self._log_likelihoods = np.zeros(filter_count)
        self._frame_seconds = 0.0
        self._pending_bias_decay = 0.0

    @property
    def pose(self) -> Pose:
        return Pose(
            self._rotations[self._best_index].copy(), self._positions[self._best_index].copy()
        )

    @property
    def rates(self) -> Array:
        """The linear and angular velocity (6,), in m/s and rad/s."""
        return self._rates[self._best_index].copy()

    @property
    def covariance(self) -> Array:
        return (
            self._covariances[self._best_index, _POSE_SLICE, _POSE_SLICE]
            + _CONSTANT_BIAS_VARIANCE_FRACTION * self._last_covariance
        )

    def advance(self, seconds: float) -> None:
        """Run the prediction step over `seconds`."""
        if seconds <= 0:
            return
        scale = np.array([np.linalg.norm(self.pose.translation), 1])
        if not self._frame_seconds:
            self._frame_seconds = seconds
            rate_stds = np.repeat(scale * _INITIAL_RATE_STDS / seconds, 3)
            self._covariances[:, _RATE_SLICE, _RATE_SLICE] = np.diag(rate_stds**2)
        decay_exponent = (
            np.linalg.norm(self.rates[3:]) * seconds / _BIAS_DECAY_ANGLE_RAD
            + 1 / _BIAS_DECAY_FRAME_COUNT
        )
        decay = np.exp(-decay_exponent)
        self._biases *= decay
        self._pending_bias_decay += 2 * float(decay_exponent)
        transition = np.tile(np.eye(18), (len(_PROCESS_NOISE_LEVELS), 1, 1))
        transition[:, _POSE_SLICE, _RATE_SLICE] = seconds * np.eye(6)
        transition[:, _BIAS_SLICE, _BIAS_SLICE] = decay * np.eye(6)
        transition[:, 3:6, 3:6] = self._apply_pose_increments(self._rates * seconds)
        noise_density = (
            np.repeat(_PROCESS_NOISE_LEVELS * scale, 3, axis=1) ** 2 / self._frame_seconds**3
        )
        noise_integrals = np.pad(
            [[seconds**3 / 3, seconds**2 / 2], [seconds**2 / 2, seconds]], (0, 1)
        )
        process_noise = np.kron(noise_integrals, noise_density[:, None] * np.eye(6))
        self._covariances = (
            transition @ self._covariances @ transition.swapaxes(1, 2) + process_noise
        )

    def is_within_gate(self, pose: Pose, covariance: Array) -> bool:
        """Return whether the measurement passes the Mahalanobis gate of any filter."""
        innovation_covariances = self._covariances[:, _POSE_SLICE, _POSE_SLICE] + covariance
        distances = compute_squared_mahalanobis(
            self._compute_residuals(pose), innovation_covariances
        )
        return bool(distances.min() < _GATE_CHI_SQUARED)

    def update(self, pose: Pose, covariance: Array) -> None:
        """Run the update step with a measured `pose` and its `covariance`."""
        self._covariances[:, _BIAS_SLICE, _BIAS_SLICE] -= (
            np.expm1(-self._pending_bias_decay) * _BIAS_VARIANCE_FRACTION * covariance
        )
        innovations = self._compute_residuals(pose) - self._biases
        cross_covariances = _MEASUREMENT_MATRIX @ self._covariances
        innovation_covariances = (
            cross_covariances @ _MEASUREMENT_MATRIX.T + (1 - _BIAS_VARIANCE_FRACTION) * covariance
        )
        distances = compute_squared_mahalanobis(innovations, innovation_covariances)
        # Errors are heavy-tailed, so the likelihood is Student's t and outliers are down-weighted.
        log_likelihoods = -np.linalg.slogdet(innovation_covariances)[1] / 2 - 5 * np.log1p(
            distances / 4
        )
        inflation = np.maximum(0, distances / CONFIDENCE_REGION_CHI_SQUARED - 1)
        outlier_covariances = inflation[:, None, None] * covariance
        gains = np.linalg.solve(
            innovation_covariances + outlier_covariances, cross_covariances
        ).swapaxes(1, 2)
        increments = (gains @ innovations[..., None])[..., 0]
        self._apply_pose_increments(increments[:, _POSE_SLICE])
        self._rates += increments[:, _RATE_SLICE]
        self._biases += increments[:, _BIAS_SLICE]
        posterior = self._covariances - gains @ cross_covariances
        self._covariances = (posterior + posterior.swapaxes(1, 2)) / 2
        self._pending_bias_decay = 0.0
        self._last_covariance = covariance
        self._log_likelihoods = _LIKELIHOOD_DISCOUNT * self._log_likelihoods + log_likelihoods
        self._reinitialize_diverged_filters()

    @property
    def _best_index(self) -> int:
        return int((self._log_likelihoods - _PROCESS_NOISE_PENALTIES).argmax())

    def _apply_pose_increments(self, increments: Array) -> Array:
        """Apply pose offsets (filters, 6), and return their rotation matrices (filters, 3, 3)."""
        rotations: Array = Rotation.from_rotvec(increments[:, 3:]).as_matrix()
        self._positions = self._positions + increments[:, :3]
        self._rotations = rotations @ self._rotations
        return rotations

    def _compute_residuals(self, pose: Pose) -> Array:
        """Return the pose offsets (filters, 6) from each filter's state to `pose`."""
        states = np.concatenate([self._rotations, self._positions[..., None]], axis=2)
        return compute_pose_offsets(states, pose.matrix[None])

    def _reinitialize_diverged_filters(self) -> None:
        best = self._best_index
        is_diverged = self._log_likelihoods < self._log_likelihoods[best] - _MAX_LOG_LIKELIHOOD_GAP
        states = self._rotations, self._positions, self._rates, self._biases, self._covariances
        for state in (*states, self._log_likelihoods):
            state[is_diverged] = state[best]
        self._log_likelihoods[is_diverged] -= _MAX_LOG_LIKELIHOOD_GAP / 2

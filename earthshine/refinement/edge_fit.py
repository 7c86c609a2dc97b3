"""The MAP pose offset, given a Gaussian prior and several candidate edges on each search line.

Each line's residual is a mixture: a Student's t inlier at one of its candidates, or an outlier.
Expectation-maximization estimates the pose together with the residuals' scale, the inlier rate of
each kind of edge, and two nuisance terms that keep correlated errors out of the pose:

- Blur before a camera's tone curve, and bloom, move every edge toward its darker side.
- A mesh differs from the hardware. That is a smooth displacement field over the image, whose
  amplitude maximizes the marginal likelihood. A large one gives the edges little weight.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from earthshine.geometry.array_ops import Array
from earthshine.refinement.model_edges import EdgeKind
from earthshine.refinement.search_lines import LINE_RADIUS, EdgeCandidates, SearchLines

# Lengths are in steps along the search lines, unless the name has a unit.
_ITERATION_COUNT = 8
_INITIAL_RESIDUAL_STD = 2.0
_MIN_RESIDUAL_STD = 0.35
_SUPPORT_RESIDUAL_STD = 0.7
_NEUTRAL_WEIGHT = 3  # measurements without evidence, so that a short edge gives little support
_CORRELATION_LENGTH = 12  # this much edge counts as one independent measurement
_POLARITY_BIAS_MEAN_PX = -0.15
_POLARITY_BIAS_STD_PX = 0.35
_KNOT_COUNT = 4  # of the displacement field, along each axis
_KNOT_STD = 0.6  # in knot spacings
_INITIAL_FIELD_STD = 2.0
_MIN_FIELD_STD = 0.05
_FIELD_STD_INFLATION = 2.5  # the field's estimate omits the part that the pose absorbs
_PRIOR_INLIER_RATE = 0.3
_PRIOR_LINE_COUNT = 10
_INLIER_RATE_LIMITS = (0.02, 0.9)
_STUDENT_PEAK_DENSITY = 2 / (np.pi * np.sqrt(3))  # with 3 degrees of freedom

_POSE_SLICE, _POLARITY_INDEX, _FIELD_SLICE = np.s_[:6], 6, np.s_[7:]


class EdgeFit(NamedTuple):
    offset: Array
    """(6,), a translation in meters and a rotation vector about the lines' pivot."""
    covariance: Array
    """(6, 6), of the posterior."""
    support: float
    """The mean log-likelihood ratio of an edge at the rigid pose, against a random offset."""


def fit_edges(
    lines: SearchLines,
    candidates: EdgeCandidates,
    step_px: float,
    prior_offset: Array,
    prior_information: Array,
) -> EdgeFit:
    """Return the fit for a prior with the mean `prior_offset` (6,), relative to the lines' pose."""
    problem = _EdgeProblem.create(lines, candidates, step_px, prior_offset, prior_information)
    state = np.zeros(len(problem.design))
    residual_std, field_std = _INITIAL_RESIDUAL_STD, _INITIAL_FIELD_STD
    inlier_rates = np.full(len(lines.kinds), 0.5)
    for _ in range(_ITERATION_COUNT):
        squared_residuals = np.square(problem.compute_residuals(state))
        ratios, robust_weights = _compute_likelihood_ratios(squared_residuals, residual_std)
        terms = inlier_rates * candidates.probabilities * ratios
        responsibilities = terms / (1 - inlier_rates + terms.sum(axis=0))
        weights = responsibilities * robust_weights
        equations = problem.build_normal_equations(weights / residual_std**2)
        state, covariance = _solve_with_field_prior(*equations, field_std)
        field_std = _estimate_field_std(state, covariance, field_std)
        inliers = responsibilities.sum(axis=0)
        variance = (np.vdot(weights, squared_residuals) + 1) / (inliers.sum() + 1e-9)
        residual_std = min(max(np.sqrt(variance), _MIN_RESIDUAL_STD), residual_std)
        inlier_rates = _estimate_inlier_rates(lines.kinds, inliers)
    state, covariance = _solve_with_field_prior(*equations, _FIELD_STD_INFLATION * field_std)
    return EdgeFit(state[_POSE_SLICE], covariance[:6, :6], problem.compute_support(state))


@dataclass(frozen=True)
class _EdgeProblem:
    """The linear model of N lines, with P parameters: pose offset, polarity bias and field."""

    candidates: EdgeCandidates
    design: Array
    """(P, N). The row of the polarity bias is 0, since it differs between candidates."""
    line_weights: Array
    prior_information: Array
    prior_gradient: Array

    @classmethod
    def create(
        cls,
        lines: SearchLines,
        candidates: EdgeCandidates,
        step_px: float,
        prior_offset: Array,
        pose_information: Array,
    ) -> "_EdgeProblem":
        weights = np.minimum(lines.lengths_px / (_CORRELATION_LENGTH * step_px), 1)
        design = np.vstack([lines.jacobians.T / step_px, 0 * weights, _build_field_basis(lines)])
        information = np.zeros((len(design), len(design)))
        information[_POSE_SLICE, _POSE_SLICE] = pose_information
        information[_POLARITY_INDEX, _POLARITY_INDEX] = (step_px / _POLARITY_BIAS_STD_PX) ** 2
        mean = np.append(prior_offset, _POLARITY_BIAS_MEAN_PX / step_px)
        return cls(candidates, design, weights, information, information[:, : len(mean)] @ mean)

    def compute_residuals(self, state: Array) -> Array:
        """Return the offsets (C, N) of the candidates from the edges that `state` predicts."""
        biases = self.candidates.polarities * state[_POLARITY_INDEX]
        return self.candidates.offsets - biases - state @ self.design

    def build_normal_equations(self, precisions: Array) -> tuple[Array, Array]:
        """Return the information (P, P) and gradient (P,) for candidates' `precisions` (C, N)."""
        totals = precisions.sum(axis=0) + 1e-12
        design = self.design.copy()
        design[_POLARITY_INDEX] = (precisions * self.candidates.polarities).sum(axis=0) / totals
        weighted_offsets = (precisions * self.candidates.offsets).sum(axis=0) * self.line_weights
        return (
            (design * (totals * self.line_weights)) @ design.T + self.prior_information,
            design @ weighted_offsets + self.prior_gradient,
        )

    def compute_support(self, state: Array) -> float:
        rigid_state = state.copy()
        rigid_state[_FIELD_SLICE] = 0
        squared_residuals = np.square(self.compute_residuals(rigid_state))
        ratios, _ = _compute_likelihood_ratios(squared_residuals, _SUPPORT_RESIDUAL_STD)
        # Half of the edges are assumed visible, and a line without candidates has a ratio of 1.
        log_ratios = np.log1p((self.candidates.probabilities * (ratios - 1)).sum(axis=0) / 2)
        return float(log_ratios @ self.line_weights / (self.line_weights.sum() + _NEUTRAL_WEIGHT))


def _compute_likelihood_ratios(squared_residuals: Array, std: float) -> tuple[Array, Array]:
    """Return Student's t density over the uniform density on a line, and its IRLS weights."""
    scales = 1 / (1 + squared_residuals / (3 * std**2))
    return np.square(scales) * (_STUDENT_PEAK_DENSITY * (2 * LINE_RADIUS + 1) / std), scales * 4 / 3


def _build_field_basis(lines: SearchLines) -> Array:
    """Return the normal displacements (2 * knots², N) of Gaussian bumps along x and along y."""
    offsets = (lines.centers - lines.centers.min(axis=0)).T
    coordinates = offsets * (_KNOT_COUNT - 1) / (offsets.max() + 1e-9)
    bumps = np.exp(-np.square((coordinates - np.c_[:_KNOT_COUNT][..., None]) / _KNOT_STD) / 2)
    bumps /= np.linalg.norm(bumps, axis=0)
    products = bumps[:, None, None, 0] * bumps[None, :, None, 1] * lines.normals.T
    return products.reshape(-1, len(lines.centers))


def _solve_with_field_prior(
    information: Array, gradient: Array, field_std: float
) -> tuple[Array, Array]:
    """Return the posterior mean (P,) and covariance (P, P)."""
    precisions = np.zeros(len(gradient))
    precisions[_FIELD_SLICE] = field_std**-2
    covariance = np.linalg.inv(information + np.diag(precisions))
    return covariance @ gradient, covariance


def _estimate_field_std(state: Array, covariance: Array, field_std: float) -> float:
    """Return MacKay's fixed-point update toward the maximum of the marginal likelihood."""
    coefficients = state[_FIELD_SLICE]
    determined_count = (1 - covariance.diagonal()[_FIELD_SLICE] / field_std**2).sum()
    variance = coefficients @ coefficients / max(determined_count, 1e-6)
    return min(max(float(np.sqrt(variance)), _MIN_FIELD_STD), LINE_RADIUS)


def _estimate_inlier_rates(kinds: Array, inliers: Array) -> Array:
    """Return for each line the mean of `inliers` (N,) over its `EdgeKind`, with a prior."""
    sums = np.bincount(kinds, inliers, len(EdgeKind)) + _PRIOR_INLIER_RATE * _PRIOR_LINE_COUNT
    counts = np.bincount(kinds, minlength=len(EdgeKind)) + _PRIOR_LINE_COUNT
    return (sums / counts).clip(*_INLIER_RATE_LIMITS)[kinds]

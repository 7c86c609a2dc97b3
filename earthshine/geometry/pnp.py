"""Robust, confidence-weighted PnP over 2D-3D correspondences that may contain outliers."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import poselib

from earthshine.geometry.array_ops import Array, normalize_vectors
from earthshine.geometry.pose import Pose
from earthshine.geometry.pose_errors import find_closest_symmetric_poses
from earthshine.geometry.rotation_vectors import to_cross_matrices, to_rotation_matrices
from earthshine.geometry.symmetry import Symmetry

_RANSAC_SAMPLE_COUNT = 128
_MAX_SCORING_CORRESPONDENCES = 256
_MAX_REFINED_HYPOTHESES = 3
_RANKING_STEPS = 8
_FINAL_STEPS = 40
_CONVERGED_STEP_RAD = 1e-4
_MIN_WEIGHT = 0.01  # correspondences with less weight only cost time
_INLIER_THRESHOLD_SIGMAS = 6
_MIN_DISTINCT_ANGLE_RAD = np.radians(10)
_MIN_NORMALIZED_VARIANCE = 0.15  # consistent correspondences can still have a common bias
_NO_SYMMETRY = Symmetry()

_IDENTITY = np.eye(6)
# The flattened Jacobian (3, 6) of a point `x` is `x @ basis + translation Jacobian`.
_TRANSLATION_JACOBIAN = np.eye(3, 6).ravel()
_ROTATION_JACOBIAN_BASIS = (to_cross_matrices(-np.eye(3)) @ np.eye(3, 6, 3)).reshape(3, 18)


class PoseSolverError(Exception):
    """The correspondences determine no pose. The message gives the reason."""


class InsufficientCorrespondencesError(PoseSolverError):
    pass


@dataclass(frozen=True)
class Correspondences:
    """N points (N, 3) in the body frame, each with the direction in which it is observed."""

    points_body: Array
    bearings: Array
    """(N, 3), unit vectors in the camera's frame."""
    weights: Array
    """(N,), confidences. A point may divide its confidence among several correspondences."""
    angular_stds: Array
    """(N,), the standard deviation of an inlier's bearing, in radians."""

    def __getitem__(self, index: Any) -> Correspondences:
        return Correspondences(*(field[index] for field in vars(self).values()))

    @classmethod
    def concatenate(cls, items: Sequence[Correspondences]) -> Correspondences:
        """Return `items` joined along their first axis."""
        fields = zip(*(vars(item).values() for item in items), strict=True)
        return cls(*map(np.concatenate, fields))

    def flatten_batch(self) -> Correspondences:
        """Return the correspondences with their first two axes merged."""
        return Correspondences(
            *(field.reshape(-1, *field.shape[2:]) for field in vars(self).values())
        )


@dataclass(frozen=True)
class PoseSolution:
    body_to_camera: Pose
    covariance: Array
    """(6, 6), of `compute_pose_offset`, up to scale: the residuals are not independent."""
    inlier_ratio: float
    """The robust score, as a fraction of the total weight."""
    score_margin: float
    """1 - (score of the best distinct attitude) / score, or 1 if there is no other attitude."""
    has_attitude: bool = True
    """False if the attitude is assumed, and only the position is measured."""
    centroid_camera: Array | None = None
    """(3,), of the keypoints in the camera's frame, if the range comes from their apparent size."""
    rivals: tuple[Pose, ...] = ()
    """The other hypotheses that have a distinct attitude, by descending score."""
    correspondences: Correspondences | None = None
    """What the pose was solved from, if it comes from PnP."""


def solve_pnp(correspondences: Correspondences, symmetry: Symmetry = _NO_SYMMETRY) -> PoseSolution:
    """Return the pose with the highest robust score: RANSAC on P3P, then Gauss-Newton refinement.

    Raises `PoseSolverError` if the correspondences are degenerate.
    """
    is_finite = np.isfinite(np.column_stack(list(vars(correspondences).values()))).all(axis=1)
    is_weighted = (correspondences.weights > _MIN_WEIGHT) & (correspondences.angular_stds > 0)
    correspondences = correspondences[is_finite & is_weighted]
    _require_enough_points(correspondences.points_body, "too few keypoints")
    (score, best), *others = _select_top_hypotheses(correspondences)
    centroid_camera = best.apply(correspondences.points_body.mean(axis=0))
    if not centroid_camera[2] > 0:
        raise PoseSolverError("the pose is behind the camera")
    squared_residuals = _compute_squared_normalized_residuals(
        best.rotation, best.translation, correspondences
    )
    is_inlier = squared_residuals < _INLIER_THRESHOLD_SIGMAS**2
    _require_enough_points(correspondences.points_body[is_inlier], "too few keypoints agree")
    rivals = [item for item in others if is_distinct_attitude(item[1], best, symmetry)]
    return PoseSolution(
        best,
        _estimate_covariance(best, correspondences),
        inlier_ratio=score / correspondences.weights.sum(),
        score_margin=1 - (rivals[0][0] if rivals else 0) / score,
        centroid_camera=centroid_camera,
        rivals=tuple(pose for _, pose in rivals),
        correspondences=correspondences,
    )


def is_distinct_attitude(pose: Pose, other: Pose, symmetry: Symmetry) -> bool:
    """Return whether `pose` is over 10° from the closest symmetry-equivalent of `other`."""
    (closest,) = find_closest_symmetric_poses(pose.matrix[None], other.matrix[None], symmetry)
    cosine = (np.sum(closest[:3, :3] * pose.rotation) - 1) / 2
    return bool(cosine < np.cos(_MIN_DISTINCT_ANGLE_RAD))


def _require_enough_points(points: Array, reason: str) -> None:
    distinct = np.array(list(set(map(tuple, points.tolist()))))
    if len(distinct) < 4:
        raise InsufficientCorrespondencesError(reason)
    extents = np.linalg.svd(distinct - distinct.mean(axis=0), compute_uv=False)
    if extents[1] < 1e-6 * extents[0]:
        raise InsufficientCorrespondencesError("the keypoints lie on one line")


def _select_top_hypotheses(correspondences: Correspondences) -> list[tuple[float, Pose]]:
    """Return refined poses with their scores, in descending order of score."""
    rng = np.random.default_rng(0)  # makes the solver deterministic
    weights = correspondences.weights
    triples = rng.choice(len(weights), (_RANSAC_SAMPLE_COUNT, 3), p=weights / weights.sum())
    rotations, translations = solve_p3p(correspondences[triples])
    scores = _score_hypotheses(
        rotations, translations, _subsample_correspondences(correspondences, rng)
    )
    top_indices = _select_distinct_hypotheses(rotations, scores)
    flipped = _compute_planar_ambiguous_pose(
        Pose(rotations[top_indices[0]], translations[top_indices[0]]), correspondences
    )
    rotations, translations = refine_poses(
        np.vstack([rotations[top_indices], flipped.rotation[None]]),
        np.vstack([translations[top_indices], flipped.translation]),
        correspondences,
        _RANKING_STEPS,
    )
    best = [_score_hypotheses(rotations, translations, correspondences).argmax()]
    rotations[best], translations[best] = refine_poses(
        rotations[best], translations[best], correspondences, _FINAL_STEPS
    )
    scores = _score_hypotheses(rotations, translations, correspondences)
    return [
        (scores[index], Pose(rotations[index], translations[index]))
        for index in np.argsort(-scores)
    ]


def _compute_planar_ambiguous_pose(pose: Pose, correspondences: Correspondences) -> Pose:
    """Return the second solution of the planar pose ambiguity under weak perspective."""
    centroid = correspondences.points_body.mean(axis=0)
    normal = np.linalg.svd(correspondences.points_body - centroid, full_matrices=False).Vh[2]
    position = pose.apply(centroid)
    depth_reflection, plane_reflection = (
        np.eye(3) - 2 * np.outer(axis, axis) for axis in (normalize_vectors(position), normal)
    )
    rotation = depth_reflection @ pose.rotation @ plane_reflection
    return Pose(rotation, position - rotation @ centroid)


def solve_p3p(triples: Correspondences) -> tuple[Array, Array]:
    """Return the rotations (S, 3, 3) and translations (S, 3) of all solutions of all triples."""
    solutions = [
        solution.Rt
        for triple in zip(triples.bearings, triples.points_body, strict=True)
        for solution in poselib.p3p(*triple)
    ]
    matrices = np.reshape(solutions, (-1, 3, 4))
    matrices = matrices[np.isfinite(matrices).all(axis=(1, 2))]
    matrices = matrices[np.abs(np.linalg.det(matrices[..., :3]) - 1) < 1e-6]
    if not len(matrices):
        raise PoseSolverError("no three keypoints give a pose")
    return matrices[..., :3], matrices[..., 3]


def _subsample_correspondences(
    correspondences: Correspondences, rng: np.random.Generator
) -> Correspondences:
    """Return a sample, drawn by weight, that ranks hypotheses almost as the full set does."""
    weights = correspondences.weights
    if len(weights) <= _MAX_SCORING_CORRESPONDENCES:
        return correspondences
    indices = rng.choice(len(weights), _MAX_SCORING_CORRESPONDENCES, p=weights / weights.sum())
    return replace(correspondences[indices], weights=np.ones(len(indices)))


def _compute_squared_normalized_residuals(
    rotations: Array, translations: Array, correspondences: Correspondences
) -> Array:
    """Return the squared bearing residuals (..., N) over their variances, for poses (...)."""
    # Expanded into matrix products, so that no array has the shape (..., N, 3).
    points, bearings = correspondences.points_body, correspondences.bearings
    outer_products = (bearings[:, :, None] * points[:, None]).reshape(-1, 9)
    projections = rotations.reshape(*rotations.shape[:-2], 9) @ outer_products.T
    projections += translations @ bearings.T
    squared_ranges = 2 * (translations[..., None, :] @ rotations)[..., 0, :] @ points.T
    squared_ranges += np.vecdot(points, points) + np.vecdot(translations, translations)[..., None]
    cosines = projections / np.sqrt(np.maximum(squared_ranges, 1e-300))
    return np.abs(1 - cosines) * (2 / correspondences.angular_stds**2)


def compute_robust_weights(squared_residuals: Array) -> Array:
    """Return `1 / (1 + r² / 4)` for squared normalized residuals `r²`.

    One minus this is the Geman-McClure loss, which is bounded and so limits the influence of
    outliers.
    """
    return 1 / (1 + squared_residuals / 4)


def _score_hypotheses(
    rotations: Array, translations: Array, correspondences: Correspondences
) -> Array:
    """Return the weighted soft inlier count (H,) of each of H poses."""
    squared_residuals = _compute_squared_normalized_residuals(
        rotations, translations, correspondences
    )
    return compute_robust_weights(squared_residuals) @ correspondences.weights


def _select_distinct_hypotheses(rotations: Array, scores: Array) -> list[int]:
    """Return the index of the best hypothesis of each distinct attitude, by greedy suppression."""
    indices: list[int] = []
    remaining_scores = scores.copy()
    while len(indices) < _MAX_REFINED_HYPOTHESES and remaining_scores.max() > 0.5 * scores.max():
        indices.append(int(remaining_scores.argmax()))
        cosines = (np.einsum("nij,ij->n", rotations, rotations[indices[-1]]) - 1) / 2
        remaining_scores[cosines > np.cos(_MIN_DISTINCT_ANGLE_RAD)] = 0
    return indices


def refine_poses(
    rotations: Array, translations: Array, correspondences: Correspondences, max_steps: int
) -> tuple[Array, Array]:
    """Return `rotations` (H, 3, 3) and `translations` (H, 3) refined to a higher robust score.

    This is iteratively reweighted Gauss-Newton, with rotations about the points' centroid.
    """
    centroid = correspondences.points_body.mean(axis=0)
    pivots = rotations @ centroid + translations
    for _ in range(max_steps):
        centered_points = (correspondences.points_body - centroid) @ rotations.swapaxes(1, 2)
        information, gradient, _ = _build_normal_equations(
            centered_points, pivots[:, None], correspondences
        )
        steps = np.linalg.solve(information, gradient)[..., 0]
        rotations = to_rotation_matrices(steps[:, 3:]) @ rotations
        pivots = pivots + steps[:, :3]
        if np.abs(steps[:, 3:]).max() < _CONVERGED_STEP_RAD:
            break
    return rotations, pivots - rotations @ centroid


def _build_normal_equations(
    centered_points: Array, pivot: Array, correspondences: Correspondences
) -> tuple[Array, Array, Array]:
    """Return JᵀJ (..., 6, 6), Jᵀr (..., 6, 1) and the weighted residuals r (..., 3N, 1).

    The parameters are a translation, and a rotation about `pivot`, of the points `pivot +
    centered_points`.
    """
    points = pivot + centered_points
    ranges = np.sqrt(np.vecdot(points, points))[..., None]
    predicted = points / ranges
    precisions = 1 / correspondences.angular_stds
    residuals = (correspondences.bearings - predicted) * precisions[:, None]
    scale = np.sqrt(correspondences.weights) * compute_robust_weights(
        np.vecdot(residuals, residuals)
    )
    point_jacobian = (centered_points @ _ROTATION_JACOBIAN_BASIS + _TRANSLATION_JACOBIAN).reshape(
        *points.shape, 6
    )
    jacobian = point_jacobian - predicted[..., None] * (predicted[..., None, :] @ point_jacobian)
    jacobian *= ((scale * precisions)[..., None] / ranges)[..., None]
    jacobian = jacobian.reshape(*points.shape[:-2], -1, 6)
    residuals = (residuals * scale[..., None]).reshape(*points.shape[:-2], -1, 1)
    information = jacobian.swapaxes(-1, -2) @ jacobian
    information = information * (1 + 1e-12 * _IDENTITY) + 1e-20 * _IDENTITY  # never singular
    return information, jacobian.swapaxes(-1, -2) @ residuals, residuals


def _estimate_covariance(pose: Pose, correspondences: Correspondences) -> Array:
    """Return the inverse information matrix (6, 6), scaled by the residuals' variance."""
    centered_points = correspondences.points_body @ pose.rotation.T
    information, _, residuals = _build_normal_equations(
        centered_points, pose.translation, correspondences
    )
    variance = _MIN_NORMALIZED_VARIANCE + np.square(residuals).sum() / correspondences.weights.sum()
    return variance * np.linalg.inv(information)

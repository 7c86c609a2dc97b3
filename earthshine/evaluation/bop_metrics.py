"""BOP's pose errors: ADD, ADD-S, MSSD and MSPD, as defined by bop_toolkit.

`estimates` and `truths` are `body_to_camera` matrices (N, 4, 4), compared row by row. A function
with a `limit` may return a lower bound, itself over `limit`, for an error that is over `limit`.
"""

from collections.abc import Callable, Iterator

import numpy as np
from scipy.spatial import KDTree

from earthshine.geometry.array_ops import Array, to_homogeneous
from earthshine.targets.model_points import ModelPoints

_STEPS_PER_REVOLUTION = 315  # as in bop_toolkit: no point moves by over 1% of the diameter
_POINT_BATCH_SIZE = 200_000

_SquaredDistance = Callable[[Array, Array], Array]
"""From two sets of transformed points (N, 3, P) to their squared distances (N, P)."""


def compute_add(model: ModelPoints, estimates: Array, truths: Array) -> Array:
    """Return the mean distance (N,), in metres, of the points from their true positions."""
    errors = np.empty(len(truths))
    for rows in split_rows(len(truths), len(model.points)):
        offsets = transform_point_columns(estimates[rows] - truths[rows], model.points)
        errors[rows] = _compute_mean_norms(offsets)
    return errors


def compute_add_s(model: ModelPoints, estimates: Array, truths: Array) -> Array:
    """Return the mean distance (N,), in metres, from each true point to the nearest estimated."""
    # One tree in the body frame serves all poses. Without these two options, queries far from
    # the surface are many times slower.
    tree = KDTree(model.dense_points, balanced_tree=False, compact_nodes=False)
    errors = np.empty(len(truths))
    for rows in split_rows(len(truths), len(model.points)):
        relative_poses = np.linalg.solve(estimates[rows], truths[rows])
        queries = transform_point_columns(relative_poses, model.points).swapaxes(1, 2)
        nearest = model.dense_points[tree.query(queries, workers=-1)[1]]
        offsets = estimates[rows, :3, :3] @ (nearest - queries).swapaxes(1, 2)
        errors[rows] = _compute_mean_norms(offsets)
    return errors


def compute_add_or_add_s(
    model: ModelPoints, estimates: Array, truths: Array, limit: float = np.inf
) -> Array:
    """Return (N,), in metres: ADD-S if `model` has a symmetry, else ADD."""
    center = model.points.mean(axis=0, keepdims=True)
    radius = np.linalg.norm(model.dense_points - center, axis=1).max() if model.symmetry else 0
    errors = _compute_mean_norms(transform_point_columns(estimates - truths, center)) - radius
    rows = errors < limit  # so far, `errors` are lower bounds
    if rows.any():
        compute_errors = compute_add_s if model.symmetry else compute_add
        errors[rows] = compute_errors(model, estimates[rows], truths[rows])
    return errors


def compute_mssd(
    model: ModelPoints, estimates: Array, truths: Array, limit: float = np.inf
) -> Array:
    """Return the maximum symmetry-aware surface distance (N,), in metres."""
    return _minimize_over_symmetries(model, _compute_squared_meters, estimates, truths, limit)


def compute_mspd(
    model: ModelPoints, estimates: Array, truths: Array, intrinsics: Array, limit: float = np.inf
) -> Array:
    """Return the maximum symmetry-aware projection distance (N,), in pixels.

    `intrinsics` (N, 3, 3) are the matrices of pinhole cameras.
    """
    projections = intrinsics @ estimates[:, :3], intrinsics @ truths[:, :3]
    return _minimize_over_symmetries(model, _compute_squared_pixels, *projections, limit)


def transform_point_columns(matrices: Array, points: Array) -> Array:
    """Return (N, 3, P) for `matrices` (N, 3 or 4, 4) and `points` (P, 3), by one matrix product."""
    rows = matrices[:, :3].reshape(-1, 4) @ to_homogeneous(points).T
    return rows.reshape(len(matrices), 3, len(points))


def split_rows(row_count: int, points_per_row: int) -> Iterator[slice]:
    """Yield slices of rows that together hold a bounded number of points."""
    step = max(1, _POINT_BATCH_SIZE // points_per_row)
    return (slice(start, start + step) for start in range(0, row_count, step))


def _minimize_over_symmetries(
    model: ModelPoints, distance: _SquaredDistance, estimates: Array, truths: Array, limit: float
) -> Array:
    """Return the minimum over symmetries of the maximum distance over `model.extreme_points`.

    Six points give a lower bound for each symmetry, which rules most symmetries out.
    """
    points = model.extreme_points
    symmetries = model.symmetry.sample_transforms(_STEPS_PER_REVOLUTION)
    probes = points[np.r_[points.argmin(axis=0), points.argmax(axis=0)]]
    errors = np.empty(len(truths))
    for rows in split_rows(len(truths), len(symmetries) * len(probes)):
        estimated = estimates[rows, :3].repeat(len(symmetries), axis=0)
        true = (truths[rows, None, :3] @ symmetries).reshape(-1, 3, 4)
        values = _compute_maximum(distance, estimated, true, probes)
        by_pose = values.reshape(-1, len(symmetries))  # a view
        best = by_pose.argmin(axis=1) + np.arange(0, len(values), len(symmetries))
        exact = best[values[best] < limit]
        values[exact] = _compute_maximum(distance, estimated[exact], true[exact], points)
        exact = np.flatnonzero(by_pose < np.minimum(values[best], limit)[:, None])
        values[exact] = _compute_maximum(distance, estimated[exact], true[exact], points)
        errors[rows] = by_pose.min(axis=1)
    return errors


def _compute_maximum(
    distance: _SquaredDistance, estimates: Array, truths: Array, points: Array
) -> Array:
    maxima = np.empty(len(truths))
    for rows in split_rows(len(truths), len(points)):
        squared_distances = distance(
            transform_point_columns(estimates[rows], points),
            transform_point_columns(truths[rows], points),
        )
        maxima[rows] = squared_distances.max(axis=1)
    return np.sqrt(maxima)


def _compute_squared_meters(estimated: Array, true: Array) -> Array:
    return _compute_squared_norms(estimated - true)


def _compute_squared_pixels(estimated: Array, true: Array) -> Array:
    return _compute_squared_norms(estimated[:, :2] / estimated[:, 2:] - true[:, :2] / true[:, 2:])


def _compute_mean_norms(vectors: Array) -> Array:
    return np.sqrt(_compute_squared_norms(vectors)).mean(axis=1)


def _compute_squared_norms(vectors: Array) -> Array:
    return np.einsum("nip,nip->np", vectors, vectors)

"""Merges the votes of grid cells, which may refer to different symmetry-equivalent poses."""

from dataclasses import replace

import numpy as np

from earthshine.geometry.array_ops import Array, normalize_vectors
from earthshine.geometry.pnp import Correspondences, compute_robust_weights, refine_poses, solve_p3p
from earthshine.geometry.pose import transform_points
from earthshine.geometry.symmetry import Symmetry

_KEPT_CELL_FRACTION = 0.25
_HYPOTHESIS_SAMPLE_COUNT = 24
# Steps per revolution of a continuous symmetry.
_HYPOTHESIS_SYMMETRY_STEPS = 60
_ALIGNMENT_SYMMETRY_STEPS = 720
_ALIGNMENT_ROUND_COUNT = 2
_REFINEMENT_STEPS_PER_ROUND = 4


def merge_cell_correspondences(crops: Correspondences, symmetry: Symmetry) -> Correspondences:
    """Return the most confident votes for each keypoint, flat and consistent with one pose.

    `crops` has the leading axes (crop, cell, keypoint).
    """
    cells = crops.flatten_batch()
    is_usable = np.isfinite(cells.bearings).all(axis=(1, 2)) & (cells.weights.sum(axis=1) > 0)
    cells = cells[is_usable]
    if symmetry and is_usable.any():
        cells = _align_symmetric_correspondences(cells, symmetry)
    kept_count = max(1, round(_KEPT_CELL_FRACTION * len(cells.weights)))
    top_cells = cells[
        np.argsort(-cells.weights, axis=0)[:kept_count], np.arange(cells.weights.shape[1])
    ]
    # The errors of one crop's cells are correlated, so they divide its weight for a keypoint.
    return replace(
        top_cells, weights=top_cells.weights * len(crops.weights) / kept_count
    ).flatten_batch()


def _align_symmetric_correspondences(cells: Correspondences, symmetry: Symmetry) -> Correspondences:
    """Return `cells`, each with its points under the symmetry that best fits the common pose."""
    keypoints = cells.points_body[0]
    rotations, translations = _select_initial_pose(cells, symmetry)
    symmetric_keypoints = transform_points(
        symmetry.sample_transforms(_ALIGNMENT_SYMMETRY_STEPS), keypoints
    )

    def relabel_cells() -> Correspondences:
        choices = _compute_cell_residuals(rotations, translations, symmetric_keypoints, cells)[
            0
        ].argmin(axis=0)
        return replace(cells, points_body=symmetric_keypoints[choices])

    for _ in range(_ALIGNMENT_ROUND_COUNT):
        correspondences = relabel_cells().flatten_batch()
        rotations, translations = refine_poses(
            rotations, translations, correspondences, _REFINEMENT_STEPS_PER_ROUND
        )
    return relabel_cells()


def _select_initial_pose(cells: Correspondences, symmetry: Symmetry) -> tuple[Array, Array]:
    """Return the rotation (1, 3, 3) and translation (1, 3) of the best-scoring P3P hypothesis.

    Each hypothesis comes from three votes of one cell, and is scored over all cells.
    """
    rng = np.random.default_rng(0)
    weights = cells.weights.sum(axis=1)
    cell_indices = rng.choice(
        len(weights), (_HYPOTHESIS_SAMPLE_COUNT, 1), p=weights / weights.sum()
    )
    triples = rng.random((_HYPOTHESIS_SAMPLE_COUNT, cells.weights.shape[1])).argsort(axis=1)[:, :3]
    rotations, translations = solve_p3p(cells[cell_indices, triples])
    symmetric_keypoints = transform_points(
        symmetry.sample_transforms(_HYPOTHESIS_SYMMETRY_STEPS), cells.points_body[0]
    )
    residuals = _compute_cell_residuals(rotations, translations, symmetric_keypoints, cells).min(
        axis=1
    )
    best = (compute_robust_weights(residuals) @ weights).argmax()
    return rotations[[best]], translations[[best]]


def _compute_cell_residuals(
    rotations: Array, translations: Array, symmetric_keypoints: Array, cells: Correspondences
) -> Array:
    """Return the mean squared normalized residual (pose, symmetry, cell) of each cell's votes."""
    predicted = normalize_vectors(
        symmetric_keypoints @ rotations[:, None].swapaxes(-1, -2) + translations[:, None, None]
    )
    precisions = 2 / cells.angular_stds**2 / cells.angular_stds.shape[1]
    weighted_bearings = (precisions[..., None] * cells.bearings).reshape(len(precisions), -1)
    return (
        precisions.sum(axis=1) - predicted.reshape(*predicted.shape[:2], -1) @ weighted_bearings.T
    )

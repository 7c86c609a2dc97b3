"""Whether two imports of a file show the same surface, whatever their order and rounding."""

import numpy as np
from scipy.spatial import KDTree

from earthshine.geometry.array_ops import Array, compute_bounds, to_float32
from earthshine.targets.importers.model import ImportedModel, ImportedPart
from earthshine.targets.mesh import WRAP_MODES

_LENGTH_TOLERANCE = 2e-5  # of the model's size
_COLOR_TOLERANCE, _UV_TOLERANCE = 0.01, 1e-3
_MAX_COINCIDENT_FACES = 16
_SMALL_TEXTURE_SIDE = 256
_CENTROID, _ORIENTATION = slice(0, 3), slice(3, 6)


def is_equivalent(reference: ImportedModel, candidate: ImportedModel) -> bool:
    """Return whether each triangle of either has one in the other with its position and colour.

    `candidate` may also have triangles without area, and reversed copies of triangles.
    """
    if not reference.parts or not candidate.parts:
        return False
    corners = compute_bounds(
        np.vstack([compute_bounds(part.vertices) for part in reference.parts.values()])
    )
    tolerance = _LENGTH_TOLERANCE * np.ptp(corners, axis=0).max() or 1.0
    expected, actual = (
        np.vstack([_compute_features(part, corners[0], tolerance) for part in model.parts.values()])
        for model in (reference, candidate)
    )
    if expected.shape == actual.shape and np.abs(expected - actual).max() < 1:
        return True  # the usual case, with the triangles in the same order
    matches = _match_rows(expected[_has_area(expected)], actual)
    if (matches < 0).any():
        return False
    is_unmatched = _has_area(actual)
    is_unmatched[matches] = False
    if not is_unmatched.any():
        return True
    for features in (expected, actual):
        features[:, _ORIENTATION] = np.abs(features[:, _ORIENTATION])
    return bool((_match_rows(actual[is_unmatched], expected) >= 0).all())


def _has_area(features: Array) -> Array:
    return np.abs(features[:, _ORIENTATION]).max(axis=1) > 0.05


def _compute_features(part: ImportedPart, origin: Array, tolerance: float) -> Array:
    """Return (F, 17), scaled so that a difference under 1 is within tolerance."""
    features, appearance = np.zeros((len(part.faces), 17), np.float32), part.appearance
    first, second, third = to_float32((part.vertices - origin) / tolerance).take(
        part.faces.T, axis=0
    )
    features[:, _CENTROID] = (first + second + third) / 3
    edges = second - first, third - first, third - second
    perimeter = sum(np.sqrt(np.einsum("fk,fk->f", edge, edge)) for edge in edges)
    features[:, _ORIENTATION] = np.cross(*edges[:2]) / (perimeter[:, None] + 1e-9)  # type: ignore[index]
    color = (
        -np.ones(3)
        if not appearance.arrays
        else np.ones(3)
        if appearance.color is None
        else appearance.color
    )
    if appearance.corner_colors is not None:
        color = color * appearance.corner_colors.astype(np.float32).mean(axis=1)
    features[:, 6:9] = color / _COLOR_TOLERANCE
    if appearance.texture is not None and appearance.corner_uvs is not None:
        features[:, 9:11] = appearance.corner_uvs.mean(axis=1) / _UV_TOLERANCE
        features[:, 11:14] = appearance.texture.mean(axis=0).mean(axis=0) / 255 / _COLOR_TOLERANCE
        features[:, 14] = 2 * min(max(appearance.texture.shape[:2]), _SMALL_TEXTURE_SIDE)
        is_wrapped = np.abs(appearance.corner_uvs - 0.5).max(axis=1) > 0.5 + 2 * _UV_TOLERANCE
        features[:, 15:] = is_wrapped * [
            2 * WRAP_MODES.index(mode) for mode in appearance.texture_wrap
        ]
    return features


def _match_rows(queries: Array, rows: Array) -> Array:
    """Return for each query the index of a row within 1 in every feature, or -1."""
    tree = KDTree(rows[:, _CENTROID], balanced_tree=False, compact_nodes=False)
    matches = np.full(len(queries), -1)
    pending = np.arange(len(queries))
    for neighbor_count in (1, _MAX_COINCIDENT_FACES):
        centroids, ranks = queries[pending, _CENTROID], range(1, neighbor_count + 1)
        for indices in tree.query(centroids, list(ranks), distance_upper_bound=2)[1].T:
            indices = indices % len(rows)  # a missing neighbour has the index len(rows)
            is_close = (np.abs(rows[indices] - queries[pending]) < 1).all(axis=1)
            matches[pending[is_close]] = indices[is_close]
        pending = np.flatnonzero(matches < 0)
    return matches

"""Collision tests between convex hulls, and stable resting orientations."""

from functools import lru_cache

import numpy as np
from scipy.spatial import ConvexHull

from earthshine.geometry.array_ops import Array, compute_look_at_rotation, sample_fibonacci_sphere
from earthshine.targets.mesh import Mesh

_SEPARATING_AXES = sample_fibonacci_sphere(400)
_MIN_CLEARANCE_FRACTION = 0.01  # of a body's width; exceeds the error of a subsampled hull
_PERTURBATION_RAD = np.radians(3)


def project_hull(points: Array) -> Array:
    """Return the minimum and maximum (2, axis) of `points` (N, 3) along each separating axis."""
    projections = points @ _SEPARATING_AXES.T
    return np.array([projections.min(axis=0), projections.max(axis=0)])


def are_separated(first_bounds: Array, second_bounds: Array) -> bool:
    """Return whether an axis separates two results of `project_hull`, with a clearance."""
    gap = (second_bounds[0] - first_bounds[1]).max()
    width = max((high - low).max() for low, high in (first_bounds, second_bounds))
    return bool(gap > _MIN_CLEARANCE_FRACTION * width)


@lru_cache(maxsize=256)
def compute_stable_orientations(mesh: Mesh) -> Array:
    """Return the body-frame directions (N, 3) that can point down in a stable resting pose."""
    points = mesh.hull_vertices - mesh.centroid
    planes = ConvexHull(points, qhull_options="QJ").equations  # QJ handles a planar mesh
    normals, heights = planes[:, :3], -planes[:, 3]
    # A face is stable if the centroid projects into it, and no small tilt lowers the centroid.
    projections = normals * heights[:, None]
    is_supported = (projections @ normals.T - heights).max(axis=1) < 1e-6 * mesh.radius
    is_stable = [
        _compute_min_tilted_height(points, normal) > (1 - 5e-4) * height
        for normal, height in zip(normals[is_supported], heights[is_supported], strict=True)
    ]
    return normals[is_supported][is_stable] if any(is_stable) else normals[heights.argmin(), None]


def _compute_min_tilted_height(points: Array, down: Array) -> float:
    """Return the origin's lowest height above the ground, over eight small tilts of `down`."""
    azimuths = np.arange(8) * np.pi / 4
    offsets = np.tan(_PERTURBATION_RAD) * np.c_[np.cos(azimuths), np.sin(azimuths)]
    tilted = np.cos(_PERTURBATION_RAD) * np.column_stack([offsets, np.ones(8)])
    heights = tilted @ compute_look_at_rotation(down, np.eye(3)[2]) @ points.T
    return float(heights.max(axis=1).min())

"""Triangulation of a body point from its observations in images of known pose."""

from collections.abc import Sequence

import numpy as np
from scipy.optimize import least_squares

from earthshine.geometry.array_ops import Array, normalize_vectors, to_homogeneous
from earthshine.geometry.camera import Camera
from earthshine.geometry.pose import Pose

_MIN_PARALLAX_DEG = 2
_CAUCHY_SCALE_PX = 2  # larger residuals are down-weighted
_INITIAL_PAIR_COUNT = 200


def triangulate_point(pixels: Array, poses: Sequence[Pose], camera: Camera) -> tuple[Array, Array]:
    """Return the point (3,) in meters and its reprojection residuals (N, 2) in pixels.

    Raises `ValueError` if the parallax of `pixels` (N, 2) is too small, or if the point is behind a
    camera.
    """
    matrices = np.array([pose.matrix for pose in poses])
    origins = np.linalg.inv(matrices)[:, :3, 3]
    bearings = normalize_vectors(camera.unproject_pixels(pixels))
    directions = np.einsum("nji,nj->ni", matrices[:, :3, :3], bearings)
    parallax_sine = np.linalg.norm(np.cross(directions, directions[0]), axis=1).max()
    if parallax_sine < np.sin(np.radians(_MIN_PARALLAX_DEG)):
        raise ValueError(f"needs marks in two images that see it {_MIN_PARALLAX_DEG}° apart")

    def compute_residuals(point: Array) -> Array:
        return (camera.project(matrices[:, :3] @ to_homogeneous(point)) - pixels).ravel()

    def compute_cost(point: Array) -> float:
        return float(np.log1p((compute_residuals(point) / _CAUCHY_SCALE_PX) ** 2).sum())

    # One outlier can spoil the estimate from all rays, so pairs of rays are candidates too.
    pairs = np.random.default_rng(0).integers(len(pixels), size=(_INITIAL_PAIR_COUNT, 2))
    subsets = [np.arange(len(pixels)), *np.unique(pairs[pairs[:, 0] < pairs[:, 1]], axis=0)]
    candidates = [_intersect_rays(origins[subset], directions[subset]) for subset in subsets]
    initial = min(candidates, key=compute_cost)
    point = least_squares(
        compute_residuals, initial, loss="cauchy", f_scale=_CAUCHY_SCALE_PX, x_scale="jac"
    ).x
    if not (matrices[:, 2] @ to_homogeneous(point) > 0).all():
        raise ValueError("lies behind a camera; check that the poses are body to camera")
    return point, compute_residuals(point).reshape(-1, 2)


def _intersect_rays(origins: Array, directions: Array) -> Array:
    """Return the point (3,) with the least squared distance to the rays (N, 3)."""
    projectors = np.eye(3) - directions[:, :, None] * directions[:, None]
    right_hand_side = np.einsum("nij,nj->i", projectors, origins)
    return np.linalg.lstsq(projectors.sum(axis=0), right_hand_side, rcond=None)[0]

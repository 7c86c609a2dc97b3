"""Ellipse refinement: fits the port's rim to edge points found along radial rays."""

from typing import NamedTuple

import cv2
import numpy as np

from earthshine.geometry.array_ops import Array, to_float32
from earthshine.methods.drogue.blob_detection import MIN_RADIUS_PX, Blob
from earthshine.methods.drogue.patches import extract_patch

_PATCH_SIZE_PX = 64
_PATCH_EXTENT_RADII = 1.6
_RAY_COUNT = 48
_SAMPLE_RADII = np.linspace(0.45, 1.55, 34)
_RAY_ANGLES = np.linspace(0, 2 * np.pi, _RAY_COUNT, endpoint=False)
_RAY_DIRECTIONS = np.c_[np.cos(_RAY_ANGLES), np.sin(_RAY_ANGLES)]
_POLAR_SAMPLING_GRID = to_float32(
    _RAY_DIRECTIONS[:, None] * _SAMPLE_RADII[:, None] * _PATCH_SIZE_PX / (2 * _PATCH_EXTENT_RADII)
    + (_PATCH_SIZE_PX - 1) / 2
)
# Relative to a ray's strongest gradient, which may belong to something beyond the rim.
_MIN_RELATIVE_EDGE_STRENGTH = 0.45
_RANSAC_FIRST_RAYS = np.random.default_rng(0).integers(_RAY_COUNT, size=(24, 1))
_RANSAC_RAY_TRIPLES = (_RANSAC_FIRST_RAYS + np.array([0, 8, 16])) % _RAY_COUNT
_FIT_ITERATION_COUNT = 3
_MIN_INLIER_RATIO = 0.45
_MIN_ASPECT_RATIO = 0.7


class Ellipse(NamedTuple):
    center: Array
    axes: Array
    """(2, 2): the semi-axis vectors, in pixels."""
    inlier_ratio: float
    """The fraction of rays whose edge point lies on the ellipse."""

    @property
    def blob(self) -> Blob:
        return Blob(self.center, float(np.linalg.norm(self.axes, axis=1).max()))


def fit_port_ellipse(image: Array, blob: Blob) -> Ellipse | None:
    """Return the rim of a dark port near `blob`, in image pixels, or None if no ellipse fits."""
    points, is_edge = _find_radial_edges(
        extract_patch(image, blob, _PATCH_EXTENT_RADII, _PATCH_SIZE_PX)
    )
    tolerance = 0.05 + 0.25 / blob.radius
    is_inlier = _find_circle_inliers(points, is_edge, 1.5 * tolerance)
    for _ in range(_FIT_ITERATION_COUNT):
        if is_inlier.mean() < _MIN_INLIER_RATIO:
            return None
        center, diameters, degrees = cv2.fitEllipseDirect(to_float32(points[is_inlier]))
        if not _MIN_ASPECT_RATIO * max(diameters) < min(diameters):
            return None
        cos, sin = np.cos(np.radians(degrees)), np.sin(np.radians(degrees))
        directions = np.array([[cos, sin], [-sin, cos]])
        semi_axes = np.divide(diameters, 2)
        normalized_radii = np.hypot(*((points - center) @ directions.T / semi_axes).T)
        is_inlier = is_edge & (abs(normalized_radii - 1) < tolerance)
    center = blob.center + blob.radius * np.array(center)
    axes = blob.radius * semi_axes[:, None] * directions
    is_inside = ((center > 0) & (center < image.shape[1::-1])).all()
    if (
        is_inlier.mean() < _MIN_INLIER_RATIO
        or blob.radius * semi_axes.max() < MIN_RADIUS_PX
        or not is_inside
    ):
        return None
    return Ellipse(center, axes, float(is_inlier.mean()))


def _find_radial_edges(patch: Array) -> tuple[Array, Array]:
    """Return each ray's first strong dark-to-light edge (rays, 2), in radii, and its validity."""
    polar = cv2.GaussianBlur(
        cv2.remap(patch, _POLAR_SAMPLING_GRID, None, cv2.INTER_LINEAR), (7, 3), 0
    )
    gradients = polar[:, 2:] - polar[:, :-2]
    before, current, after = gradients[:, :-2], gradients[:, 1:-1], gradients[:, 2:]
    strongest = gradients.max(axis=1, keepdims=True)
    threshold = np.maximum(
        _MIN_RELATIVE_EDGE_STRENGTH * np.minimum(strongest, np.median(strongest)), 1e-4
    )
    is_peak = (current > threshold) & (current >= before) & (current > after)
    first_peak = np.arange(_RAY_COUNT), is_peak.argmax(axis=1)
    curvature = np.minimum(before[first_peak] - 2 * current[first_peak] + after[first_peak], -1e-9)
    subsample_offset = (0.5 * (before[first_peak] - after[first_peak]) / curvature).clip(-1, 1)
    radii = _SAMPLE_RADII[first_peak[1] + 2] + subsample_offset * (
        _SAMPLE_RADII[1] - _SAMPLE_RADII[0]
    )
    return _RAY_DIRECTIONS * radii[:, None], is_peak[first_peak]


def _find_circle_inliers(points: Array, is_edge: Array, tolerance: float) -> Array:
    """Return the inlier mask (rays,) of a RANSAC circle, which keeps occluders out of the fit."""
    triples = points[_RANSAC_RAY_TRIPLES]
    squared_norms = np.square(triples).sum(axis=2, keepdims=True)
    chords = 2 * (triples[:, 1:] - triples[:, :1]) + 1e-9 * np.eye(2)
    centers = np.linalg.solve(chords, squared_norms[:, 1:] - squared_norms[:, :1])[..., 0]
    radii = np.linalg.norm(triples[:, 0] - centers, axis=1, keepdims=True)
    residuals = np.linalg.norm(points - centers[:, None], axis=2) - radii
    is_inlier = is_edge & (abs(residuals) < tolerance)
    return is_inlier[is_inlier.sum(axis=1).argmax()]

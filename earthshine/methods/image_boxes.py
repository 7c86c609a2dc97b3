"""Boxes (2, 2), in pixels or in normalized image coordinates (x/z, y/z)."""

import numpy as np

from earthshine.geometry.array_ops import (
    Array,
    compute_bounds,
    from_homogeneous,
    quantize_to_grid,
    to_homogeneous,
)
from earthshine.geometry.camera import Camera, sample_box_perimeter


def get_box_size(box: Array) -> float:
    """Return the length of the longer side."""
    return float(np.ptp(box, axis=0).max())


def quantize_box(box: Array) -> Array:
    """Return `box` on a grid of 128 to 256 steps along its longer side.

    Resampling amplifies rounding differences, so torch and ONNX Runtime would otherwise diverge.
    """
    return quantize_to_grid(box, get_box_size(box))


def to_pixel_box(normalized_box: Array, camera: Camera) -> Array:
    return compute_bounds(camera.project(to_homogeneous(_get_edge_midpoints(normalized_box))))


def to_normalized_box(pixel_box: Array, camera: Camera) -> Array:
    return compute_bounds(from_homogeneous(camera.unproject_pixels(_get_edge_midpoints(pixel_box))))


def _get_edge_midpoints(box: Array) -> Array:
    """Return points (4, 2). A target touches its box nearer to these than to the corners."""
    return sample_box_perimeter(box, 3).reshape(3, 4, 2)[1]

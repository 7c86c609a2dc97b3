"""Small operations on arrays of vectors, which lie along the last axis."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

Array = NDArray[Any]


def to_float32(values: ArrayLike) -> Array:
    """Return `values` in single precision, which is twice as fast on images."""
    return np.asarray(values, np.float32)


def normalize_vectors(vectors: Array) -> Array:
    return vectors / np.linalg.norm(vectors, axis=-1, keepdims=True)


def to_homogeneous(points: Array) -> Array:
    return np.concatenate([points, np.ones_like(points[..., :1])], axis=-1)


def from_homogeneous(points: Array) -> Array:
    return points[..., :-1] / points[..., -1:]


def compute_bounds(points: Array) -> Array:
    """Return the minimum and maximum corners (..., 2, D) of `points` (..., N, D)."""
    return np.stack([points.min(axis=-2), points.max(axis=-2)], axis=-2)


def stack_with_cyclic_padding(arrays: Sequence[Array]) -> Array:
    """Return `arrays` stacked, with the shorter ones padded by repeating their rows."""
    rows = np.arange(max(map(len, arrays)))
    return np.stack([array[rows % len(array)] for array in arrays])


def compute_box_iou(first: Array, second: Array) -> Array:
    """Return the intersection over union (...) of boxes (..., 2, 2)."""
    low, high = np.moveaxis(first, -2, 0)
    other_low, other_high = np.moveaxis(second, -2, 0)
    overlap = np.minimum(high, other_high) - np.maximum(low, other_low)
    intersection = overlap.clip(min=0).prod(axis=-1)
    areas = (high - low).prod(axis=-1) + (other_high - other_low).prod(axis=-1)
    return intersection / np.maximum(areas - intersection, 1e-30)


def quantize_to_grid(values: Array, scale: float) -> Array:
    """Return `values` rounded to a power-of-two step, of which `scale` spans 128 to 256."""
    step = 2 ** np.floor(np.log2(scale / 128))
    return np.round(values / step) * step


def sample_fibonacci_sphere(count: int) -> Array:
    """Return evenly distributed unit vectors (count, 3) on a Fibonacci lattice."""
    height = 1 - (2 * np.arange(count) + 1) / count
    azimuth = np.arange(count) * np.pi * (3 - np.sqrt(5))
    radius = np.sqrt(1 - height**2)
    return np.stack([radius * np.cos(azimuth), radius * np.sin(azimuth), height], axis=-1)


def compute_rotation_to_z_axis(direction: Array) -> Array:
    """Return rotations (..., 3, 3) that map `direction` to +z, with their x in the x-z plane."""
    forward = normalize_vectors(direction)
    right = normalize_vectors(np.cross([0.0, 1.0, 0.0], forward))
    return np.stack([right, np.cross(forward, right), forward], axis=-2)


def compute_look_at_rotation(direction: Array, up: Array) -> Array:
    """Return the rotation (3, 3) into the frame of a camera with this view `direction` and `up`."""
    forward = normalize_vectors(direction)
    right = np.cross(forward, up)
    if np.linalg.norm(right) < 1e-9:
        right = np.cross(forward, np.eye(3)[np.abs(forward).argmin()])
    right = normalize_vectors(right)
    return np.stack([right, np.cross(forward, right), forward])

"""Rotation vectors (axis times angle, in radians), without SciPy, which is slow to import."""

import numpy as np

from earthshine.geometry.array_ops import Array

_IDENTITY = np.eye(3)
_GENERATORS = np.cross(np.eye(3), np.eye(3)[:, None]).reshape(3, 9)


def to_cross_matrices(vectors: Array) -> Array:
    """Return the matrices (..., 3, 3) that map `x` to `cross(vector, x)`."""
    return (vectors @ _GENERATORS).reshape(*vectors.shape, 3)


def to_rotation_matrices(vectors: Array) -> Array:
    """Return the matrices (..., 3, 3) of rotation `vectors` (..., 3), by Rodrigues' formula."""
    angles = np.maximum(np.sqrt(np.vecdot(vectors, vectors)), 1e-30)[..., None, None]
    cross = to_cross_matrices(vectors) / angles
    return _IDENTITY + np.sin(angles) * cross + (1 - np.cos(angles)) * (cross @ cross)

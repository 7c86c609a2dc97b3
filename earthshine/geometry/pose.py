"""A rigid transform."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from pyquaternion import Quaternion

from earthshine.geometry.array_ops import Array


@dataclass(frozen=True, eq=False)
class Pose:
    """`X_b = rotation @ X_a + translation`, in meters. Name such a pose `a_to_b`."""

    rotation: Array
    translation: Array

    @classmethod
    def from_quaternion(cls, wxyz: ArrayLike | Quaternion, translation: ArrayLike) -> Pose:
        elements = wxyz.elements if isinstance(wxyz, Quaternion) else np.asarray(wxyz, float)
        rotation = np.array(_convert_quaternion_to_rows(*elements.tolist()))
        return cls(rotation, np.asarray(translation, float))

    @classmethod
    def from_matrix(cls, matrix: Array) -> Pose:
        return cls(matrix[:3, :3], matrix[:3, 3])

    @property
    def quaternion(self) -> Quaternion:
        """The rotation as `w x y z`, with w >= 0."""
        quaternion = Quaternion(matrix=self.rotation, atol=1e-6)
        return -quaternion if quaternion.w < 0 else quaternion

    @property
    def matrix(self) -> Array:
        matrix = np.eye(4)
        matrix[:3, :3], matrix[:3, 3] = self.rotation, self.translation
        return matrix

    def apply(self, points: Array) -> Array:
        return points @ self.rotation.T + self.translation

    def inverse(self) -> Pose:
        return Pose(self.rotation.T, -self.rotation.T @ self.translation)

    def __matmul__(self, first: Pose) -> Pose:
        """`b_to_c @ a_to_b` is `a_to_c`."""
        return Pose(self.rotation @ first.rotation, self.apply(first.translation))


def stack_pose_matrices(poses: Sequence[Pose]) -> Array:
    """Return the homogeneous matrices (N, 4, 4) of `poses`."""
    matrices = np.tile(np.eye(4), (len(poses), 1, 1))
    matrices[:, :3, :3] = [pose.rotation for pose in poses]
    matrices[:, :3, 3] = [pose.translation for pose in poses]
    return matrices


def transform_points(matrices: Array, points: Array) -> Array:
    """Return `points`, (P, 3) or (N, P, 3), transformed by `matrices` (N, 3 or 4, 4): (N, P, 3)."""
    return points @ matrices[:, :3, :3].swapaxes(1, 2) + matrices[:, None, :3, 3]


def build_pose_matrices(rows: Array) -> Array:
    """Return matrices (N, 4, 4) from `rows` (N, 7) of a `w x y z` quaternion and a translation."""
    matrices = np.tile(np.eye(4), (len(rows), 1, 1))
    matrices[:, :3, :3] = np.moveaxis(np.array(_convert_quaternion_to_rows(*rows[:, :4].T)), -1, 0)
    matrices[:, :3, 3] = rows[:, 4:]
    return matrices


def _convert_quaternion_to_rows(w: Any, x: Any, y: Any, z: Any) -> list[list[Any]]:
    """Return the rows of the rotation matrix, for scalar or array components. NaN propagates.

    Dataset manifests and runs store digests of these matrices' bytes, so the arithmetic must not
    change. SciPy's `Rotation` differs in the last bit, rejects NaN, and is slower for one
    quaternion.
    """
    s = 2 / (w * w + x * x + y * y + z * z)
    return [
        [1 - s * (y * y + z * z), s * (x * y - w * z), s * (x * z + w * y)],
        [s * (x * y + w * z), 1 - s * (x * x + z * z), s * (y * z - w * x)],
        [s * (x * z - w * y), s * (y * z + w * x), 1 - s * (x * x + y * y)],
    ]

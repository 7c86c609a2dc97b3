"""The rigid transforms that leave a target's appearance unchanged."""

from functools import lru_cache
from typing import Annotated

import numpy as np
import scipy  # its subpackages load on first use
from pydantic import AfterValidator, Field, field_validator

from earthshine.common import limits
from earthshine.common.settings import Settings
from earthshine.geometry.array_ops import Array, normalize_vectors

Vector = tuple[float, float, float]


def _validate_nonzero(vector: Vector) -> Vector:
    if not any(vector):
        raise ValueError(f"the direction must not be zero; got {vector}")
    return vector


Direction = Annotated[Vector, AfterValidator(_validate_nonzero)]

_POSE_ERROR_SYMMETRY_STEPS = 3600  # per revolution, so discretization adds at most 0.05°
CANONICAL_DIRECTION = (1.0, 0.37, 0.21)  # any direction that is unlikely to be a symmetry axis


class SymmetryAxis(Settings):
    """A continuous rotational symmetry about the line through `offset` along `axis`."""

    axis: Direction
    offset: Vector = (0, 0, 0)

    def sample_rotations(self, count: int) -> Array:
        """Return `count` evenly spaced rotations (count, 4, 4), starting with the identity."""
        return self.compute_rotations(np.arange(count) * 2 * np.pi / count)

    def compute_rotations(self, angles: Array) -> Array:
        """Return the rotations (N, 4, 4) by `angles` (N,), in radians."""
        vectors = np.outer(angles, normalize_vectors(np.array(self.axis)))
        transforms = np.tile(np.eye(4), (len(angles), 1, 1))
        transforms[:, :3, :3] = scipy.spatial.transform.Rotation.from_rotvec(vectors).as_matrix()
        transforms[:, :3, 3] = self.offset - transforms[:, :3, :3] @ self.offset
        return transforms


class Symmetry(Settings):
    """As in BOP, but in meters: row-major 4x4 transforms without the identity, and axes."""

    discrete: Annotated[tuple[tuple[float, ...], ...], Field(max_length=limits.MAX_SYMMETRIES)] = ()
    continuous: Annotated[tuple[SymmetryAxis, ...], Field(max_length=3)] = ()

    @field_validator("discrete")
    @classmethod
    def _validate_rigid_transforms(
        cls, transforms: tuple[tuple[float, ...], ...]
    ) -> tuple[tuple[float, ...], ...]:
        for elements in transforms:
            if len(elements) != 16 or not _is_rotation(np.reshape(elements, (4, 4))[:3, :3]):
                raise ValueError(
                    f"each entry must be the 16 numbers of a rigid 4x4 transform; got {elements}"
                )
        return transforms

    @classmethod
    def from_n_fold_axis(cls, order: int, axis: Vector) -> "Symmetry":
        matrices = SymmetryAxis(axis=axis).sample_rotations(order)[1:]
        return cls(discrete=tuple(tuple(matrix.round(12).ravel()) for matrix in matrices))

    def __bool__(self) -> bool:
        return bool(self.discrete or self.continuous)

    @property
    def matrices(self) -> Array:
        """Every symmetry as a body-to-body transform (N, 4, 4), the identity first."""
        return self.sample_transforms(_POSE_ERROR_SYMMETRY_STEPS)

    @property
    def main_axis(self) -> Array:
        """The unit axis (3,) of the continuous symmetry, else of the smallest rotation, else z."""
        if self.continuous:
            return normalize_vectors(np.array(self.continuous[0].axis))
        vectors = scipy.spatial.transform.Rotation.from_matrix(self.matrices[:, :3, :3]).as_rotvec()
        vectors = [vector for vector in vectors if np.linalg.norm(vector) > 1e-3]
        axis = normalize_vectors(min(vectors, key=np.linalg.norm, default=np.array([0.0, 0, 1])))
        return axis * np.sign(axis[np.abs(axis).argmax()])

    def describe(self) -> str:
        if not self:
            return "none"
        axis = ", ".join(f"{component:.4g}" for component in self.main_axis.round(4) + 0.0)
        if self.continuous:
            return f"continuous about ({axis})" + ", with a 180° flip" * bool(self.discrete)
        rotations = self.matrices[:, :3, :3]
        order = int((rotations @ self.main_axis @ self.main_axis > 0.999).sum())
        group_size = f", {len(rotations)} poses in all" * (len(rotations) > order)
        return f"{order}-fold about ({axis}){group_size}"

    def sample_transforms(self, steps_per_revolution: int) -> Array:
        """Return `matrices`, with each continuous symmetry discretized into so many steps."""
        return _sample_transforms(self, steps_per_revolution)

    def to_canonical_poses(self, body_to_camera: Array) -> Array:
        """Return a canonical symmetry-equivalent (N, 4, 4) of each pose (N, 4, 4).

        The choice depends only on the camera's position in the body frame, so it is invariant to
        rolling the image.
        """
        matrices = self.matrices
        directions = matrices[:, :3, :3] @ CANONICAL_DIRECTION
        camera_positions = np.linalg.inv(body_to_camera)[:, :3, 3]
        scores = camera_positions @ directions.T - (matrices[:, :3, 3] * directions).sum(axis=1)
        return body_to_camera @ matrices[scores.argmax(axis=1)]


@lru_cache(maxsize=256)
def _sample_transforms(symmetry: Symmetry, steps_per_revolution: int) -> Array:
    transforms = np.vstack([np.eye(4)[None], np.reshape(symmetry.discrete, (-1, 4, 4))])
    if symmetry.continuous:
        rotations = np.vstack(
            [axis.sample_rotations(steps_per_revolution) for axis in symmetry.continuous]
        )
        transforms = (rotations[:, None] @ transforms).reshape(-1, 4, 4)
    transforms.flags.writeable = False
    return transforms


def _is_rotation(matrix: Array) -> bool:
    return np.allclose(matrix @ matrix.T, np.eye(3), atol=1e-2) and np.linalg.det(matrix) > 0

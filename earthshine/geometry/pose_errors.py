"""Errors between estimated and ground-truth poses, modulo the target's symmetry."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import scipy  # its subpackages load on first use

from earthshine.geometry.array_ops import Array, compute_look_at_rotation
from earthshine.geometry.pose import Pose
from earthshine.geometry.symmetry import Symmetry


@dataclass(frozen=True)
class PoseError:
    rotation: float
    """In radians."""
    position: float
    """As a fraction of the true range."""

    @property
    def speed_score(self) -> float:
        return self.rotation + self.position


ZERO_POSE_ERROR = PoseError(0.0, 0.0)
FAILURE_POSE_ERROR = PoseError(np.pi, 1.0)
_POSE_BATCH_SIZE = 100_000


def compute_pose_error(estimate: Pose | None, truth: Pose, symmetry: Symmetry) -> PoseError:
    """Return the error to the closest symmetry-equivalent of `truth`. None scores π + 1."""
    if estimate is None:
        return FAILURE_POSE_ERROR
    offset = compute_pose_offset(estimate, truth, symmetry)
    (terms,) = compute_speed_terms(offset[None], np.array([np.linalg.norm(truth.translation)]))
    return PoseError(*terms.tolist())


def compute_speed_terms(offsets: Array, ranges_m: Array) -> Array:
    """Return the two terms (N, 2) of the SPEED score for pose `offsets` (N, 6).

    They are the rotation error in radians, and the position error divided by `ranges_m` (N,).
    """
    position_m, rotation = np.linalg.norm(offsets.reshape(-1, 2, 3), axis=2).T
    return np.column_stack([rotation, position_m / ranges_m])


def compute_pose_offset(estimate: Pose, truth: Pose, symmetry: Symmetry) -> Array:
    """Return the offset (6,) from `estimate` to the closest symmetry-equivalent of `truth`.

    It is the translation of the body's origin in meters, then a rotation vector in radians, both in
    the camera's frame.
    """
    estimates = estimate.matrix[None]
    closest = find_closest_symmetric_poses(estimates, truth.matrix[None], symmetry)
    return compute_pose_offsets(estimates, closest)[0]


def compute_pose_offsets(estimates: Array, truths: Array) -> Array:
    """Return the offsets (N, 6) between matrices (N or 1, 3 or 4, 4), ignoring symmetry."""
    matrices = truths[:, :3, :3] @ estimates[:, :3, :3].swapaxes(1, 2)
    rotations = scipy.spatial.transform.Rotation.from_matrix(matrices)
    return np.hstack([truths[:, :3, 3] - estimates[:, :3, 3], rotations.as_rotvec()])


def find_closest_symmetric_poses(estimates: Array, truths: Array, symmetry: Symmetry) -> Array:
    """Return each truth's symmetry-equivalent pose (N, 4, 4) with the lowest SPEED score."""
    matrices = symmetry.matrices
    closest = []
    for estimate_batch, truth_batch in _split_into_batches(estimates, truths, len(matrices)):
        rotations, translations = _compute_relative_poses(estimate_batch, truth_batch)
        traces = rotations.reshape(-1, 9) @ matrices[:, :3, :3].reshape(-1, 9).T
        distances = np.linalg.norm(translations[:, None] - matrices[:, :3, 3], axis=2)
        ranges = np.linalg.norm(truth_batch[:, :3, 3], axis=1, keepdims=True)
        scores = np.arccos(((traces - 1) / 2).clip(-1, 1)) + distances / ranges
        closest.append(truth_batch @ matrices[scores.argmin(axis=1)])
    return np.concatenate(closest)


def compute_axis_errors(estimates: Array, truths: Array, symmetry: Symmetry) -> Array:
    """Return the angular errors (2, N) of the symmetry's main axis and of a perpendicular axis.

    Each is in radians, and is the minimum over the symmetries.
    """
    symmetries = symmetry.matrices[:, :3, :3]
    # If the main axis is z, the perpendicular one is x.
    axes = compute_look_at_rotation(symmetry.main_axis, np.array([0, -1, 0]))[[2, 0]]
    errors = []
    for estimate_batch, truth_batch in _split_into_batches(estimates, truths, len(symmetries)):
        rotations, _ = _compute_relative_poses(estimate_batch, truth_batch)
        errors.append([((rotations @ axis) @ (symmetries @ axis).T).max(axis=1) for axis in axes])
    return np.arccos(np.hstack(errors).clip(-1, 1))


def _compute_relative_poses(estimates: Array, truths: Array) -> tuple[Array, Array]:
    """Return the rotations (N, 3, 3) and translations (N, 3) of `inverse(truths) @ estimates`."""
    camera_to_body = truths[:, :3, :3].swapaxes(1, 2)
    translations = camera_to_body @ (estimates[:, :3, 3:] - truths[:, :3, 3:])
    return camera_to_body @ estimates[:, :3, :3], translations[..., 0]


def _split_into_batches(
    estimates: Array, truths: Array, symmetry_count: int
) -> Iterator[tuple[Array, Array]]:
    batch_count = 1 + len(truths) * symmetry_count // _POSE_BATCH_SIZE
    return zip(
        np.array_split(estimates, batch_count), np.array_split(truths, batch_count), strict=True
    )

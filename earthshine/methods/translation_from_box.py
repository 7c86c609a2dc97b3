"""The translation and covariance for methods that give an attitude and a box, but no keypoints."""

import numpy as np
from scipy.linalg import block_diag

from earthshine.geometry.array_ops import (
    Array,
    compute_bounds,
    from_homogeneous,
    normalize_vectors,
    to_homogeneous,
)
from earthshine.geometry.camera import Camera
from earthshine.geometry.pose import Pose
from earthshine.methods.image_boxes import to_normalized_box
from earthshine.targets.mesh import Mesh

_ITERATION_COUNT = 4


def fit_translation_to_box(
    mesh: Mesh, rotation: Array, camera: Camera, box: Array, distance: float | None = None
) -> Pose:
    """Return the pose with `rotation` (3, 3) at which the mesh fills `box` (2, 2), in pixels.

    If `distance` (m, to the mesh's center) is given, the mesh is only centered in the box.
    """
    expected_box = to_normalized_box(box, camera)
    expected_extent = np.ptp(expected_box, axis=0).sum()
    hull_offsets = (mesh.hull_vertices - mesh.center) @ rotation.T
    image_center = expected_box.mean(axis=0)
    range_m = distance or 2 * mesh.diameter / expected_extent
    for _ in range(_ITERATION_COUNT):
        range_m = max(range_m, 1.5 * mesh.radius)
        points = hull_offsets + range_m * normalize_vectors(to_homogeneous(image_center))
        points_in_front = points.clip(min=[-np.inf, -np.inf, 1e-3 * range_m])
        projected_box = compute_bounds(from_homogeneous(points_in_front))
        image_center = image_center + expected_box.mean(axis=0) - projected_box.mean(axis=0)
        range_m = distance or range_m * np.ptp(projected_box, axis=0).sum() / expected_extent
    center_camera = range_m * normalize_vectors(to_homogeneous(image_center))
    return Pose(rotation, center_camera - rotation @ mesh.center)


def approximate_pose_covariance(
    pose: Pose, lateral_std: float, range_std: float, rotation_std: float
) -> Array:
    """Return a covariance (6, 6) from standard deviations.

    They are across and along the line of sight (m), and about each rotation axis (rad).
    """
    line_of_sight = normalize_vectors(pose.translation)
    projection = np.outer(line_of_sight, line_of_sight)
    position_covariance = lateral_std**2 * (np.eye(3) - projection) + range_std**2 * projection
    return block_diag(position_covariance, rotation_std**2 * np.eye(3))

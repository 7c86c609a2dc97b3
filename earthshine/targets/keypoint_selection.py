"""Automatic keypoint selection on a mesh, and reading and validating keypoint files."""

from pathlib import Path

import numpy as np
import scipy  # its subpackages load on first use

from earthshine.common import limits
from earthshine.common.errors import UserError, wrap_parse_errors
from earthshine.common.table_io import read_numbers
from earthshine.common.yaml_io import parse_json
from earthshine.geometry.array_ops import Array, compute_bounds, sample_fibonacci_sphere
from earthshine.geometry.pose import transform_points
from earthshine.geometry.symmetry import Symmetry
from earthshine.targets.mesh import Mesh

MIN_KEYPOINTS = 4
_DEFAULT_KEYPOINT_COUNT = 12
_MAX_ORBIT_SIZE = 12  # symmetry-equivalent copies of one keypoint
_SUBSAMPLED_ROTATION_COUNT = 4
_MAX_PLANAR_THICKNESS_FRACTION = 0.2  # of the diameter
_MIN_SPACING_FRACTION = 0.02  # of the diameter


def select_keypoints(mesh: Mesh, symmetry: Symmetry) -> Array:
    """Return non-coplanar keypoints (K, 3), by salience-weighted farthest-point sampling.

    Each is added with its symmetry-equivalent points, so that every side of a symmetric target has
    keypoints.
    """
    candidates = mesh.hull_vertices
    transforms = _subsample_symmetries(symmetry)
    # A vertex is salient if it is the outermost one in many directions.
    support_indices = (sample_fibonacci_sphere(4000) @ candidates.T).argmax(axis=1)
    salience = (1 + np.bincount(support_indices, minlength=len(candidates))) ** 0.25
    keypoints = _compute_axis_endpoints(mesh, symmetry)
    min_spacing = _MIN_SPACING_FRACTION * mesh.diameter
    while len(keypoints) < _DEFAULT_KEYPOINT_COUNT:
        distances = scipy.spatial.distance.cdist(candidates, keypoints or [mesh.center]).min(axis=1)
        if distances.max() < min_spacing and len(keypoints) >= MIN_KEYPOINTS:
            break
        best = candidates[[(distances * salience).argmax()]]
        keypoints.append(best[0])
        for point in transform_points(transforms, best)[:, 0]:
            if scipy.spatial.distance.cdist([point], keypoints).min() > min_spacing:
                keypoints.append(point)
    return _add_out_of_plane_keypoints(np.unique(np.round(keypoints, 9) + 0.0, axis=0), mesh)


def _subsample_symmetries(symmetry: Symmetry) -> Array:
    """Return all symmetries (N, 4, 4) of a small group, or four evenly spaced about its axis."""
    transforms = symmetry.sample_transforms(_SUBSAMPLED_ROTATION_COUNT)
    if len(transforms) <= _MAX_ORBIT_SIZE:
        return transforms
    rotations = scipy.spatial.transform.Rotation.from_matrix(transforms[:, :3, :3])
    is_about_axis = np.abs(rotations.apply(symmetry.main_axis) @ symmetry.main_axis - 1) < 1e-3
    axial_transforms = transforms[is_about_axis][
        np.argsort(rotations[is_about_axis].as_rotvec() @ symmetry.main_axis)
    ]
    return axial_transforms[
        np.arange(_SUBSAMPLED_ROTATION_COUNT) * len(axial_transforms) // _SUBSAMPLED_ROTATION_COUNT
    ]


def _compute_axis_endpoints(mesh: Mesh, symmetry: Symmetry) -> list[Array]:
    """Return the two ends of the symmetry axis, or none if there is no axis or the mesh is flat.

    They are invariant under rotation about the axis, and constrain the tilt in a view along it.
    """
    if not symmetry:
        return []
    axis = symmetry.main_axis
    center = transform_points(
        symmetry.sample_transforms(_SUBSAMPLED_ROTATION_COUNT), mesh.center[None]
    ).mean(axis=(0, 1))
    heights = (mesh.hull_vertices - center) @ axis
    is_flat = np.ptp(heights) < _MAX_PLANAR_THICKNESS_FRACTION * mesh.diameter
    return [] if is_flat else [center + height * axis for height in (heights.min(), heights.max())]


def _add_out_of_plane_keypoints(points: Array, mesh: Mesh) -> Array:
    """Add a point on each side of near-coplanar `points`, to avoid the planar pose ambiguity."""
    center = points.mean(axis=0)
    _, singular_values, axes = np.linalg.svd(points - center)
    if singular_values[2] > 0.1 * singular_values[0]:
        return points
    heights = (mesh.hull_vertices - center) @ axes[2]
    if np.ptp(heights) > _MAX_PLANAR_THICKNESS_FRACTION * mesh.diameter:
        extremes = mesh.hull_vertices[[heights.argmin(), heights.argmax()]]
    else:
        extremes = center + np.outer([-0.15, 0.15], axes[2]) * mesh.diameter
    return np.unique(np.vstack([points, extremes]), axis=0)


def read_keypoints(path: Path) -> Array:
    """Return the keypoints (K, 3), in meters, of a JSON, MATLAB or text file."""
    with wrap_parse_errors(path, "rows of x y z in metres, as JSON, CSV, text or a .mat file"):
        limits.require_max_file_size(limits.MAX_SETTINGS_BYTES, path)
        reader = {".json": _read_json_keypoints, ".mat": _read_matlab_keypoints}.get(
            path.suffix.lower(), _read_table_keypoints
        )
        points = np.array(reader(path), float)
        if points.ndim != 2 or points.shape[1] != 3 or not np.isfinite(points).all():
            raise ValueError("its rows are not three numbers each")
        return points


def check_keypoints(points: Array, mesh: Mesh, source: object) -> None:
    """Raise `UserError` if `points` (K, 3) are degenerate or do not match the mesh's extent."""
    limits.require_within_limit(
        limits.MAX_KEYPOINTS, len(points), "keypoints", source, "a dozen will do"
    )
    if len(points) < MIN_KEYPOINTS or np.linalg.matrix_rank(points - points[0], tol=1e-9) < 2:
        raise UserError(
            f"{source}: give at least {MIN_KEYPOINTS} keypoints, not all on one line; "
            f"got {len(points)}"
        )
    span = np.linalg.norm(np.ptp(points, axis=0))
    max_radius = np.linalg.norm(points - mesh.center, axis=1).max()
    if span < 0.1 * mesh.diameter or max_radius > 2 * mesh.radius:
        extents = [
            compute_bounds(point_set).round(4).tolist()
            for point_set in (points, mesh.hull_vertices)
        ]
        raise UserError(
            f"{source}: the keypoints span {extents[0]} m but the mesh {extents[1]} m; "
            "keypoints are in metres in the mesh's frame, so check them and the mesh's units"
        )


def _read_json_keypoints(path: Path) -> object:
    return parse_json(path.read_bytes())


def _read_matlab_keypoints(path: Path) -> Array:
    (points,) = (value for name, value in scipy.io.loadmat(path).items() if name[0] != "_")
    return points.T if len(points) == 3 else points


def _read_table_keypoints(path: Path) -> list[list[float]]:
    return list(read_numbers(path, "xyz", header_optional=True).values())

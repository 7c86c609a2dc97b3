"""Detection of a mesh's rotational symmetries.

A symmetry maps two distant anchor points on the surface to another pair with the same radii and
separation. Each such pair proposes a rotation, which ICP refines to give an axis, and each axis is
tested at every order. Lengths here are in diameters from the mesh's center.
"""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from scipy.spatial.transform import Rotation

from earthshine.geometry.array_ops import Array, normalize_vectors
from earthshine.geometry.pose import Pose
from earthshine.geometry.symmetry import Symmetry, SymmetryAxis
from earthshine.targets.mesh import Mesh
from earthshine.targets.surface_samples import SurfaceSamples
from earthshine.targets.target import Part

DEFAULT_SYMMETRY_TOLERANCE = 0.01
"""How far a symmetry may move a visible point off the surface, as a fraction of the diameter."""

_MAX_APPEARANCE_MISMATCH_FRACTION = 0.005  # of the surface, whose color or part need not match
_MAX_ORDER = 60
_MAX_GROUP_SIZE = 2 * _MAX_ORDER
_IRRATIONAL_ANGLES_RAD = np.arange(1, 7) * np.pi * (3 - np.sqrt(5))  # golden-angle multiples
_PROBE_VOXEL_SIZE = 0.012
_ANCHOR_VOXEL_SIZE = 0.025
_MAX_MATCH_DISTANCE = 0.06
_SCREENING_PROBE_COUNT = 300
_MAX_PROPOSALS = 4000
_MAX_CONSECUTIVE_FAILURES = 40
# Every symmetry axis has a rotation this large, and a small rotation determines its axis poorly.
_MIN_ROTATION_RAD = np.radians(100)
_PROPOSAL_TOLERANCE_RAD = np.radians(12)
_ROTATION_TOLERANCE_RAD = np.radians(2)
_MAX_ICP_ITERATIONS = 14


def detect_symmetry(
    mesh: Mesh, parts: Sequence[Part], tolerance: float = DEFAULT_SYMMETRY_TOLERANCE
) -> Symmetry:
    """Return the rotations that preserve the mesh's visible shape, colors and `parts`.

    `tolerance` is a fraction of the mesh's diameter.
    """
    detector = _SymmetryDetector(
        SurfaceSamples.from_mesh(mesh, parts), tolerance, -mesh.center / mesh.diameter
    )
    group = np.eye(4)[None]
    continuous_axis = None
    failure_count = 0
    proposals = detector.generate_proposals()
    while len(proposals) and failure_count < _MAX_CONSECUTIVE_FAILURES:
        symmetry_axis = detector.fit_axis(proposals[0])
        proposals = proposals[1:]
        failure_count += 1
        if continuous_axis:  # only a 180° flip of that axis remains to be found
            flip = symmetry_axis.sample_rotations(2)[1:]
            if _is_axis_reversed(flip, continuous_axis)[0] and detector.are_symmetries(flip):
                return _convert_to_body_frame(flip, [continuous_axis], mesh)
        elif detector.are_symmetries(symmetry_axis.compute_rotations(_IRRATIONAL_ANGLES_RAD)):
            continuous_axis = symmetry_axis
            group = group[:1]
            proposals = proposals[_is_axis_reversed(proposals, symmetry_axis)]
        elif len(extended_group := detector.extend_group(group, symmetry_axis)) > len(group):
            group = extended_group
            failure_count = 0
        tested_rotations = np.vstack([group, symmetry_axis.sample_rotations(_MAX_ORDER)])[:, :3, :3]
        proposals = proposals[
            ~_is_near_any_rotation(proposals, tested_rotations, _PROPOSAL_TOLERANCE_RAD)
        ]
    return _convert_to_body_frame(group[1:], [continuous_axis] if continuous_axis else [], mesh)


class _SymmetryDetector:
    def __init__(self, surface: SurfaceSamples, tolerance: float, origin: Array) -> None:
        self._surface = surface
        self._tolerance = tolerance
        self._origin = origin
        exterior_indices = surface.find_exterior_indices()
        self._probes = surface.downsample_by_voxel(exterior_indices, _PROBE_VOXEL_SIZE)
        # Tested first, as these few reject most transforms.
        self._screening_probes = self._probes[:_SCREENING_PROBE_COUNT]
        self._centroid = surface.points[exterior_indices].mean(axis=0)

    def generate_proposals(self) -> Array:
        """Return candidate rotations (N, 3, 3) about the centroid, the best-fitting first."""
        surface = self._surface
        indices = surface.downsample_by_voxel(self._probes, _ANCHOR_VOXEL_SIZE)
        centered_points = surface.points[indices] - self._centroid
        rotations = np.concatenate(
            list(_iter_pair_rotations(centered_points, _ANCHOR_VOXEL_SIZE + self._tolerance))
        )
        rotations = rotations[~_is_near_any_rotation(rotations, np.eye(3)[None], _MIN_ROTATION_RAD)]
        rotations = np.random.default_rng(0).permutation(rotations)[:_MAX_PROPOSALS]
        transformed = centered_points[:48] @ rotations.swapaxes(1, 2) + self._centroid
        distances, _ = surface.tree.query(
            transformed, eps=1, distance_upper_bound=_MAX_MATCH_DISTANCE
        )
        residuals = distances.clip(max=_MAX_MATCH_DISTANCE).mean(axis=1)
        max_residual = _ANCHOR_VOXEL_SIZE / 3 + self._tolerance / 2 + surface.spacing
        return rotations[np.argsort(residuals)[: (residuals < max_residual).sum()]]

    def fit_axis(self, rotation: Array) -> SymmetryAxis:
        """Return the axis of `rotation` (3, 3), refined by point-to-plane ICP on the surface."""
        surface = self._surface
        translation = self._centroid - rotation @ self._centroid
        points = surface.points[self._probes[:_SCREENING_PROBE_COUNT]]
        for _ in range(_MAX_ICP_ITERATIONS):
            transformed = points @ rotation.T + translation
            _, neighbors = surface.tree.query(transformed, eps=1)
            normals = surface.normals[neighbors]
            residuals = ((surface.points[neighbors] - transformed) * normals).sum(axis=1)
            weights = 1 / np.hypot(residuals, 2 * np.quantile(np.abs(residuals), 0.7) + 1e-7)
            jacobian = np.hstack([np.cross(transformed, normals), normals]) * weights[:, None]
            step = np.linalg.lstsq(jacobian, residuals * weights, rcond=0.01)[0]
            increment = Rotation.from_rotvec(step[:3]).as_matrix()
            rotation = increment @ rotation
            translation = increment @ translation + step[3:]
            if np.abs(step).max() < 1e-7:
                break
        axis = normalize_vectors(Rotation.from_matrix(rotation).as_rotvec() + 1e-12)
        displacement = rotation @ self._centroid + translation - self._centroid
        point = self._centroid + np.linalg.lstsq(np.eye(3) - rotation, displacement, rcond=0.01)[0]
        return self._snap_axis_to_basis(axis, point)

    def _snap_axis_to_basis(self, axis: Array, point: Array) -> SymmetryAxis:
        """Snap to a coordinate axis and origin if close: most models are aligned with one."""
        nearest = np.eye(3)[np.abs(axis).argmax()]
        is_aligned = np.linalg.norm(np.cross(axis, nearest)) < 0.2 * self._tolerance
        axis = nearest if is_aligned else axis * np.sign(axis @ nearest)
        for snap_point in (self._origin, np.zeros(3)):
            if np.linalg.norm(np.cross(snap_point - point, axis)) < 0.1 * self._tolerance:
                point = snap_point
                break
        return SymmetryAxis.model_validate({"axis": tuple(axis), "offset": tuple(point)})

    def extend_group(self, group: Array, symmetry_axis: SymmetryAxis) -> Array:
        """Return `group` (N, 4, 4) extended by the highest compatible order about the axis."""
        orders = [1]
        for order in range(2, _MAX_ORDER + 1):
            if all(divisor in orders for divisor in range(1, order) if order % divisor == 0):
                # The other half are inverses. Small rotations rarely fail, so they are tested last.
                rotations = np.roll(
                    symmetry_axis.sample_rotations(order)[1 : order // 2 + 1], -(order // 5), axis=0
                )
                if all(
                    self._is_symmetry_at_probes(self._screening_probes, rotation)
                    for rotation in rotations
                ):
                    orders.append(order)
        for order in orders[:0:-1]:
            extended_group = _compute_group_closure(group, symmetry_axis.sample_rotations(order)[1])
            if len(extended_group) <= _MAX_GROUP_SIZE and self.are_symmetries(
                extended_group[len(group) :]
            ):
                return extended_group
        return group

    def are_symmetries(self, transforms: Array) -> bool:
        probe_sets = (self._screening_probes, self._probes)
        return all(
            self._is_symmetry_at_probes(probes, transform)
            for probes in probe_sets
            for transform in transforms
        )

    def _is_symmetry_at_probes(self, probes: Array, transform: Array) -> bool:
        shape_mismatches, color_mismatches = self._surface.find_mismatches(
            probes, Pose.from_matrix(transform), self._tolerance
        )
        allowed_count = int(_MAX_APPEARANCE_MISMATCH_FRACTION * len(self._probes))
        if not len(shape_mismatches) and len(color_mismatches) <= allowed_count:
            return True
        # Points that rejected one transform, such as an antenna's, will reject most others.
        if probes is self._probes:
            counterexamples = (
                shape_mismatches[:_SCREENING_PROBE_COUNT]
                if len(shape_mismatches)
                else color_mismatches[: 3 * allowed_count + 1]
            )
            self._screening_probes = np.union1d(
                self._probes[:_SCREENING_PROBE_COUNT], counterexamples
            )
        return False


def _iter_pair_rotations(centered_points: Array, tolerance: float) -> Iterator[Array]:
    """Yield rotations (N, 3, 3) that map two outlying points to pairs of congruent geometry."""
    radii = np.linalg.norm(centered_points, axis=1)
    first = centered_points[radii.argmax()]
    second = centered_points[np.linalg.norm(np.cross(centered_points, first), axis=1).argmax()]
    first_matches, second_matches = (
        centered_points[np.abs(radii - np.linalg.norm(anchor)) < tolerance]
        for anchor in (first, second)
    )
    for first_match in first_matches[:300]:
        separation_errors = np.linalg.norm(second_matches - first_match, axis=1) - np.linalg.norm(
            second - first
        )
        partners = second_matches[np.abs(separation_errors) < tolerance][:100]
        anchor_basis = _build_orthonormal_bases(first, second[None])
        yield _build_orthonormal_bases(first_match, partners).swapaxes(1, 2) @ anchor_basis


def _build_orthonormal_bases(first: Array, second_vectors: Array) -> Array:
    normals = normalize_vectors(np.cross(first, second_vectors) + 1e-12)
    first_axes = np.broadcast_to(normalize_vectors(first), normals.shape)
    return np.stack([first_axes, normals, np.cross(first_axes, normals)], axis=1)


def _is_near_any_rotation(rotations: Array, others: Array, angle: float) -> Array:
    traces = rotations.reshape(-1, 9) @ others.reshape(-1, 9).T
    return traces.max(axis=1) > 1 + 2 * np.cos(angle)


def _is_axis_reversed(transforms: Array, symmetry_axis: SymmetryAxis) -> Array:
    return transforms[:, :3, :3] @ symmetry_axis.axis @ symmetry_axis.axis < -np.cos(
        _PROPOSAL_TOLERANCE_RAD
    )


def _compute_group_closure(group: Array, generator: Array) -> Array:
    """Return the group (N, 4, 4) generated by `group` and `generator`, starting with `group`.

    If it does not close, the result has more than `_MAX_GROUP_SIZE` elements.
    """
    generators = [*group[1:], generator]
    members = list(group)
    for member in members:  # breadth-first: the list grows during iteration
        for product in member @ np.array(generators):
            if not _is_near_any_rotation(
                product[:3, :3], np.array(members)[:, :3, :3], _ROTATION_TOLERANCE_RAD
            )[0]:
                members.append(product)
        if len(members) > _MAX_GROUP_SIZE:
            break
    return np.array(members)


def _convert_to_body_frame(transforms: Array, axes: list[SymmetryAxis], mesh: Mesh) -> Symmetry:
    to_body = Pose(mesh.diameter * np.eye(3), mesh.center)
    transforms = to_body.matrix @ transforms @ np.linalg.inv(to_body.matrix)
    return Symmetry(
        discrete=tuple(map(_round_to_tuple, transforms)),
        continuous=tuple(
            SymmetryAxis(
                axis=_round_to_tuple(np.array(symmetry_axis.axis)),
                offset=_round_to_tuple(to_body.apply(np.array(symmetry_axis.offset))),
            )
            for symmetry_axis in axes
        ),
    )


def _round_to_tuple(values: Array) -> Any:
    return tuple((values.ravel().round(9) + 0.0).tolist())

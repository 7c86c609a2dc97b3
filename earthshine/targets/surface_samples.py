"""A mesh's surface as a point cloud, which does not depend on the tessellation."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np
from scipy.optimize import linear_sum_assignment
from scipy.spatial import KDTree

from earthshine.common.color import convert_linear_to_srgb
from earthshine.geometry.array_ops import (
    Array,
    compute_look_at_rotation,
    sample_fibonacci_sphere,
)
from earthshine.geometry.pose import Pose
from earthshine.targets.mesh import Mesh
from earthshine.targets.target import Part

_SAMPLE_COUNT = 300_000
_MAX_GAP_SPACINGS = 2.5  # the largest gap between random samples, in mean spacings
_VISIBILITY_VIEW_COUNT = 40
_MIN_CELL = 1 / 4096  # of the diameter: bounds a depth buffer's memory for thin meshes
_NEIGHBOR_COUNT = 8
_COLOR_TOLERANCE = 0.1  # in sRGB


@dataclass(frozen=True, eq=False)
class SurfaceSamples:
    points: Array
    """(N, 3), in diameters from the mesh's center."""
    normals: Array
    colors: Array
    """(N, 3), sRGB in [0, 1]."""
    parts: Array
    part_equivalence: Array
    """(part, part): whether two parts have equal settings."""
    spacing: float
    """The mean distance between neighboring points, in diameters."""

    @classmethod
    def from_mesh(cls, mesh: Mesh, parts: Sequence[Part]) -> SurfaceSamples:
        rng = np.random.default_rng(0)
        areas = mesh.face_areas
        faces = np.searchsorted(
            areas.cumsum(), (np.arange(_SAMPLE_COUNT) + 0.5) / _SAMPLE_COUNT * areas.sum()
        )
        barycentric_weights = rng.dirichlet(np.ones(3), _SAMPLE_COUNT)
        part_indices = mesh.face_parts[faces]
        colors = np.empty((_SAMPLE_COUNT, 3))
        for index, appearance in enumerate(mesh.appearances):
            is_in_part = part_indices == index
            first_face = np.searchsorted(mesh.face_parts, index)
            colors[is_in_part] = appearance.compute_colors(
                partial(
                    _interpolate_barycentric,
                    faces[is_in_part] - first_face,
                    barycentric_weights[is_in_part],
                )
            )
        points = np.einsum("nc,nck->nk", barycentric_weights, mesh.vertices[mesh.faces[faces]])
        return cls(
            (points - mesh.center) / mesh.diameter,
            mesh.face_normals[faces],
            convert_linear_to_srgb(colors.clip(0, 1)),
            part_indices,
            np.array([[part == other for other in parts] for part in parts]),
            np.sqrt(areas.sum() / _SAMPLE_COUNT) / mesh.diameter,
        )

    @cached_property
    def tree(self) -> KDTree:
        return KDTree(self.points, balanced_tree=False)

    def find_exterior_indices(self) -> Array:
        """Return the indices of the points visible from outside, omitting internal geometry."""
        is_visible = np.zeros(_SAMPLE_COUNT, bool)
        cell_size = max(4 * self.spacing, _MIN_CELL)
        for direction in sample_fibonacci_sphere(_VISIBILITY_VIEW_COUNT):
            x, y, depth = (
                compute_look_at_rotation(direction, np.array([0, 0, 1])) @ self.points.T / cell_size
            )
            columns, rows = (
                (coordinates - coordinates.min()).astype(int) for coordinates in (x, y)
            )
            cells = rows * (columns.max() + 1) + columns
            depth_buffer = np.full(cells.max() + 1, np.inf)
            np.minimum.at(depth_buffer, cells, depth)
            is_visible |= depth < depth_buffer[cells] + 0.5
        return np.flatnonzero(is_visible)

    def downsample_by_voxel(self, indices: Array, voxel_size: float) -> Array:
        """Return one of `indices` for each voxel, shuffled.

        This weights a thin boom as much as a large wall.
        """
        rng = np.random.default_rng(0)
        indices = rng.permutation(indices)
        voxel_keys = np.floor(self.points[indices] / voxel_size).astype(int) @ [1, 2**20, 2**40]
        return rng.permutation(indices[np.unique(voxel_keys, return_index=True)[1]])

    def find_mismatches(
        self, indices: Array, transform: Pose, tolerance: float
    ) -> tuple[Array, Array]:
        """Return two subsets of `indices`: those that fail in geometry, and in appearance.

        `transform` moves the former over `tolerance` off the surface, and the latter onto another
        color or part.
        """
        max_gap = _MAX_GAP_SPACINGS * self.spacing
        transformed = transform.apply(self.points[indices])
        distances, neighbors = self.tree.query(
            transformed, _NEIGHBOR_COUNT, distance_upper_bound=tolerance + max_gap
        )
        if (is_far := np.isinf(distances[:, 0])).any():
            return indices[is_far], indices[:0]
        neighbors = np.where(np.isinf(distances), neighbors[:, :1], neighbors)
        offsets = transformed[:, None] - self.points[neighbors]
        normal_offsets = (offsets * self.normals[neighbors]).sum(axis=2)
        tangential_offsets = np.linalg.norm(
            offsets - normal_offsets[..., None] * self.normals[neighbors], axis=2
        )
        surface_distances = np.hypot(normal_offsets, (tangential_offsets - max_gap).clip(min=0))
        is_off_surface = surface_distances.min(axis=1) > tolerance
        color_errors = np.abs(self.colors[neighbors] - self.colors[indices, None]).max(axis=2)
        expected_parts = self._match_parts(indices, neighbors)[self.parts[indices], None]
        is_same_part = self.parts[neighbors] == expected_parts
        is_same_appearance = is_same_part & (color_errors < _COLOR_TOLERANCE)
        return indices[is_off_surface], indices[~is_same_appearance.any(axis=1)]

    def _match_parts(self, indices: Array, neighbors: Array) -> Array:
        """Return the part that each part maps onto, so that six panels may be one part or six."""
        match_counts = np.where(self.part_equivalence, 0, -_SAMPLE_COUNT)
        np.add.at(match_counts, (self.parts[indices, None], self.parts[neighbors]), 1)
        return linear_sum_assignment(match_counts, maximize=True)[1]


def _interpolate_barycentric(
    faces: Array, barycentric_weights: Array, corner_values: Array
) -> Array:
    return np.einsum("nc,nck->nk", barycentric_weights, corner_values[faces])

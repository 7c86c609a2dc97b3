"""Points on the edges that a posed mesh shows: silhouette, depth steps, creases, part boundaries.

A grid of rays finds neighbors that lie on different surfaces, and bisection locates the boundary
between them. This needs no mesh connectivity, so it also finds where two parts intersect, and its
cost barely depends on the triangle count.
"""

from enum import IntEnum
from typing import NamedTuple

import numpy as np

from earthshine.geometry.array_ops import Array, from_homogeneous, to_homogeneous
from earthshine.geometry.pose import Pose
from earthshine.refinement.ray_casting import RayCaster, RayHits

_MIN_DEPTH_STEP = 0.02  # in mesh radii
_MAX_CREASE_COSINE = np.cos(np.radians(35))
_MAX_GRAZING_COSINE = 0.2
_MAX_POINTS_PER_GROUP = 160  # on the silhouette, and inside it


class EdgeKind(IntEnum):
    SILHOUETTE = 0
    DEPTH_STEP = 1
    CREASE = 2
    APPEARANCE = 3
    """A boundary between parts or between colors of a texture."""


class ModelEdges(NamedTuple):
    """N edge points, in the camera's frame."""

    points: Array
    """(N, 3)"""
    tangents: Array
    """(N, 3), of any length and sign."""
    outward_directions: Array
    """(N, 2), in the image: any direction that crosses the edge from its nearer side."""
    kinds: Array
    """(N,) values of `EdgeKind`."""
    lengths: Array
    """(N,), the length of edge that each point represents, in normalized image coordinates."""

    def select_points(self, mask: Array) -> "ModelEdges":
        return ModelEdges(*(field[mask] for field in self))


class RayGrid(NamedTuple):
    coordinates: Array
    """(rows * columns, 2) normalized image coordinates, row by row."""
    shape: tuple[int, int]
    spacing: float
    hits: RayHits


def cast_grid(caster: RayCaster, body_to_camera: Pose, box: Array, spacing: float) -> RayGrid:
    """Return rays that cover `box` (2, 2) and its border, in normalized image coordinates."""
    xs, ys = (np.arange(low - 0.6 * spacing, high + spacing, spacing) for low, high in box.T)
    coordinates = np.column_stack([np.tile(xs, len(ys)), np.repeat(ys, len(xs))])
    hits = caster.cast_rays(body_to_camera, coordinates)
    return RayGrid(coordinates, (len(ys), len(xs)), spacing, hits)


def find_geometric_edges(
    caster: RayCaster, body_to_camera: Pose, grid: RayGrid, bisection_count: int
) -> ModelEdges:
    """Return evenly spaced points on the visible edges, to a fraction of the grid's spacing."""
    pairs, pair_counts = _select_discontinuous_pairs(caster, grid)
    ends = grid.coordinates[pairs]
    first_hits, second_hits = (grid.hits.select_rays(indices) for indices in pairs)
    for _ in range(bisection_count):
        _bisect_pairs(caster, body_to_camera, ends, first_hits, second_hits)
    kinds = _classify_pairs(caster, ends, first_hits, second_hits)
    is_first_nearer = first_hits.depths <= second_hits.depths
    midpoints = ends.mean(axis=0)
    near_faces = np.where(is_first_nearer, first_hits.faces, second_hits.faces)
    tangents, distances = _find_nearest_sides(caster, body_to_camera, near_faces, midpoints)
    is_intersection = distances > grid.spacing / 2**bisection_count
    is_intersection &= kinds == EdgeKind.CREASE
    tangents[is_intersection] = np.cross(first_hits.normals, second_hits.normals)[is_intersection]
    # On a rounded surface, the contour is tangent to the face, and not along one of its sides.
    rays = to_homogeneous(midpoints)
    near_normals = np.where(is_first_nearer[:, None], first_hits.normals, second_hits.normals)
    is_contour = np.einsum("ni,ni->n", near_normals, rays) > -_MAX_GRAZING_COSINE
    is_contour &= kinds <= EdgeKind.DEPTH_STEP
    tangents[is_contour] = np.cross(near_normals, rays)[is_contour]
    depths = np.minimum(first_hits.depths, second_hits.depths)
    edges = ModelEdges(
        rays * depths[:, None],
        tangents,
        (ends[1] - ends[0]) * np.where(is_first_nearer, 1, -1)[:, None],
        kinds,
        pair_counts * grid.spacing * np.pi / 4,  # the mean length between two crossed grid lines
    )
    return edges.select_points(kinds >= 0)


def subsample_evenly(indices: Array, max_count: int = _MAX_POINTS_PER_GROUP) -> Array:
    count = min(len(indices), max_count)
    return indices[np.arange(count) * len(indices) // max(count, 1)]


def _select_discontinuous_pairs(caster: RayCaster, grid: RayGrid) -> tuple[Array, Array]:
    """Return indices (2, N) of neighboring rays, and the pair count (N,) that each represents."""
    faces = grid.hits.faces.reshape(grid.shape)
    indices = np.arange(faces.size).reshape(grid.shape)
    lefts = indices[:, :-1][faces[:, :-1] != faces[:, 1:]]
    tops = indices[:-1].T[faces[:-1].T != faces[1:].T]
    pairs = np.hstack([[lefts, lefts + 1], [tops, tops + grid.shape[1]]])
    kinds = _classify_pairs(caster, grid.coordinates[pairs], *map(grid.hits.select_rays, pairs))
    pairs, kinds = pairs[:, kinds >= 0], kinds[kinds >= 0]
    # A groove or a rivet that is narrower than the grid's spacing gives no gradient maximum.
    wide_pairs = (2 * pairs - pairs[::-1]).clip(0, faces.size - 1)
    wide_kinds = _classify_pairs(
        caster, grid.coordinates[wide_pairs], *map(grid.hits.select_rays, wide_pairs)
    )
    kinds[(kinds > 0) & (wide_kinds < 0)] = -1
    groups = [np.flatnonzero(kinds == EdgeKind.SILHOUETTE), np.flatnonzero(kinds > 0)]
    samples = list(map(subsample_evenly, groups))
    counts = [
        np.full(len(sample), len(group) / max(len(sample), 1))
        for group, sample in zip(groups, samples, strict=True)
    ]
    return pairs[:, np.concatenate(samples)], np.concatenate(counts)


def _classify_pairs(caster: RayCaster, ends: Array, first: RayHits, second: RayHits) -> Array:
    """Return the `EdgeKind` (N,) between rays through `ends` (2, N, 2), or -1 for no edge."""
    is_silhouette = (first.faces < 0) != (second.faces < 0)
    first_rays, second_rays = to_homogeneous(ends)
    with np.errstate(invalid="ignore"):
        offsets = second_rays * second.depths[:, None] - first_rays * first.depths[:, None]
        # Distances from each other's planes, since depth also changes fast on a grazing surface.
        steps = np.maximum(
            *(np.abs(np.einsum("ni,ni->n", offsets, hits.normals)) for hits in (first, second))
        )
    face_parts = caster.mesh.face_parts
    conditions = [
        is_silhouette,
        steps > _MIN_DEPTH_STEP * caster.mesh.radius,
        np.einsum("ni,ni->n", first.normals, second.normals) < _MAX_CREASE_COSINE,
        face_parts[first.faces] != face_parts[second.faces],
    ]
    return np.select(conditions, list(map(int, EdgeKind)), -1)


def _bisect_pairs(
    caster: RayCaster, body_to_camera: Pose, ends: Array, first: RayHits, second: RayHits
) -> None:
    """Move the end of each pair that the midpoint resembles to that midpoint, in place."""
    midpoints = (ends[0] + ends[1]) / 2
    middle = caster.cast_rays(body_to_camera, midpoints)
    is_like_first = _compute_dissimilarity(caster, first, middle) < _compute_dissimilarity(
        caster, second, middle
    )
    for end, hits, mask in ((ends[0], first, is_like_first), (ends[1], second, ~is_like_first)):
        for field, middle_field in zip((end, *hits), (midpoints, *middle), strict=True):
            np.copyto(field.T, middle_field.T, where=mask)


def _compute_dissimilarity(caster: RayCaster, first: RayHits, second: RayHits) -> Array:
    """Return (N,) values that are about 1 for the weakest edge of each kind."""
    with np.errstate(invalid="ignore"):
        steps = np.abs(first.depths - second.depths) / (_MIN_DEPTH_STEP * caster.mesh.radius)
    bends = (1 - np.einsum("ni,ni->n", first.normals, second.normals)) / (1 - _MAX_CREASE_COSINE)
    face_parts = caster.mesh.face_parts
    sums = steps + bends + (face_parts[first.faces] != face_parts[second.faces])
    return np.where(first.faces == second.faces, 0, sums)


def _find_nearest_sides(
    caster: RayCaster, body_to_camera: Pose, faces: Array, coordinates: Array
) -> tuple[Array, Array]:
    """Return each face's side (N, 3) that projects nearest to `coordinates`, and its distance."""
    corners = body_to_camera.apply(caster.mesh.vertices[caster.mesh.faces[faces].ravel()])
    corners = corners.reshape(-1, 3, 3)
    with np.errstate(invalid="ignore", divide="ignore"):
        starts = from_homogeneous(corners) - coordinates[:, None]
        (x, y), (dx, dy) = starts.T, (starts[:, [1, 2, 0]] - starts).T
        distances = np.nan_to_num(np.abs(x * dy - y * dx) / np.hypot(dx, dy), nan=np.inf)
    rows, nearest = np.arange(len(faces)), distances.argmin(axis=0)
    return corners[rows, (nearest + 1) % 3] - corners[rows, nearest], distances[nearest, rows]

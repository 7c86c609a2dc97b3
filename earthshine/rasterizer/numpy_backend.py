"""A z-buffer rasterizer in NumPy, for masks and previews that need no Blender."""

from collections.abc import Iterator

import numpy as np

from earthshine.geometry.array_ops import Array, from_homogeneous
from earthshine.geometry.pose import Pose
from earthshine.targets.mesh import Mesh

_ITEM_BATCH_SIZE = 1_000_000  # bounds the memory


def rasterize_face_ids(
    mesh: Mesh, body_to_camera: Pose, projection: Array, width: int, height: int
) -> Array:
    """Return the index (height, width) of the nearest face at each pixel, or -1.

    `projection` (3, 3) maps points in the camera's frame to homogeneous pixel coordinates.
    """
    points = body_to_camera.apply(mesh.vertices) @ projection.T
    near_depth = 1e-5 * mesh.radius
    faces = np.arange(len(mesh.faces))
    if points[:, 2].min() > near_depth:
        faces = cull_subpixel_faces(from_homogeneous(points), mesh.faces, width, height)
    corners, source_indices = _clip_to_near_plane(
        points.take(mesh.faces.take(faces, axis=0), axis=0), near_depth
    )
    # Inverse depth is what varies linearly across a triangle's image.
    projected = np.concatenate([from_homogeneous(corners), -1 / corners[..., 2:]], axis=-1)
    return np.append(faces[source_indices], -1)[rasterize_triangles(projected, width, height)]


def cull_subpixel_faces(pixels: Array, faces: Array, width: int, height: int) -> Array:
    """Return the indices of the faces whose bounding boxes contain a pixel center.

    `pixels` (V, 2) are the projected vertices. Most faces of a dense mesh fall between centers.
    """
    spans = []
    for coordinates, limit in zip(pixels.T, (width, height), strict=True):
        a, b, c = np.ceil(coordinates).clip(0, limit).astype(np.int32).take(faces).T
        spans.append((a != b) | (b != c))
    return np.flatnonzero(spans[0] & spans[1])


def _clip_to_near_plane(corners: Array, near_depth: float) -> tuple[Array, Array]:
    """Return triangles (F, 3, 3) clipped at `near_depth`, and the source index of each."""
    is_in_front = corners[..., 2] > near_depth
    is_unclipped = is_in_front.all(axis=1)
    is_clipped = is_in_front.any(axis=1) & ~is_unclipped
    has_one_in_front = is_in_front[is_clipped].sum(axis=1) == 1
    # The apex is the corner that is alone on its side of the plane.
    order = np.argsort(is_in_front[is_clipped] != has_one_in_front[:, None], axis=1)[..., None]
    apex, b, c = np.moveaxis(np.take_along_axis(corners[is_clipped], order, axis=1), 1, 0)
    to_b, to_c = (
        apex + (end - apex) * (near_depth - apex[:, 2:]) / (end - apex)[:, 2:] for end in (b, c)
    )
    pieces = [
        (np.stack([apex, to_b, to_c], axis=1), has_one_in_front),
        (np.stack([to_b, b, c], axis=1), ~has_one_in_front),
        (np.stack([to_b, c, to_c], axis=1), ~has_one_in_front),
    ]
    clipped_indices = np.flatnonzero(is_clipped)
    return (
        np.concatenate([corners[is_unclipped], *(piece[mask] for piece, mask in pieces)]),
        np.concatenate(
            [np.flatnonzero(is_unclipped), *(clipped_indices[mask] for _, mask in pieces)]
        ),
    )


def rasterize_triangles(corners: Array, width: int, height: int) -> Array:
    """Return the index (height, width) of the nearest triangle at each pixel, or -1.

    `corners` (F, 3, 3) are (column, row, depth).
    """
    corners = np.take_along_axis(corners, corners[..., 1:2].argsort(axis=1), axis=1)
    corners = np.moveaxis(corners, 0, -1).copy()  # NumPy is slow along a short last axis
    depth_buffer = np.full(width * height, np.inf)
    face_ids = np.full(width * height, -1)
    for face, row in _enumerate_integer_ranges(corners[0, 1], corners[2, 1], height):
        left, right = _compute_scanline_endpoints(corners.take(face, axis=-1), row)
        slope = (right[1] - left[1]) / np.maximum(right[0] - left[0], 1e-12)
        for span, column in _enumerate_integer_ranges(left[0], right[0], width):
            depth = left[1][span] + slope[span] * (column - left[0][span])
            pixel = row[span] * width + column
            np.minimum.at(depth_buffer, pixel, depth)
            is_nearest = depth == depth_buffer[pixel]
            face_ids[pixel[is_nearest]] = face[span[is_nearest]]
    return face_ids.reshape(height, width)


def _enumerate_integer_ranges(low: Array, high: Array, limit: int) -> Iterator[tuple[Array, Array]]:
    """Yield batches of (range index, integer) for the integers in [low, high) and [0, limit)."""
    first, stop = (np.ceil(end).clip(0, limit).astype(int) for end in (low, high))
    counts = stop - first
    batch_starts = np.flatnonzero(np.diff(counts.cumsum() // _ITEM_BATCH_SIZE)) + 1
    for batch in np.split(np.arange(len(counts)), batch_starts):
        starts = first[batch] - (counts[batch].cumsum() - counts[batch])
        integers = np.repeat(starts, counts[batch]) + np.arange(counts[batch].sum())
        yield np.repeat(batch, counts[batch]), integers


def _compute_scanline_endpoints(corners: Array, row: Array) -> tuple[Array, Array]:
    """Return the (column, depth), each (2, rows), where each row enters and leaves its triangle.

    `corners` are (3, 3, rows), sorted from the top.
    """

    def intersect_edge(upper: Array, lower: Array) -> Array:
        return upper[::2] + (lower[::2] - upper[::2]) * ((row - upper[1]) / (lower[1] - upper[1]))

    top, middle, bottom = corners
    is_upper_half = row < middle[1]
    on_long_edge = intersect_edge(top, bottom)
    on_short_edge = intersect_edge(
        np.where(is_upper_half, top, middle), np.where(is_upper_half, middle, bottom)
    )
    is_long_left = on_long_edge[0] < on_short_edge[0]
    return np.where(is_long_left, on_long_edge, on_short_edge), np.where(
        is_long_left, on_short_edge, on_long_edge
    )

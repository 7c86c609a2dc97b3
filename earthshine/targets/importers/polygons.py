"""Triangulation of polygons."""

import mapbox_earcut
import numpy as np

from earthshine.geometry.array_ops import Array


def triangulate_polygons(corners: Array, corner_counts: Array) -> tuple[Array, Array]:
    """Return the triangles (F, 3) as indices into `corners`, and each one's polygon index (F).

    Args:
        corners: (C, 3), the positions of each polygon's corners, polygon after polygon.
        corner_counts: (P), each polygon's number of corners. Fewer than three give no triangle.
    """
    starts, triangle_counts = corner_counts.cumsum() - corner_counts, (corner_counts - 2).clip(0)
    polygons = np.repeat(np.arange(len(starts)), triangle_counts)
    ranks = np.arange(len(polygons)) - (triangle_counts.cumsum() - triangle_counts)[polygons]
    fans = starts[polygons, None] + np.stack([0 * ranks, ranks + 1, ranks + 2], axis=1)
    if corner_counts.max(initial=0) <= 3:
        return fans, polygons
    # A fan covers its polygon exactly if none of its triangles is turned over.
    first, second, third = corners[fans.T].astype(float)
    area_vectors, normals = np.cross(second - first, third - first), np.zeros((len(starts), 3))
    np.add.at(normals, polygons, area_vectors)
    alignment = (area_vectors * normals[polygons]).sum(axis=1)
    concave = np.unique(polygons[alignment < -1e-6 * (normals**2).sum(axis=1)[polygons]])
    is_kept = ~np.isin(polygons, concave)
    triangles, owners = [fans[is_kept]], [polygons[is_kept]]
    for index in concave:
        outline = corners[starts[index] : starts[index] + corner_counts[index]]
        triangles.append(starts[index] + _clip_ears(outline, normals[index]))
        owners.append(np.full(len(triangles[-1]), index))
    return np.vstack(triangles), np.concatenate(owners)


def _clip_ears(outline: Array, normal: Array) -> Array:
    """Return triangles (F, 3) that index `outline` (C, 3) and face along `normal`."""
    projected = np.delete(outline, np.abs(normal).argmax(), axis=1).astype(float, order="C")
    ring_ends = np.array([len(outline)], np.uint32)
    triangles = mapbox_earcut.triangulate_float64(projected, ring_ends).reshape(-1, 3).astype(int)
    first, second, third = outline[triangles.T]
    is_reversed = (np.cross(second - first, third - first) @ normal).sum() < 0
    return triangles[:, ::-1] if is_reversed else triangles

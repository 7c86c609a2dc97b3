"""The visible fraction of a target's silhouette."""

import numpy as np

from earthshine.geometry.array_ops import Array, compute_bounds
from earthshine.geometry.camera import Camera
from earthshine.geometry.pose import Pose
from earthshine.rasterizer.numpy_backend import rasterize_face_ids
from earthshine.targets.mesh import Mesh

_MAX_GRID_SIDE = 160


def compute_visible_fraction(
    mesh: Mesh,
    body_to_camera: Pose,
    camera: Camera,
    region_mask: tuple[Camera, Array] | None = None,
) -> float:
    """Return the fraction of the silhouette that is in `camera`'s image and in the mask, if any.

    `region_mask` is a render region's camera and its visibility mask. As in BOP, the silhouette
    extends at most one image width and height beyond the edges, since it is unbounded for a mesh
    that surrounds the camera.
    """
    region_camera, mask = region_mask or (camera.to_pinhole(), None)
    size = np.array([camera.width, camera.height])
    canvas = region_camera.project(
        camera.to_pinhole().unproject_pixels(camera.image_bounds + [-size, size])
    )
    if mesh.is_in_front(body_to_camera):
        canvas = compute_bounds(
            region_camera.project(body_to_camera.apply(mesh.hull_vertices))
        ).clip(*canvas)
    pixels = _sample_silhouette_pixels(mesh, body_to_camera, region_camera, canvas)
    if not len(pixels):  # thinner than the grid
        return float(mask is None or mask.any())
    inside = pixels[camera.contains(camera.project(region_camera.unproject_pixels(pixels)))]
    if mask is None:
        return len(inside) / len(pixels)
    columns, rows = inside[region_camera.contains(inside)].T
    return float(mask[rows, columns].sum() / len(pixels))


def _sample_silhouette_pixels(
    mesh: Mesh, body_to_camera: Pose, pinhole: Camera, box: Array
) -> Array:
    """Return the pixels (N, 2) of a coarse grid over `box` that the mesh covers.

    `box` and the pixels may lie outside the image.
    """
    corner = np.floor(box[0]).astype(int)
    extent = box[1] - box[0] + 2
    step = int(np.ceil(extent.max() / _MAX_GRID_SIDE))
    to_grid = np.array([[1, 0, -corner[0]], [0, 1, -corner[1]], [0, 0, step]]) / step
    width, height = np.ceil(extent / step).astype(int)
    covered = rasterize_face_ids(mesh, body_to_camera, to_grid @ pinhole.matrix, width, height) >= 0
    return corner + step * np.argwhere(covered)[:, ::-1]

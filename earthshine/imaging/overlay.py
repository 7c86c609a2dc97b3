"""A crop of an image, with the target's edges drawn at given poses."""

from collections.abc import Sequence

import numpy as np

from earthshine.geometry.array_ops import Array
from earthshine.geometry.camera import Camera
from earthshine.geometry.crop_camera import CropCameras
from earthshine.geometry.pose import Pose
from earthshine.geometry.symmetry import Vector
from earthshine.imaging.resample import extract_crops, resize_image
from earthshine.rasterizer.numpy_backend import rasterize_face_ids
from earthshine.targets.mesh import Mesh

OVERLAY_SIDE_PX = 384
_CREASE_COSINE = np.cos(np.radians(40))


def draw_pose_overlay(
    image: Array, camera: Camera, box: Array, mesh: Mesh, poses: Sequence[tuple[Pose, Vector]]
) -> Array:
    """Return a square RGB crop around `box`, with the mesh's edges at each (pose, colour)."""
    corner_rays = camera.unproject_box_corners(box)
    crop, supersampled_crop = (
        CropCameras.from_bounding_points(corner_rays, size, np.array([1.25]), np.zeros(1))
        for size in (OVERLAY_SIDE_PX, 2 * OVERLAY_SIDE_PX)
    )
    overlay = normalize_contrast(
        extract_crops(image, camera, crop, channels=3)[0].transpose(1, 2, 0)
    )
    for pose, color in poses:
        edge_coverage = resize_image(
            _rasterize_edges(mesh, pose, supersampled_crop).astype(np.float32),
            OVERLAY_SIDE_PX,
            OVERLAY_SIDE_PX,
        )
        overlay += (1.5 * edge_coverage).clip(max=0.9) * (color - overlay)
    return overlay


def normalize_contrast(pixels: Array) -> Array:
    """Return `pixels` stretched to 0 to 1 and gamma-corrected, since many targets are dark."""
    valid_values = pixels[pixels >= 0]
    black, white = np.quantile(valid_values, [0.02, 0.999]) if valid_values.size else (0, 1)
    return ((pixels - black) / max(white - black, 0.02)).clip(0, 1) ** 0.6


def _rasterize_edges(mesh: Mesh, body_to_camera: Pose, crop: CropCameras) -> Array:
    """Return a boolean mask (size, size) of the silhouette and the visible creases."""
    face_ids = rasterize_face_ids(mesh, body_to_camera, crop.homography[0], crop.size, crop.size)
    normals = mesh.face_normals[face_ids] * (face_ids >= 0)[..., None]
    edges = np.zeros(face_ids.shape, bool)
    for current, neighbor in ((np.s_[1:, :], np.s_[:-1, :]), (np.s_[:, 1:], np.s_[:, :-1])):
        is_crease = (
            np.abs(np.einsum("ijk,ijk->ij", normals[current], normals[neighbor])) < _CREASE_COSINE
        )
        edges[current] |= is_crease & (face_ids[current] != face_ids[neighbor])
    return edges

"""Points on the color boundaries of a posed mesh's textures and vertex colors."""

from functools import partial

import cv2
import numpy as np

from earthshine.geometry.array_ops import Array, to_homogeneous
from earthshine.geometry.pose import Pose
from earthshine.refinement.model_edges import EdgeKind, ModelEdges, RayGrid, subsample_evenly
from earthshine.refinement.ray_casting import RayCaster, RayHits
from earthshine.targets.target import Target

_MIN_CONTRAST = 0.15  # of the square root of the albedo
_MAX_POINT_COUNT = 96
_SOBEL_GAIN = 4 * 255  # its response to a unit step in an 8-bit image
_PROFILE_OFFSETS = np.linspace(-1.5, 1.5, 10)  # in grid spacings
_MIN_MONOTONICITY = 0.7  # a profile's net change over its total variation
_MAX_DEPTH_SLOPE = 2.0


def list_textured_parts(target: Target) -> list[int]:
    """Return the indices of the parts that show the colors of the model file."""
    pairs = enumerate(zip(target.mesh.appearances, target.parts, strict=True))
    return [index for index, (look, part) in pairs if look.is_textured and part.color is None]


def find_texture_edges(
    target: Target, caster: RayCaster, body_to_camera: Pose, grid: RayGrid
) -> ModelEdges | None:
    """Return Canny edges of the albedo, located by finer rays along their normals, if any."""
    pixels, directions = _detect_grid_edges(_compute_albedos(target, grid.hits), grid)
    if not len(pixels):
        return None
    kept = subsample_evenly(np.arange(len(pixels)), _MAX_POINT_COUNT)
    centers, directions = grid.coordinates[pixels[kept]], directions[kept] * grid.spacing
    coordinates = centers + _PROFILE_OFFSETS[:, None, None] * directions
    hits = caster.cast_rays(body_to_camera, coordinates.reshape(-1, 2))
    albedos = _compute_albedos(target, hits).reshape(len(_PROFILE_OFFSETS), -1, 3)
    changes = np.linalg.norm(np.diff(albedos, axis=0), axis=-1) + 1e-9
    contrasts = np.linalg.norm(albedos[-1] - albedos[0], axis=-1)
    midpoints = (_PROFILE_OFFSETS[1:] + _PROFILE_OFFSETS[:-1]) / 2
    centers = (
        centers + np.average(midpoints[:, None] + 0 * changes, 0, changes)[:, None] * directions
    )
    depths = hits.depths.reshape(len(_PROFILE_OFFSETS), -1)
    with np.errstate(invalid="ignore"):
        slopes = np.ptp(depths, axis=0) / depths.min(axis=0) / np.ptp(_PROFILE_OFFSETS)
    is_step = (contrasts > _MIN_CONTRAST) & (contrasts > _MIN_MONOTONICITY * changes.sum(axis=0))
    return ModelEdges(
        to_homogeneous(centers) * np.nan_to_num(depths.mean(axis=0), posinf=0)[:, None],
        np.column_stack([-directions[:, 1], directions[:, 0], np.zeros(len(kept))]),
        directions,
        np.full(len(kept), EdgeKind.APPEARANCE),
        np.full(len(kept), grid.spacing * len(pixels) / len(kept)),
    ).select_points(is_step & (slopes < _MAX_DEPTH_SLOPE * grid.spacing))


def _detect_grid_edges(albedos: Array, grid: RayGrid) -> tuple[Array, Array]:
    """Return the ray indices (N,) of edges inside the silhouette, and their unit normals (N, 2)."""
    levels = (albedos.reshape(*grid.shape, 3).clip(0, 1) * 255).astype(np.uint8)
    threshold = _MIN_CONTRAST * _SOBEL_GAIN / 2
    is_edge = cv2.Canny(levels, threshold, threshold, L2gradient=True)
    is_interior = cv2.erode((grid.hits.faces >= 0).reshape(grid.shape).view(np.uint8), None)
    pixels = np.flatnonzero(is_edge & is_interior)
    dx, dy = (cv2.Sobel(levels, cv2.CV_32F, *order) for order in ((1, 0), (0, 1)))
    tensor = np.dstack([(dx * dy).sum(axis=2) * 2, (dx * dx - dy * dy).sum(axis=2)])
    angles = np.arctan2(*cv2.blur(tensor, (3, 3)).reshape(-1, 2)[pixels].T) / 2
    return pixels, np.column_stack([np.cos(angles), np.sin(angles)])


def _compute_albedos(target: Target, hits: RayHits) -> Array:
    """Return the square root of the albedo (N, 3) on textured parts, and 0 elsewhere."""
    mesh = target.mesh
    albedos = np.zeros((len(hits.faces), 3), np.float32)
    parts = np.where(hits.faces >= 0, mesh.face_parts[hits.faces], -1)
    corner_weights = np.column_stack([1 - hits.barycentrics.sum(axis=1), hits.barycentrics])
    for part in set(list_textured_parts(target)).intersection(parts.tolist()):
        rays = np.flatnonzero(parts == part)
        faces = hits.faces[rays] - np.searchsorted(mesh.face_parts, parts.dtype.type(part))
        interpolate = partial(_interpolate_corners, faces, corner_weights[rays])
        albedos[rays] = mesh.appearances[part].compute_colors(interpolate)
    return np.sqrt(albedos.clip(min=0))


def _interpolate_corners(faces: Array, corner_weights: Array, corner_values: Array) -> Array:
    return np.einsum("nc,nck->nk", corner_weights, corner_values[faces])

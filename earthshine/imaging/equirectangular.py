"""Equirectangular images: +z is at the top, and +x at the centre."""

from functools import cache, lru_cache
from pathlib import Path

import numpy as np
import OpenEXR

from earthshine.common.errors import wrap_parse_errors
from earthshine.geometry.array_ops import Array, to_float32
from earthshine.imaging.image_io import read_image, to_linear
from earthshine.imaging.resample import resize_image
from earthshine.imaging.textures import sample_texture

MEAN_RADIANCE = 0.3
"""The mean radiance of every room, panorama and background image: about the sunlit Earth's."""

_MAX_WIDTH = 4096
# Too few samples would hit a small, bright source. The directional lights provide hard light.
_MAX_RADIANCE = 30 * MEAN_RADIANCE


def compute_equirectangular_coordinates(directions: Array) -> tuple[Array, Array]:
    """Return u (rightward) and v (downward), from 0 to 1, for unit `directions` (..., 3)."""
    x, y, z = np.moveaxis(directions, -1, 0)
    return 0.5 - np.arctan2(y, x) / (2 * np.pi), np.arccos(z.clip(-1, 1)) / np.pi


def sample_panorama(panorama: Array, directions: Array) -> Array:
    u, v = compute_equirectangular_coordinates(directions)
    half_row = 0.5 / len(panorama)
    return sample_texture(panorama, u, v.clip(half_row, 1 - half_row))


@cache
def compute_equirectangular_directions(row_count: int) -> Array:
    """Return the unit direction (row_count, 2 * row_count, 3) of each pixel."""
    longitude = np.pi * (1 - (np.arange(2 * row_count) + 0.5) / row_count)
    polar = np.pi * (np.arange(row_count)[:, None] + 0.5) / row_count
    components = np.sin(polar) * np.cos(longitude), np.sin(polar) * np.sin(longitude), np.cos(polar)
    return np.stack(np.broadcast_arrays(*components), axis=-1).astype(np.float32)


@lru_cache(maxsize=4)
def read_panorama(path: Path) -> Array:
    """Return linear RGB (H, W, 3), normalized to `MEAN_RADIANCE` and with highlights clipped."""
    image = _read_exr(path) if path.suffix.lower() == ".exr" else to_linear(read_image(path))
    image = np.nan_to_num(image, posinf=0).clip(min=0)
    if image.shape[1] > _MAX_WIDTH:
        image = resize_image(image, _MAX_WIDTH, _MAX_WIDTH // 2)
    for _ in range(3):  # clipping lowers the mean, so normalize again
        image = normalize_radiance(image).clip(max=_MAX_RADIANCE)
    return image


def normalize_radiance(image: Array) -> Array:
    return image * (MEAN_RADIANCE / max(float(image.mean()), 1e-9))


def _read_exr(path: Path) -> Array:
    with wrap_parse_errors(path, "an RGB OpenEXR panorama"), OpenEXR.File(str(path)) as exr:
        channels = exr.channels()
        return to_float32((channels.get("RGBA") or channels["RGB"]).pixels[..., :3])

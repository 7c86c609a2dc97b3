"""Procedural textures, and texture lookup."""

from functools import cache
from pathlib import Path

import cv2
import numpy as np

from earthshine.common.color import convert_srgb_to_linear
from earthshine.geometry.array_ops import Array, to_float32
from earthshine.imaging.image_io import read_image, to_float_image
from earthshine.imaging.resample import resize_image

TEXTURE_SIDE_PX = 512
_CLUTTER_TEXTURE_COUNT = 32


def sample_texture(texture: Array, x: Array, y: Array, border: int = cv2.BORDER_WRAP) -> Array:
    """Return bilinear samples (H, W, C) at `x` and `y` (H, W). The texture spans 0 to 1."""
    height, width = texture.shape[:2]
    columns, rows = to_float32(x * width - 0.5), to_float32(y * height - 0.5)
    return np.atleast_3d(cv2.remap(texture, columns, rows, cv2.INTER_LINEAR, borderMode=border))


def generate_fractal_noise(rng: np.random.Generator, size: int, slope: float) -> Array:
    """Return tiling, unit-variance noise (size, size) with amplitude `frequency ** -slope`."""
    frequency = np.hypot(*np.meshgrid(np.fft.rfftfreq(size), np.fft.fftfreq(size))) * size
    phases = rng.standard_normal((*frequency.shape, 2), np.float32).view(np.complex64)[..., 0]
    noise = np.fft.irfft2(phases / np.maximum(frequency, 1.5) ** slope, (size, size))
    return ((noise - noise.mean()) / noise.std()).astype(np.float32)


def get_clutter_texture(seed: int) -> Array:
    """Return an 8-bit RGB dead-leaves texture, whose edge statistics resemble real images'."""
    return _generate_clutter_texture(seed % _CLUTTER_TEXTURE_COUNT)


@cache
def generate_voronoi_texture() -> Array:
    """Return an RGB texture of randomly coloured cells, with a mean of 1."""
    rng = np.random.default_rng(0)
    non_site_mask = np.ones((TEXTURE_SIDE_PX, TEXTURE_SIDE_PX), np.uint8)
    non_site_mask[tuple(rng.integers(TEXTURE_SIDE_PX, size=(2, 150)))] = 0
    _, cells = cv2.distanceTransformWithLabels(non_site_mask, cv2.DIST_L2, 5)
    return rng.uniform(0, 2, (cells.max() + 1, 3)).astype(np.float32)[cells]


def evaluate_magic_texture(points: Array) -> Array:
    """Return RGB (..., 3) of domain-warped waves at `points` (..., 3), with a mean of about 1."""
    waves = points
    for _ in range(2):
        waves = points + 1.5 * np.sin(waves[..., [1, 2, 0]] + waves[..., [2, 0, 1]])
    return 1 + np.sin(2 * waves)


def generate_ground_texture(seed: int, image_path: Path | None) -> Array:
    """Return linear albedo (side, side, RGB) from `image_path`, or else a procedural texture."""
    if image_path:
        image = resize_image(read_image(image_path), TEXTURE_SIDE_PX, TEXTURE_SIDE_PX)
        return convert_srgb_to_linear(to_float_image(image, 3))
    rng = np.random.default_rng(seed)
    kind = rng.choice(["clutter", "planks", "stone"])
    if kind == "clutter":
        return convert_srgb_to_linear(to_float_image(get_clutter_texture(seed), 3))
    grain = generate_fractal_noise(rng, TEXTURE_SIDE_PX, rng.uniform(0.6, 1.4))
    if kind == "planks":
        planks = np.repeat(rng.normal(size=8), TEXTURE_SIDE_PX // 8)[:, None]
        grain = (
            np.sin(40 * np.linspace(0, 2 * np.pi, TEXTURE_SIDE_PX)[:, None] + 6 * planks) / 3
            + planks
        )
        grain = grain + 3 * cv2.blur(generate_fractal_noise(rng, TEXTURE_SIDE_PX, 0.5), (60, 1))
    color = np.exp(rng.uniform(-3, -0.5) + rng.normal(0, 0.3, 3) + (0.2, 0, -0.2))
    return to_float32(color * np.exp(rng.uniform(0.05, 0.4) * grain[..., None])).clip(0, 0.9)


@cache
def _generate_clutter_texture(seed: int) -> Array:
    rng = np.random.default_rng(seed)
    texture = np.full((TEXTURE_SIDE_PX, TEXTURE_SIDE_PX, 3), rng.integers(256), np.uint8)
    radii = TEXTURE_SIDE_PX * 0.012 / rng.uniform(0.03, 1, rng.integers(60, 500))
    for radius in np.sort(radii)[::-1]:
        center = rng.uniform(0, TEXTURE_SIDE_PX, 2)
        tint = np.exp(rng.normal(0, 0.25, 3))
        color = (255 * rng.random() ** 1.5 * tint).clip(0, 255).tolist()
        extent = radius * np.exp(rng.normal(0, 0.7, 2))
        box = (center.tolist(), extent.tolist(), rng.uniform(0, 180))
        if rng.random() < 0.4:
            cv2.ellipse(texture, box, color, -1, cv2.LINE_AA)
        else:
            corners = cv2.boxPoints(box) + rng.normal(0, 0.1 * radius, (4, 2))
            cv2.fillPoly(texture, [corners.astype(np.int32)], color, cv2.LINE_AA)
    grain = np.exp(
        rng.uniform(0.05, 0.4) * generate_fractal_noise(rng, TEXTURE_SIDE_PX, rng.uniform(0.7, 1.6))
    )
    return (texture * grain[..., None]).clip(0, 255).astype(np.uint8)

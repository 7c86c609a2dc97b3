"""Conversion between arrays and Blender images."""

from typing import Any

import bpy
import numpy as np

from earthshine.common.color import convert_linear_to_srgb
from earthshine.geometry.array_ops import Array
from earthshine.targets.importers.model import MAX_TEXTURE_SIDE


def create_texture_image(srgb: Array) -> Any:
    image = bpy.data.images.new("texture", srgb.shape[1], srgb.shape[0])
    _write_pixels(image, srgb / np.float32(255))
    return image


def read_texture(image: Any) -> Array:
    """Return sRGB (H, W, 3) in 8 bits. An image past the size limit is first scaled in place."""
    if image.is_float:
        image.alpha_mode = "CHANNEL_PACKED"  # or Blender multiplies the colours by alpha
    if (scale := MAX_TEXTURE_SIDE / max(image.size)) < 1:
        image.scale(*(max(1, round(side * scale)) for side in image.size))
    pixels = np.empty((image.size[1], image.size[0], image.channels), np.float32)
    image.pixels.foreach_get(pixels.ravel())
    rgb = pixels[::-1, :, [0, 1, 2] if image.channels >= 3 else [0, 0, 0]].clip(0, 1)
    # Blender converts float images to linear on loading, and leaves 8-bit ones as they are.
    color_space = image.colorspace_settings
    if image.is_float or color_space.is_data or color_space.name.startswith("Linear"):
        rgb = convert_linear_to_srgb(rgb)
    return np.ascontiguousarray((255 * rgb + 0.5).astype(np.uint8))


class DoubleBufferedTexture:
    """Two alternating images, because Cycles does not reload an image whose pixels changed."""

    def __init__(self, node: Any, height: int, width: int) -> None:
        self._node = node
        self._images = [
            bpy.data.images.new(name, width, height, float_buffer=True) for name in "ab"
        ]

    def set_pixels(self, linear: Array) -> None:
        self._images.reverse()
        _write_pixels(self._images[0], linear)
        self._node.image = self._images[0]


def _write_pixels(image: Any, rgb: Array) -> None:
    rgba = np.ones((*rgb.shape[:2], 4), np.float32)
    rgba[..., :3] = rgb[::-1]  # Blender's rows run upward
    image.pixels.foreach_set(rgba.ravel())

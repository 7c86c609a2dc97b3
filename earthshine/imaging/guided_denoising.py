"""Denoising of one sample per pixel, guided by the noise-free geometry and albedo of that sample.

Each light group is divided by its known shading, smoothed with an edge-avoiding à-trous filter,
and multiplied by the shading again. So textures and surface detail stay sharp.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np

from earthshine.geometry.array_ops import Array, to_float32
from earthshine.randomizers.frame import Light

_STEPS_PX = (1, 2, 4)
_NEIGHBOR_WEIGHT = 0.65  # of an identical neighbor, relative to the pixel itself
# A neighbor's weight falls with exp(-d²), where d is the difference of these scaled features.
_NORMAL_SCALE, _LOG_ALBEDO_SCALE, _INSTANCE_SCALE, _CONTRAST_SCALE = 2.0, 2.3, 4.0, 5.5
_MAX_SQUARED_DISTANCE = 30  # keeps the weights above the denormals, which are slow
_CONTRAST_OFFSET = 0.5  # a light of strength 1 gives an illumination of 1
_ALBEDO_OFFSET = 0.03  # a black surface still has a specular reflection
_INDIRECT_FRACTION = 0.04  # of a light's irradiance, on the surfaces that face away from it
_SIGMA_PER_FILTER_WIDTH = 0.39


@dataclass(frozen=True)
class SurfaceGuides:
    """What the ray through each pixel's centre hits first."""

    albedo: Array
    """(RGB, H, W)"""
    normals: Array
    """Unit shading normals (XYZ, H, W) in the camera frame, or 0 for the background."""
    instances: Array
    """(H, W), as in `RenderPasses`."""


def denoise_with_guides(
    radiance: Array, guides: SurfaceGuides, lights: Sequence[Light | None]
) -> Array:
    """Return `radiance` (group, RGB, H, W) without noise.

    `lights` has each group's directional light, or None. Each was rendered at strength 1.
    """
    albedo = guides.albedo + np.float32(_ALBEDO_OFFSET)
    shading = np.stack([albedo * _compute_cosine_term(guides.normals, light) for light in lights])
    features = np.concatenate(
        [
            _NORMAL_SCALE * guides.normals,
            _LOG_ALBEDO_SCALE * np.log(albedo.mean(axis=0, keepdims=True)),
            _INSTANCE_SCALE * to_float32(guides.instances[None]),
        ]
    )
    illumination = radiance / shading
    for step in _STEPS_PX:
        for axes in ((-2, -1), (-1, -1)):  # the columns, and then the rows
            illumination = _filter_rows(
                illumination.swapaxes(*axes), features.swapaxes(*axes), step
            ).swapaxes(*axes)
    return illumination * shading


def apply_pixel_filter(image: Array, filter_px: float) -> Array:
    """Return point samples (H, W) or (H, W, C), blurred as by Cycles' filter of that width."""
    return cv2.GaussianBlur(image, (0, 0), _SIGMA_PER_FILTER_WIDTH * filter_px)


def _compute_cosine_term(normals: Array, light: Light | None) -> Array:
    """Return the unshadowed irradiance (H, W), whose terminator is as soft as the light is wide."""
    if light is None:
        return np.ones(1, np.float32)
    cosine = np.einsum("i,ihw->hw", to_float32(light.toward_light), normals)
    softness = float(np.sin(np.radians(light.size_deg) / 2)) / 2
    return (cosine + np.sqrt(cosine**2 + softness**2)) / 2 + _INDIRECT_FRACTION


def _filter_rows(values: Array, features: Array, step: int) -> Array:
    """Return the weighted mean of each pixel and those `step` to its left and right."""
    left, right = np.s_[..., :-step], np.s_[..., step:]
    distance = np.square(features[left] - features[right]).sum(axis=0)
    if step == _STEPS_PX[-1]:  # by now the noise is below the contrast of shadows and highlights
        level = values.mean(axis=1, keepdims=True)
        contrast = (level[left] - level[right]) / (level[left] + level[right] + _CONTRAST_OFFSET)
        distance = distance + np.square(_CONTRAST_SCALE * contrast)
    weight = _NEIGHBOR_WEIGHT * np.exp(-np.minimum(distance, _MAX_SQUARED_DISTANCE))
    total = values.copy(order="K")
    weight_sum = np.ones_like(values[:, :1])
    for destination, source in ((left, right), (right, left)):
        total[destination] += weight * values[source]
        weight_sum[destination] += weight
    total /= weight_sum
    return total

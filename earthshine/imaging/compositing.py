"""Compositing: from a batch of render passes to photometrically randomized images.

Light is additive, so every weighted sum of the passes is a valid image with correct shadows and
reflections. `relight_passes` needs only the render region, and `apply_camera_model` makes the full
image from its result.
"""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import torch
from scipy.special import ndtri
from torch import Tensor

from earthshine.geometry.array_ops import Array
from earthshine.imaging import optics, sensor
from earthshine.imaging.background_bank import BackgroundBank
from earthshine.imaging.photometric_params import CropParams, PhotometricParams
from earthshine.imaging.sun_flare import add_sun_flare
from earthshine.randomizers.frame import LIGHT_GROUPS

_REGION_ID_COUNT = 256
_TEXTURED_PART_FRACTION = 0.4


@dataclass(frozen=True)
class RenderPassBatch:
    """`RenderPasses` resampled into the views to composite, in grey (C = 1) or RGB."""

    radiance: Tensor
    """(B, light group, C, H, W)"""
    alpha: Tensor
    """(B, 1, H, W)"""
    regions: Tensor
    """(B, 1, H, W) integers, from `RenderPasses.regions`."""


def composite_batch(
    passes: RenderPassBatch,
    sampled_values: Mapping[str, Array],
    backgrounds: BackgroundBank,
    rng: np.random.Generator,
) -> Tensor:
    """Return square images (B, C, H, W) from 0 to 1, over backgrounds from the bank.

    `sampled_values` is from `PhotometricRandomizer.sample_params`.
    """
    count, _, size, _ = passes.alpha.shape
    params = CropParams(sampled_values, rng, passes.alpha.device)
    texture = backgrounds.sample_crops(rng, count, size, with_stars=False)
    foreground = relight_passes(passes, texture, params)
    background, stars = backgrounds.sample_crops(rng, count, size).split(texture.shape[1], dim=1)
    return apply_camera_model(foreground, passes.alpha, background, stars, params, rng)


def relight_passes(passes: RenderPassBatch, texture: Tensor, params: PhotometricParams) -> Tensor:
    """Return the objects' linear signal (B, C, H, W), premultiplied by alpha and not clipped.

    `texture` (B, C, H, W) modulates the albedo of some of the parts.
    """
    values = params.sampled_values
    tint_noise = params.sample_normal(*passes.radiance.shape[1:3]).swapaxes(0, 1)
    gains = np.array([values[group] for group in LIGHT_GROUPS])[..., None]
    weights = gains * np.exp(values["light_tint"][:, None] * tint_noise)
    (first_pass, first_weight), *others = zip(
        passes.radiance.unbind(1), params.to_tensor(weights[..., None, None]).unbind(), strict=True
    )
    foreground = first_pass * first_weight
    for render_pass, weight in others:
        foreground.addcmul_(render_pass, weight)
    if params.is_enabled("part_gain", "part_texture", "shading", "blemishes"):
        _randomize_albedo(foreground, passes.regions, texture, params)
    coverage = sensor.compute_image_means(passes.alpha).clamp_(min=1e-9)
    mean_radiance = sensor.compute_image_means(foreground).div_(coverage).clamp_(min=1e-12)
    return foreground.mul_(params["object_exposure"] / mean_radiance.pow_(params["metered"]))


def apply_camera_model(
    foreground: Tensor,
    alpha: Tensor,
    background: Tensor,
    stars: Tensor,
    params: PhotometricParams,
    noise_rng: np.random.Generator,
) -> Tensor:
    """Return images (B, C, H, W) of `foreground` over `background`, through lens and sensor.

    `foreground` may be overwritten. `stars` (B, 1, H, W) is from 0 to 1. `noise_rng` drives only
    the sensor noise.
    """
    foreground = foreground.contiguous()
    if params.is_enabled("background"):
        gain = params["exposure"] * params["background"]
        scene = torch.mul(background, gain, out=torch.empty_like(foreground))
    else:
        scene = torch.zeros_like(foreground)
    if params.is_enabled("stars"):
        scene.addcmul_(stars, params["stars"])
    if params.is_enabled("vignetting"):
        vignetting_gain = optics.compute_vignetting_gain(alpha, params)
        foreground *= vignetting_gain
        scene *= vignetting_gain
    # A sensor clips before downsampling, so a saturated surface must not saturate its edge pixels.
    scene.clamp_(max=1).addcmul_(scene, alpha, value=-1).add_(torch.minimum(foreground, alpha))
    optics.add_glare(scene, foreground, params)
    scene = add_sun_flare(scene, alpha, params)
    scene = optics.apply_defocus_and_motion_blur(scene, params)
    return sensor.apply_sensor_model(scene, alpha, params, noise_rng)


def _randomize_albedo(
    foreground: Tensor, regions: Tensor, texture: Tensor, params: PhotometricParams
) -> None:
    """Multiply `foreground` in place by gains that vary by part, by texture and by position."""
    values = params.sampled_values
    region_ids = regions.reshape(params.count, -1)

    def look_up_by_part(table: Array) -> Tensor:
        return params.to_tensor(table).gather(1, region_ids).view(regions.shape)

    gain = look_up_by_part(values["part_gain"][:, None] * params.sample_normal(_REGION_ID_COUNT))
    gain.add_(params.sample_smooth_noise(4, regions, values["shading"])).exp_()
    is_textured = params.rng.random((params.count, _REGION_ID_COUNT)) < _TEXTURED_PART_FRACTION
    # The gain falls from 1 to 0.03 where unit noise exceeds the threshold by 0 to 1/8.
    threshold = 0.85 * ndtri(1 - values["blemishes"].clip(1e-7, 0.99))
    slope = -0.97 * 8
    gain *= params.sample_smooth_noise(14, regions, slope, 1 - slope * threshold).clamp_(0.03, 1)
    foreground *= gain
    if params.is_enabled("part_texture"):
        mean = sensor.compute_image_means(texture)
        contrast = (texture - mean).div_(mean + 1e-3).clamp_(-0.95, 3)
        contrast *= look_up_by_part(is_textured * values["part_texture"][:, None])
        foreground.addcmul_(foreground, contrast)

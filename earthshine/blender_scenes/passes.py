"""The passes that Cycles writes, and reading them back as `RenderPasses`."""

from pathlib import Path
from typing import Any

import cv2
import numpy as np
import OpenEXR

from earthshine.geometry.array_ops import Array
from earthshine.geometry.camera import Camera
from earthshine.imaging.denoising import redistribute_denoised_radiance
from earthshine.imaging.guided_denoising import (
    SurfaceGuides,
    apply_pixel_filter,
    denoise_with_guides,
)
from earthshine.imaging.render_passes import RenderPasses
from earthshine.randomizers.frame import LIGHT_GROUPS, Frame
from earthshine.randomizers.recipe import RenderSettings

type _Channels = dict[str, Array]


def enable_render_passes(scene: Any, path: Path, settings: RenderSettings) -> None:
    view_layer = scene.view_layers[0]
    view_layer.use_pass_z = view_layer.use_pass_material_index = (
        view_layer.use_pass_object_index
    ) = True
    for group in LIGHT_GROUPS:
        view_layer.lightgroups.add(name=group)
    if settings.uses_guided_filter:
        view_layer.cycles.denoising_store_passes = True
        view_layer.cycles.denoising_pass_follow_reflections = False
        view_layer.cycles.denoising_pass_use_albedo_roughness_weighting = False
    scene.render.filepath = str(path)
    image = scene.render.image_settings
    image.media_type = "MULTI_LAYER_IMAGE"
    image.color_depth = "32"
    image.exr_codec = "NONE"
    image.use_exr_interleave = True  # Blender fails to write multi-part files when fx != fy


def read_render_passes(
    path: Path, frame: Frame, region_camera: Camera, strengths: Array, settings: RenderSettings
) -> RenderPasses:
    """Return the passes in the EXR file, each light group divided by its entry of `strengths`."""
    with OpenEXR.File(str(path), separate_channels=True) as exr:
        channels: _Channels = {
            name.partition(".")[2]: channel.pixels for name, channel in exr.channels().items()
        }
    alpha = channels["Combined.A"].clip(0, 1)
    instances = channels["Object Index.X"].astype(np.uint8)
    radiance = np.stack([_read_color(channels, f"Combined_{group}") for group in LIGHT_GROUPS])
    if settings.uses_guided_filter:
        guides = _read_guides(channels, instances)
        radiance = denoise_with_guides(radiance, guides, (frame.sun, frame.second_light, None))
    elif settings.uses_open_image_denoise:
        denoised = _read_color(channels, "Combined") * (alpha > 0)
        radiance = redistribute_denoised_radiance(denoised, radiance)
    radiance /= strengths.astype(np.float32)[:, None, None, None]
    images = [cv2.merge(list(planes)) for planes in radiance]
    if settings.uses_guided_filter:
        alpha, *images = (
            apply_pixel_filter(image, settings.filter_px) for image in (alpha, *images)
        )
    return RenderPasses(
        window=region_camera,
        radiance=np.stack(images),
        alpha=alpha,
        parts=channels["Material Index.X"].astype(np.uint8),
        instances=instances,
        depth=np.where(instances > 0, channels["Depth.Z"], 0),
    )


def _read_color(channels: _Channels, name: str) -> Array:
    """Return (RGB, H, W), with 0 for each value that is negative or not finite."""
    planes = np.stack([channels[f"{name}.{color}"] for color in "RGB"])
    planes[~((planes >= 0) & (planes < np.inf))] = 0
    return planes


def _read_guides(channels: _Channels, instances: Array) -> SurfaceGuides:
    albedo = _read_color(channels, "Denoising Albedo")
    albedo += _read_color(channels, "Denoising Specular Albedo")
    right, up, forward = (channels[f"Denoising Normal.{axis}"] for axis in "XYZ")
    normals = np.nan_to_num(np.stack([right, -up, forward]), copy=False)
    return SurfaceGuides(albedo, normals, instances)

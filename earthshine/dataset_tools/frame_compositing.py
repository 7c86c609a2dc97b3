"""Compositing a dataset's render passes into labeled images."""

import numpy as np
import torch
from torch import Tensor

from earthshine.dataset_tools.dataset import Dataset
from earthshine.dataset_tools.labeled_image import LabeledImage, LabelWarp
from earthshine.dataset_tools.labels import (
    Row,
    get_column_group,
    parse_environment,
    parse_row_camera,
)
from earthshine.geometry.array_ops import Array
from earthshine.geometry.camera import Camera
from earthshine.geometry.pose import Pose
from earthshine.imaging.albumentations_adapter import AlbumentationsPipeline
from earthshine.imaging.compositing import RenderPassBatch, apply_camera_model, relight_passes
from earthshine.imaging.environment_map import EnvironmentMap
from earthshine.imaging.image_io import to_float_image
from earthshine.imaging.photometric_params import PhotometricParams
from earthshine.imaging.region_remap import RegionRemapper
from earthshine.imaging.render_passes import RenderPasses
from earthshine.imaging.resample import resize_image
from earthshine.imaging.textures import generate_ground_texture
from earthshine.randomizers.recipe import Recipe


def finish(
    dataset: Dataset,
    frame: int,
    *,
    scale: float | None = None,
    pinhole: bool = False,
    seed: int | None = None,
) -> LabeledImage:
    """Composite a frame with its stored photometric parameters, or with new ones from `seed`.

    The image is `scale` times the camera's size. By default that is 1, or less where `--window`
    reduced the resolution: nothing is upscaled. `pinhole` omits the lens distortion.
    """
    passes = dataset.layers(frame)
    rows = dataset.read_label_rows(frame)
    recipe = dataset.manifest.recipe
    camera = parse_row_camera(rows[0], dataset.manifest.camera)
    if pinhole:
        camera = camera.to_pinhole()
    camera = camera.scale_resolution(scale or rows[0]["traced_scale"])
    remapper = RegionRemapper(passes.window, camera)
    row = rows[0] if seed is None else _resample_photometric_params(rows[0], recipe, seed)
    image = _composite_image(passes, row, recipe, camera, remapper)
    if not isinstance(recipe.augment, dict):
        identity = Pose(np.eye(3), np.zeros(3))
        label_warp = LabelWarp(passes, camera, remapper.remap_nearest, identity, None)
        return LabeledImage(image, label_warp, rows, dataset.targets)
    augmented = AlbumentationsPipeline(recipe.augment).apply(image, camera, row["seed"])
    label_warp = LabelWarp(
        passes,
        augmented.camera,
        lambda plane: augmented.warp_labels(remapper.remap_nearest(plane)),
        augmented.camera_rotation,
        augmented.valid_mask,
    )
    return LabeledImage(augmented.image, label_warp, rows, dataset.targets)


def _resample_photometric_params(row: Row, recipe: Recipe, seed: int) -> Row:
    rng = np.random.default_rng([seed, row["frame"]])
    params = recipe.look.sample_params(rng, 1)
    columns = {f"look.{name}": value for name, (value,) in params.items()}
    return {
        **row,
        **columns,
        "seed": int(rng.integers(2**31)),
        "look_seed": int(rng.integers(2**31)),
    }


def _composite_image(
    passes: RenderPasses, row: Row, recipe: Recipe, camera: Camera, remapper: RegionRemapper
) -> Array:
    """Return (H, W, C) as uint8 or uint16, by `recipe.look`."""
    channel_count = recipe.look.channels
    bits = recipe.look.bits
    param_values = {
        name: np.array([value]) for name, value in get_column_group(row, "look").items()
    }
    params = PhotometricParams(param_values, np.random.default_rng(row["look_seed"]))
    environment = EnvironmentMap(parse_environment(row), recipe.environment)
    window = passes.window
    texture = background_image = star_image = np.zeros((1, 1, 1), np.float32)
    if params.get_active_indices("part_texture"):
        texture = resize_image(
            generate_ground_texture(row["look_seed"], None), window.width, window.height
        )
    if params.get_active_indices("background"):
        background_image = environment.render_background(camera)
    if params.get_active_indices("stars"):
        star_image = environment.render_stars(camera)
    batch = RenderPassBatch(
        radiance=torch.stack(
            [_to_batch_tensor(group, channel_count) for group in passes.radiance], dim=1
        ),
        alpha=_to_batch_tensor(passes.alpha, 1),
        regions=torch.from_numpy(passes.regions).long()[None, None],
    )
    relit = (
        relight_passes(batch, _to_batch_tensor(texture, channel_count), params)[0]
        .permute(1, 2, 0)
        .numpy()
    )
    foreground = _to_batch_tensor(remapper.remap_linear(relit), channel_count)
    alpha = _to_batch_tensor(remapper.remap_linear(passes.alpha), 1)
    background = _to_batch_tensor(background_image, channel_count).expand_as(foreground)
    stars = _to_batch_tensor(star_image, 1)
    float_image = apply_camera_model(
        foreground, alpha, background, stars, params, np.random.default_rng(row["seed"])
    )
    levels = float_image[0].mul_(2**bits - 1).round_().permute(1, 2, 0).numpy()
    return levels.astype(f"uint{bits}", order="C")


def _to_batch_tensor(plane: Array, channel_count: int) -> Tensor:
    return torch.from_numpy(to_float_image(plane, channel_count)).permute(2, 0, 1)[None]

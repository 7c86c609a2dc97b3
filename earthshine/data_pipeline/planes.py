"""Planes: the named per-pixel arrays of a cached sample, and how each is read from a dataset.

To add a label plane, declare a `Plane` and list it in a method's `DataSpec.label_planes`.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Literal, NamedTuple

import numpy as np

from earthshine.common.color import convert_srgb_to_linear
from earthshine.geometry.array_ops import Array
from earthshine.geometry.camera import Camera
from earthshine.geometry.crop_camera import CropCameras
from earthshine.geometry.pose import Pose
from earthshine.imaging.image_io import to_grayscale
from earthshine.imaging.render_passes import RenderPasses
from earthshine.imaging.resample import extract_crops
from earthshine.randomizers.frame import LIGHT_GROUPS
from earthshine.rasterizer.numpy_backend import rasterize_face_ids
from earthshine.targets.target import Target

Interpolation = Literal["bilinear", "nearest"]


class InstancePose(NamedTuple):
    """One labeled instance of an image."""

    target_index: int
    """Index into the network's targets."""
    body_to_camera: Pose
    label_index: int
    """Index among all of the image's instances, including those that are not trained on."""
    weight: float = 1
    """The weight in the loss of a crop that it anchors."""


class ImageRegion(NamedTuple):
    """The square of a real or pre-composited image that becomes one cached sample."""

    image: Array
    image_camera: Camera
    camera: Camera
    """The pinhole camera of the sample's pixels."""
    targets: Sequence[Target]
    instances: Sequence[InstancePose]


@dataclass(frozen=True)
class Plane:
    """The storage, resampling and readers of one plane. Pixels without content are 0."""

    name: str
    dtype: Literal["uint8", "int16", "float16", "float32"]
    interpolation: Interpolation
    """Bilinear planes are also antialiased. Use `nearest` for ids, and across depth edges."""
    read_render_passes: Callable[[RenderPasses, Sequence[InstancePose]], Sequence[Array]]
    """Returns (H, W) or (H, W, 3) images, which are resized and stacked into the channels."""
    read_image: Callable[[ImageRegion], Array] | None
    """Returns (`channel_count`, T, T) in the pixels of the region's camera. None leaves zeros."""
    channel_count: int = 1


def create_radiance_plane(color_channel_count: int) -> Plane:
    """Return the plane of linear radiance, with 1 or 3 channels for each light group."""
    return Plane(
        RADIANCE_NAME,
        "float16",
        "bilinear",
        lambda passes, _: list(
            to_grayscale(passes.radiance) if color_channel_count == 1 else passes.radiance
        ),
        partial(_read_image_radiance, channel_count=color_channel_count),
        len(LIGHT_GROUPS) * color_channel_count,
    )


def _read_image_radiance(region: ImageRegion, channel_count: int) -> Array:
    """An image cannot be separated by light source, so it is copied into every light group."""
    camera = region.camera
    crop_camera = CropCameras(camera.matrix[None], np.array([camera.fx]), camera.width)
    (crop,) = extract_crops(region.image, region.image_camera, crop_camera, channel_count)
    return np.concatenate([convert_srgb_to_linear(crop.clip(min=0))] * len(LIGHT_GROUPS))


def _create_opaque_alpha(region: ImageRegion) -> Array:
    return np.ones((1, region.camera.height, region.camera.width), np.float32)


def _read_rendered_instance_ids(
    passes: RenderPasses, instances: Sequence[InstancePose]
) -> list[Array]:
    lookup_table = np.zeros(256, np.uint8)
    rendered_ids = [1 + instance.label_index for instance in instances]
    lookup_table[rendered_ids] = 1 + np.arange(len(instances))
    return [lookup_table[passes.instances]]


def _rasterize_instance_ids(region: ImageRegion) -> Array:
    """A labeled image has no masks, so draw the instances' silhouettes from far to near."""
    camera = region.camera
    meshes = [region.targets[instance.target_index].mesh for instance in region.instances]
    poses = [instance.body_to_camera for instance in region.instances]
    depths = np.array(
        [pose.apply(mesh.center)[2] for mesh, pose in zip(meshes, poses, strict=True)]
    )
    instance_ids = np.zeros((1, camera.height, camera.width), np.uint8)
    for index in np.argsort(-depths):
        face_ids = rasterize_face_ids(
            meshes[index], poses[index], camera.matrix, camera.width, camera.height
        )
        instance_ids[0, face_ids >= 0] = min(1 + index, 255)
    return instance_ids


RADIANCE_NAME = "radiance"

ALPHA = Plane(
    "alpha", "float16", "bilinear", lambda passes, _: [passes.alpha], _create_opaque_alpha
)

REGION_IDS = Plane("region_ids", "uint8", "nearest", lambda passes, _: [passes.regions], None)
"""`RenderPasses.regions`, by which compositing varies the albedo of each part."""

INSTANCE_IDS = Plane(
    "instance_ids", "uint8", "nearest", _read_rendered_instance_ids, _rasterize_instance_ids
)
"""1 + the index of the instance that a pixel shows. In a `Batch`, along its N axis."""

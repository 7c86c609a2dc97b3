"""Cached samples: the pixels around an instance, decoded and reduced to what its crops need."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import cv2
import numpy as np

from earthshine.data_pipeline.planes import ImageRegion, InstancePose, Plane
from earthshine.dataset_tools.dataset import Dataset
from earthshine.dataset_tools.labels import (
    CAMERA_COLUMNS,
    POSE_COLUMNS,
    parse_row_camera,
    parse_row_pose,
)
from earthshine.dataset_tools.samples import Annotation, ImageSample
from earthshine.dataset_tools.shards import read_labels, read_render_passes
from earthshine.geometry.array_ops import Array, from_homogeneous
from earthshine.geometry.camera import Camera, get_normalized_image_bounds
from earthshine.imaging.render_passes import RenderPasses
from earthshine.imaging.resample import compute_pixel_region, resize_image
from earthshine.targets.target import Target

_COLUMNS = ("frame", "instance", "target", "visible_fraction", *POSE_COLUMNS, *CAMERA_COLUMNS)
_BOX_PADDING_PX = np.array([[-2], [2]])


@dataclass(frozen=True)
class SampleSpec:
    size: int
    """T, the side of a sample in pixels."""
    planes: tuple[Plane, ...]
    is_single_object: bool = False
    """Whether every image shows one instance on a transparent background."""
    is_whole_image: bool = False
    """Whether there is one sample for each image, instead of one for each instance."""
    context_scale: float = 1
    """The side of an instance's sample over the side of its box."""
    min_visible_fraction: float = 0.1

    @property
    def byte_count(self) -> int:
        """The memory that one sample's planes take."""
        pixel_bytes = (
            np.dtype(plane.dtype).itemsize * plane.channel_count for plane in self.planes
        )
        return sum(pixel_bytes) * self.size**2


class CachedSample(NamedTuple):
    planes: dict[str, Array]
    """(channels, T, T) for each of `SampleSpec.planes`, by name."""
    region: Array
    """(2, 2): the edges of the planes, in normalized image coordinates (x/z, y/z)."""
    image_bounds: Array
    """(2, 2): the edges of the camera's image, in the same coordinates."""
    instances: list[InstancePose]
    """All that are labeled in the image."""
    anchor_index: int | None
    """The instance that the sample is centered on, or None for a whole image."""
    is_composited: bool = False
    """Whether it is from a real or pre-composited image, which cannot be relit."""


def iter_render_pass_samples(
    dataset: Dataset,
    shard: range,
    frames: range,
    targets: Sequence[Target],
    target_index_map: dict[int, int],
    spec: SampleSpec,
) -> Iterator[CachedSample]:
    """Yield the samples of `frames`, a part of `shard`.

    `target_index_map` maps the dataset's target indices to indices into `targets`.
    """
    shard_rows = read_labels(dataset.folder, shard, _COLUMNS).to_pylist()
    shard_rows = [row for row in shard_rows if row["target"] in target_index_map]
    frame_passes = read_render_passes(dataset.folder, shard, frames)
    for frame, passes in zip(frames, frame_passes, strict=True):
        rows = [row for row in shard_rows if row["frame"] == frame]
        instances = [
            InstancePose(target_index_map[row["target"]], parse_row_pose(row), row["instance"])
            for row in rows
            if row["visible_fraction"] >= spec.min_visible_fraction
        ]
        instances = _select_instances_in_front(instances, targets)
        for anchor_index in _list_anchor_indices(instances, spec):
            if anchor_index is None:
                box = _expand_to_square(passes.window.image_bounds, 1)
            else:
                box = _project_box(instances[anchor_index], targets, passes.window)
                box = box + _BOX_PADDING_PX
                if not spec.is_single_object:
                    box = _expand_to_square(box, spec.context_scale)
            planes, region = _crop_render_passes(passes, box, instances, spec)
            bounds = get_normalized_image_bounds(parse_row_camera(rows[0], dataset.manifest.camera))
            yield CachedSample(planes, region, bounds, instances, anchor_index)


def iter_image_samples(
    images: Sequence[ImageSample], targets: Sequence[Target], spec: SampleSpec
) -> Iterator[CachedSample]:
    """Yield the samples of real or pre-composited `images`."""
    for image_sample in images:
        image, camera = image_sample.load()
        instances = [
            InstancePose(
                annotation.target_index, annotation.body_to_camera, index, annotation.weight
            )
            for index, annotation in enumerate(image_sample.annotations)
            if annotation.visible_fraction >= spec.min_visible_fraction
            and _overlaps_image(annotation, targets[annotation.target_index], camera)
        ]
        instances = _select_instances_in_front(instances, targets)
        for anchor_index in _list_anchor_indices(instances, spec):
            if anchor_index is None:
                box = _expand_to_square(camera.compute_pinhole_bounds(), 1)
            else:
                box = _project_box(instances[anchor_index], targets, camera.to_pinhole())
                box = _expand_to_square(box, spec.context_scale)
            sample_camera = camera.to_pinhole().crop_and_resize(box, spec.size, spec.size)
            planes = _read_image(
                ImageRegion(image, camera, sample_camera, targets, instances), spec
            )
            region = from_homogeneous(sample_camera.unproject_pixels(sample_camera.image_bounds))
            bounds = get_normalized_image_bounds(camera)
            yield CachedSample(planes, region, bounds, instances, anchor_index, is_composited=True)


def _overlaps_image(annotation: Annotation, target: Target, camera: Camera) -> bool:
    box = target.project_bounding_box(annotation.body_to_camera, camera)
    return bool(np.ptp(box.clip(*camera.image_bounds), axis=0).min() > 0)


def _select_instances_in_front(
    instances: list[InstancePose], targets: Sequence[Target]
) -> list[InstancePose]:
    """Drop instances that reach behind the camera, which no crop can enclose."""
    return [
        instance
        for instance in instances
        if targets[instance.target_index].mesh.is_in_front(instance.body_to_camera)
    ]


def _list_anchor_indices(instances: list[InstancePose], spec: SampleSpec) -> Sequence[int | None]:
    """Return `CachedSample.anchor_index` for each sample of an image."""
    return [None] if instances and spec.is_whole_image else range(len(instances))


def _project_box(instance: InstancePose, targets: Sequence[Target], camera: Camera) -> Array:
    return targets[instance.target_index].project_bounding_box(instance.body_to_camera, camera)


def _expand_to_square(box: Array, scale: float) -> Array:
    return box.mean(axis=0) + np.array([[-0.5], [0.5]]) * scale * np.ptp(box, axis=0).max()


def _crop_render_passes(
    passes: RenderPasses, box: Array, instances: list[InstancePose], spec: SampleSpec
) -> tuple[dict[str, Array], Array]:
    """Return the `planes` and `region` of the sample that covers `box`, in `passes`' pixels."""
    pixel_box, slices = compute_pixel_region(box, passes.window)
    extent = pixel_box[1] - pixel_box[0]
    scale = spec.size / max(np.ptp(box, axis=0).max(), extent.max())
    width, height = np.maximum(1, np.round(extent * scale)).astype(int).tolist()
    cropped_passes = RenderPasses(
        passes.window.crop_and_resize(pixel_box, *extent.astype(int).tolist()),
        passes.radiance[:, *slices],
        passes.alpha[slices],
        passes.parts[slices],
        passes.instances[slices],
        passes.depth[slices],
    )
    padding = (0, 0), (0, spec.size - height), (0, spec.size - width)
    planes = {}
    for plane in spec.planes:
        images = plane.read_render_passes(cropped_passes, instances)
        resized = np.dstack([_resize_plane(image, plane, width, height) for image in images])
        planes[plane.name] = np.pad(resized.transpose(2, 0, 1), padding)
    edges = np.array([pixel_box[0], pixel_box[0] + extent * spec.size / (width, height)])
    return planes, from_homogeneous(passes.window.unproject_pixels(edges))


def _resize_plane(image: Array, plane: Plane, width: int, height: int) -> Array:
    if plane.interpolation == "nearest":
        return cv2.resize(image, (width, height), interpolation=cv2.INTER_NEAREST_EXACT)
    return resize_image(image, width, height)


def _read_image(region: ImageRegion, spec: SampleSpec) -> dict[str, Array]:
    return {
        plane.name: plane.read_image(region)
        if plane.read_image
        else np.zeros((plane.channel_count, spec.size, spec.size), plane.dtype)
        for plane in spec.planes
    }

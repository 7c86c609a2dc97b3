"""From cached samples to a `Batch`: every use of a sample gets a new crop and new photometry."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np
import torch
from torch import Tensor

from earthshine.data_pipeline.batch import Batch
from earthshine.data_pipeline.batch_instances import BatchInstances
from earthshine.data_pipeline.crop_compositor import CropCompositor
from earthshine.data_pipeline.crop_samplers import AnchorInstances
from earthshine.data_pipeline.data_spec import DataSpec
from earthshine.data_pipeline.occlusion_augmentation import OcclusionAugmentation
from earthshine.data_pipeline.plane_resampling import (
    compute_inside_mask,
    compute_pixel_rays,
    resample_planes,
)
from earthshine.data_pipeline.planes import INSTANCE_IDS
from earthshine.data_pipeline.sample_cache import SampleCache
from earthshine.geometry.array_ops import Array, stack_with_cyclic_padding
from earthshine.geometry.pose import transform_points
from earthshine.imaging.device_transfer import copy_to_device
from earthshine.imaging.resample import OUT_OF_BOUNDS_VALUE
from earthshine.targets.target import Target


@dataclass(frozen=True)
class BatchBuilder:
    cache: SampleCache
    targets: Sequence[Target]
    spec: DataSpec
    compositor: CropCompositor
    occlusion: OcclusionAugmentation | None = None

    def sample_batch(self, count: int, crop_size: int, rng: np.random.Generator) -> Batch:
        """Return `count` crops of the samples that the spec's index sampler chooses."""
        indices = self.spec.index_sampler(self.cache.table, self.targets, count, rng)
        return self.build_batch(indices, crop_size, rng)

    def build_batch(self, indices: Array, crop_size: int, rng: np.random.Generator) -> Batch:
        """Return one crop of each cached sample at `indices`."""
        table = self.cache.table
        instances = BatchInstances.from_table(table, indices, rng)
        anchors = self._get_anchors(instances, indices)
        crops, image_bounds = self.spec.crop_sampler(anchors, crop_size, rng)
        is_background_only = rng.random(len(indices)) < self.spec.background_only_fraction
        is_composited = table.is_composited[indices]

        rays = compute_pixel_rays(crops, self.cache.device)
        is_inside = compute_inside_mask(rays, image_bounds)
        planes = resample_planes(self.cache, indices, crops, rays, is_background_only)
        self._apply_occlusion(planes, is_composited, rng)
        images = self.compositor.composite_crops(planes, is_composited, is_background_only, rng)

        to_tensor = partial(copy_to_device, device=self.cache.device)
        return Batch(
            images=torch.where(is_inside, images, OUT_OF_BOUNDS_VALUE),
            homographies=to_tensor(crops.homography),
            focal_lengths=to_tensor(crops.focal),
            camera_to_crop=to_tensor(crops.rotation),
            body_to_camera=to_tensor(instances.body_to_camera),
            boxes=to_tensor(instances.project_boxes(self._hull_points, crops), dtype=torch.float32),
            target_indices=to_tensor(instances.target_indices),
            is_valid=to_tensor(~instances.is_padding & ~is_background_only[:, None]),
            sample_weights=to_tensor(instances.anchor_weights, dtype=torch.float32),
            planes=self._select_label_planes(planes, is_inside, instances),
        )

    @cached_property
    def _hull_points(self) -> Array:
        """(target count, P, 3), in the body frames."""
        return stack_with_cyclic_padding(list(map(self.spec.get_hull_points, self.targets)))

    def _get_anchors(self, instances: BatchInstances, indices: Array) -> AnchorInstances:
        poses, target_indices = instances.body_to_camera[:, 0], instances.target_indices[:, 0]
        return AnchorInstances(
            hull_points=transform_points(poses, self._hull_points[target_indices]),
            image_bounds=self.cache.table.image_bounds[indices],
            rotations=poses[:, :3, :3],
            symmetries=[self.targets[index].symmetry for index in target_indices],
            is_single_object=self.cache.spec.is_single_object,
        )

    def _apply_occlusion(
        self, planes: Mapping[str, Tensor], is_composited: Array, rng: np.random.Generator
    ) -> None:
        """Erase parts of cluttered, rendered scenes from all `planes`, in place."""
        if self.occlusion is None or self.cache.spec.is_single_object:
            return
        is_kept = self.occlusion.sample_keep_mask(planes[INSTANCE_IDS.name] > 0, is_composited, rng)
        gain = is_kept.float()
        for plane in planes.values():
            plane.mul_(gain)

    def _select_label_planes(
        self, planes: Mapping[str, Tensor], is_inside: Tensor, instances: BatchInstances
    ) -> dict[str, Tensor]:
        labels = {
            plane.name: planes[plane.name].to(getattr(torch, plane.dtype)) * is_inside
            for plane in self.spec.label_planes
        }
        if INSTANCE_IDS.name in labels:
            labels[INSTANCE_IDS.name] = instances.renumber_instance_ids(labels[INSTANCE_IDS.name])
        return labels

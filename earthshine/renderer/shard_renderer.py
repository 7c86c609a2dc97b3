"""Rendering of one shard into a dataset. This module is imported only in worker processes."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from earthshine.blender_scenes.scene import Scene
from earthshine.dataset_tools.dataset import Dataset
from earthshine.dataset_tools.labels import build_label_rows
from earthshine.dataset_tools.shards import RenderedFrame, write_shard
from earthshine.imaging.render_passes import RenderPasses
from earthshine.imaging.resample import compute_pixel_region
from earthshine.randomizers.frame import Frame
from earthshine.randomizers.frame_sampler import FrameSampler
from earthshine.randomizers.mesh_perturbation import get_rendered_mesh
from earthshine.rasterizer.visibility import compute_visible_fraction
from earthshine.renderer.job import RenderJob
from earthshine.renderer.render_region import compute_render_region

_MAX_SAMPLING_ATTEMPTS = 10


class ShardRenderer:
    def __init__(self, job: RenderJob, temporary_directory: Path) -> None:
        self._dataset = dataset = Dataset(job.directory)
        self._targets, manifest = dataset.targets, dataset.manifest
        get_pose = dataset.load_given_pose if manifest.poses else None
        self._sampler = FrameSampler(
            manifest.recipe,
            self._targets,
            manifest.camera,
            manifest.seed,
            get_pose,
            job.randomizers,
        )
        self.scene = Scene(self._targets, manifest.recipe, temporary_directory)

    def render_shard(self, shard: range, on_frame: Callable[[], None]) -> None:
        def iter_rendered_frames() -> Iterator[RenderedFrame]:
            for index in shard:
                yield self._render_until_visible(index)
                on_frame()

        lossy = bool(self._dataset.manifest.recipe.trace.lossy)
        write_shard(self._dataset.folder, shard, iter_rendered_frames(), lossy)

    def _render_until_visible(self, index: int) -> RenderedFrame:
        for attempt in range(_MAX_SAMPLING_ATTEMPTS if self._sampler.can_resample else 1):
            passes, rows = self._render_frame(self._sampler.sample(index, attempt))
            if rows[0]["visible_fraction"] > 0:
                break
        return passes, rows

    def _render_frame(self, frame: Frame) -> RenderedFrame:
        region_camera = compute_render_region(frame, self._targets, self._dataset.manifest.window)
        passes, occlusion_flags = self.scene.render_frame(frame, region_camera)
        measurements: list[dict[str, Any]] = []
        for index, flags in enumerate(occlusion_flags):
            passes = self._label_subpixel_instance(passes, frame, index)
            measurements.append(
                {
                    "visible_fraction": self._compute_visible_fraction(passes, frame, index),
                    "keypoints_occluded": flags,
                    "traced_scale": round(region_camera.fx / frame.camera.fx, 9),
                }
            )
        return passes, build_label_rows(frame, self._targets, measurements)

    def _label_subpixel_instance(
        self, passes: RenderPasses, frame: Frame, index: int
    ) -> RenderPasses:
        """Return `passes`, with a mask from alpha for an instance that covers no pixel centre."""
        instance, region_camera = frame.instances[index], passes.window
        target, pose = self._targets[instance.target], instance.body_to_camera
        if (passes.instances == index + 1).any() or not target.mesh.is_in_front(pose):
            return passes
        box = target.project_bounding_box(pose, region_camera)
        if not region_camera.contains(box.mean(axis=0)):
            return passes
        _, region = compute_pixel_region(box, region_camera)
        coverage = np.zeros_like(passes.alpha)
        coverage[region] = (passes.alpha * (passes.instances == 0))[region]
        mask = coverage > coverage.max() / 2
        return replace(
            passes,
            instances=np.where(mask, np.uint8(index + 1), passes.instances),
            parts=np.where(mask, np.uint8(1), passes.parts),
            depth=np.where(mask, pose.apply(target.mesh.center)[2], passes.depth),
        )

    def _compute_visible_fraction(self, passes: RenderPasses, frame: Frame, index: int) -> float:
        instance, visible_mask = frame.instances[index], passes.instances == index + 1
        target, pose = self._targets[instance.target], instance.body_to_camera
        if not visible_mask.any():
            return 0.0
        is_only_object = len(frame.instances) == 1 and not (frame.distractors or frame.props)
        is_inside_image = frame.camera.contains(
            target.project_bounding_box(pose, frame.camera)
        ).all()
        if is_only_object and is_inside_image and target.mesh.is_in_front(pose):
            return 1.0
        return compute_visible_fraction(
            get_rendered_mesh(instance, target.mesh),
            pose,
            frame.camera,
            (passes.window, visible_mask),
        )

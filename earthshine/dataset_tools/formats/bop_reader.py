"""Reading the labels of a BOP dataset, one of its splits, or one scene."""

import logging
from collections.abc import Mapping, Sequence
from functools import cached_property, lru_cache
from pathlib import Path

from earthshine.common.errors import UserError
from earthshine.dataset_tools.annotations import find_target_indices, order_training_samples
from earthshine.dataset_tools.formats import bop_layout
from earthshine.dataset_tools.formats.bop_scene import BopScene
from earthshine.dataset_tools.formats.bop_targets import (
    TargetList,
    find_target_list,
    select_instances,
)
from earthshine.dataset_tools.formats.bop_units import BopInstance, check_units
from earthshine.dataset_tools.formats.protocols import (
    BenchmarkIds,
    DatasetReader,
    Purpose,
    ScoringModel,
)
from earthshine.dataset_tools.samples import Annotation, ImageSample
from earthshine.geometry.camera import Camera
from earthshine.targets import bop_models
from earthshine.targets.model_points import ModelPoints
from earthshine.targets.target import Target

log = logging.getLogger(__name__)


class BopReader(DatasetReader):
    format_name = "bop"

    @staticmethod
    def matches_layout(path: Path) -> bool:
        return bool(bop_layout.find_scenes(path))

    def find_root(self) -> Path:
        return bop_layout.find_root(self.path)

    def read_targets(self) -> list[Target]:
        if not (directory := bop_layout.find_models(self.find_root())):
            return []
        mtime_ns = max(path.stat().st_mtime_ns for path in [directory, *directory.iterdir()])
        return list(_read_models(directory, mtime_ns))

    def read_samples(
        self, targets: Sequence[Target], purpose: Purpose, camera: Camera | None = None
    ) -> list[ImageSample]:
        """Training takes every instance of every image. Scoring follows the targets file."""
        if camera and purpose == "test":
            log.warning("--camera is not used: %s gives each image's own camera", self.path)
        if not targets:
            raise UserError(
                f"{self.path} has no models directory; add it, or name a target file with --target"
            )
        scenes = self._test_scenes if purpose == "test" else self._open_scenes(purpose)
        object_ids = [self._find_object_id(target, scenes) for target in targets]
        samples = self._read_scenes(scenes, targets, object_ids, purpose)
        self._require_instances(samples, object_ids, purpose)
        return samples if purpose == "test" else order_training_samples(samples)

    def read_scoring_model(self, target: Target) -> ScoringModel:
        object_id = self._find_object_id(target, self._test_scenes)
        if directory := bop_layout.find_models(self.find_root(), for_scoring=True):
            model_points = bop_models.read_model_points(directory, object_id)
        else:
            model_points = ModelPoints.from_target(target)
        target_list = self._target_list
        return ScoringModel(model_points, object_id, bool(target_list and target_list.has_counts))

    def read_benchmark_ids(self) -> BenchmarkIds:
        image_names = {
            scene.get_full_id(image_id): scene.get_image_name(image_id)
            for scene in self._test_scenes
            for image_id in scene.object_ids
        }
        model_ids = set(bop_models.get_object_ids(self.read_targets()))
        return BenchmarkIds(image_names, model_ids | _list_object_ids(self._test_scenes))

    def _open_scenes(self, purpose: Purpose) -> list[BopScene]:
        return list(map(BopScene, bop_layout.select_scenes(self.path, purpose)))

    @cached_property
    def _test_scenes(self) -> list[BopScene]:
        return self._open_scenes("test")

    @cached_property
    def _target_list(self) -> TargetList | None:
        scenes = self._test_scenes
        if target_list := find_target_list(scenes[0].directory.parent):
            present_ids = {
                scene.get_full_id(image_id) for scene in scenes for image_id in scene.object_ids
            }
            is_one_scene = self.path.samefile(scenes[0].directory)
            target_list.warn_of_absent(present_ids, scenes[0].scene_id if is_one_scene else None)
        return target_list

    def _find_object_id(self, target: Target, scenes: Sequence[BopScene]) -> int:
        if models := self.read_targets():
            model_index = find_target_indices(target, models, self.path)[0]
            return bop_models.get_object_ids(models)[model_index]
        object_ids = sorted(_list_object_ids(scenes))
        named_ids = [object_id for object_id in object_ids if target.name == f"obj_{object_id:06d}"]
        if len(named_ids or object_ids) != 1:
            raise UserError(
                f"{self.path} has the objects {object_ids} and no models directory that identifies "
                f"{target.name}; add it, or give the target a name such as obj_000001"
            )
        return (named_ids or object_ids)[0]

    def _read_scenes(
        self,
        scenes: Sequence[BopScene],
        targets: Sequence[Target],
        object_ids: Sequence[int],
        purpose: Purpose,
    ) -> list[ImageSample]:
        """Return a sample for each image, after checking the units of each target's labels."""
        target_list = self._target_list if purpose == "test" else None
        instances_by_target: list[list[BopInstance]] = [[] for _ in targets]
        samples = []
        for scene in scenes:
            for image_id in scene.object_ids:
                counts = target_list.images.get(scene.get_full_id(image_id)) if target_list else {}
                if counts is None:
                    samples.append(scene.build_sample(image_id, [])._replace(is_scored=False))
                    continue
                annotations: list[Annotation] = []
                for target_index, object_id in enumerate(object_ids):
                    instances = scene.read_instances(image_id, object_id, target_index)
                    instances_by_target[target_index] += instances
                    labels = [instance.annotation for instance in instances]
                    if purpose == "test":
                        labels = _apply_scoring_rules(scene, image_id, object_id, labels, counts)
                    annotations += labels
                samples.append(scene.build_sample(image_id, annotations))
        for target, instances in zip(targets, instances_by_target, strict=True):
            check_units(self.path, target, instances)
        return samples

    def _require_instances(
        self, samples: Sequence[ImageSample], object_ids: Sequence[int], purpose: Purpose
    ) -> None:
        """Training needs an instance of every target, and scoring of at least one."""
        present_ids = {
            object_ids[annotation.target_index]
            for sample in samples
            for annotation in sample.annotations
            if annotation.weight
        }
        absent_ids = [str(object_id) for object_id in object_ids if object_id not in present_ids]
        if absent_ids and (purpose == "train" or not present_ids):
            raise UserError(
                f"{self.path} has no instance of object {', '.join(absent_ids)}; "
                "choose another target"
            )


@lru_cache(maxsize=1)
def _read_models(directory: Path, mtime_ns: int) -> list[Target]:
    """`mtime_ns` is only part of the cache key."""
    return bop_models.read_models(directory)


def _list_object_ids(scenes: Sequence[BopScene]) -> set[int]:
    return {object_id for scene in scenes for ids in scene.object_ids.values() for object_id in ids}


def _apply_scoring_rules(
    scene: BopScene,
    image_id: int,
    object_id: int,
    annotations: Sequence[Annotation],
    counts: Mapping[int, int],
) -> list[Annotation]:
    """Return one object's annotations that count, followed by the others with weight 0."""
    listed_count = counts.get(object_id, 0) if counts else None
    if listed_count and listed_count < len(annotations) and not scene.has_visibility:
        raise UserError(
            f"{scene.directory} has no scene_gt_info.json, so the {listed_count} most visible of "
            f"the {len(annotations)} instances in {scene.get_image_name(image_id)} are unknown; "
            "add that file"
        )
    visible_fractions = [annotation.visible_fraction for annotation in annotations]
    selected = select_instances(visible_fractions, listed_count)
    ignored = [
        annotation._replace(weight=0.0)
        for index, annotation in enumerate(annotations)
        if index not in selected
    ]
    return [*(annotations[index] for index in selected), *ignored]

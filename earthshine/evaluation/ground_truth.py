"""The labels of a test set, for each target that it holds."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from earthshine.dataset_tools.annotations import (
    InstanceAnnotation,
    list_instances,
    match_targets_by_extent,
)
from earthshine.dataset_tools.formats.protocols import DatasetReader
from earthshine.dataset_tools.readers import open_reader
from earthshine.geometry.camera import Camera
from earthshine.geometry.camera_io import load_camera
from earthshine.geometry.symmetry import Symmetry
from earthshine.targets.model_points import ModelPoints
from earthshine.targets.target import Target


@dataclass(frozen=True)
class TargetGroundTruth:
    annotations: list[InstanceAnnotation]
    """The instances that are scored."""
    target: Target | None
    """With None, only the pose errors can be computed."""
    model_points: ModelPoints | None
    object_id: int | None = None
    """The target's number in a benchmark's result files."""
    ignored_annotations: Sequence[InstanceAnnotation] = ()
    """Instances that are too occluded to be scored. Detecting one is not a false positive."""
    is_image_scored: Mapping[str, bool] = field(default_factory=dict)
    """By image name. The images of `annotations` are scored, and need no entry."""
    has_listed_counts: bool = False
    """Whether the benchmark publishes how many instances are scored in each image."""

    @property
    def symmetry(self) -> Symmetry:
        """That of `model_points`, so a BOP dataset's takes precedence over the target file's."""
        return self.model_points.symmetry if self.model_points else Symmetry()

    @property
    def image_names(self) -> list[str]:
        """Every image of the test set that a prediction may name, scored or not."""
        names = [annotation.name for annotation in self.annotations]
        return list(dict.fromkeys([*names, *self.is_image_scored]))


def load_ground_truths(
    path: Path,
    requested_targets: Sequence[Target],
    camera: str | Path | Camera | None,
    incomplete: bool = False,
) -> list[TargetGroundTruth]:
    """Return the labels of each requested target that has instances; by default, of all."""
    reader = open_reader(path, incomplete)
    targets = _select_targets(reader, requested_targets)
    samples = reader.read_samples(targets, "test", load_camera(camera) if camera else None)
    if not targets:
        return [TargetGroundTruth(list_instances(samples, 0), None, None)]
    is_image_scored = {sample.name: sample.is_scored for sample in samples}
    ground_truths = []
    for index, target in enumerate(targets):
        if annotations := list_instances(samples, index):
            model = reader.read_scoring_model(target)
            ground_truths.append(
                TargetGroundTruth(
                    annotations,
                    target,
                    model.model_points,
                    model.object_id,
                    list_instances(samples, index, ignored=True),
                    is_image_scored,
                    model.has_listed_counts,
                )
            )
    return ground_truths


def group_by_image(
    annotations_by_target: Iterable[Iterable[InstanceAnnotation]],
) -> list[list[tuple[int, InstanceAnnotation]]]:
    """Return each image's annotations with their target indices, in order of those indices."""
    images = defaultdict(list)
    for target_index, annotations in enumerate(annotations_by_target):
        for annotation in annotations:
            images[annotation.name].append((target_index, annotation))
    return list(images.values())


def _select_targets(reader: DatasetReader, requested: Sequence[Target]) -> list[Target]:
    """Of several `requested` targets, keep those that match a mesh of the dataset, if any does."""
    if len(requested) == 1:
        return list(requested)
    available = reader.read_targets()
    matches = [target for target in requested if match_targets_by_extent(target, available)]
    return matches or list(requested) or available

"""Operations on annotated samples: per-target views, missing files and target matching."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from earthshine.common.errors import UserError, format_names
from earthshine.dataset_tools.dataset import is_dataset
from earthshine.dataset_tools.samples import ImageLoader, ImageSample
from earthshine.geometry.array_ops import Array
from earthshine.geometry.camera import Camera
from earthshine.geometry.pose import Pose
from earthshine.geometry.pose_errors import ZERO_POSE_ERROR, PoseError
from earthshine.targets.target import Target

_EXTENT_TOLERANCE_IN_DIAMETERS = 0.002


@dataclass(frozen=True)
class InstanceAnnotation:
    """An `Annotation` joined with the fields of its `ImageSample`: one row of an evaluation."""

    name: str
    body_to_camera: Pose
    camera: Camera
    load: ImageLoader
    label_accuracy: PoseError = ZERO_POSE_ERROR
    visible_fraction: float = 1.0
    written_rotation: Array | None = None
    path: Path = Path()
    split: str = ""

    @property
    def written_matrix(self) -> Array:
        """`body_to_camera` (4, 4), with the rotation exactly as the label file has it."""
        matrix = self.body_to_camera.matrix
        if self.written_rotation is not None:
            matrix[:3, :3] = self.written_rotation
        return matrix


def list_instances(
    samples: Iterable[ImageSample], target_index: int, ignored: bool = False
) -> list[InstanceAnnotation]:
    """Return one target's instances that count, or with `ignored` those of weight 0."""
    return [
        InstanceAnnotation(
            sample.name,
            annotation.body_to_camera,
            sample.get_camera(),
            sample.load,
            annotation.label_accuracy,
            annotation.visible_fraction,
            annotation.written_rotation,
            sample.path,
            sample.split,
        )
        for sample in samples
        for annotation in sample.annotations
        if annotation.target_index == target_index and (annotation.weight == 0) == ignored
    ]


def order_training_samples(samples: Iterable[ImageSample]) -> list[ImageSample]:
    """Return the annotated samples, stably sorted by their lowest target index.

    The order decides which images are held out, and the dataset identity that a run stores.
    """
    annotated = [sample for sample in samples if sample.annotations]
    return sorted(annotated, key=lambda sample: sample.annotations[0].target_index)


def find_missing_images(images: Iterable[ImageSample | InstanceAnnotation]) -> list[Path]:
    """Return each image file that does not exist, once, in the order of `images`."""
    paths = dict.fromkeys(image.path for image in images if image.path != Path())
    return [path for path in paths if not (path.is_file() or is_dataset(path))]


def describe_missing_images(paths: Sequence[Path]) -> str:
    """Return one line that names `paths`, relative to their common directory."""
    directory = Path(os.path.commonpath([path.absolute().parent for path in paths]))
    names = [path.absolute().relative_to(directory).as_posix() for path in paths]
    return f"{directory} lacks {len(names)} of the labelled images: {format_names(names)}"


def require_images(images: Iterable[ImageSample | InstanceAnnotation]) -> None:
    """Raise a `UserError` that names all missing files of `images`."""
    if paths := find_missing_images(images):
        raise UserError(f"{describe_missing_images(paths)}; restore them, or remove their labels")


def find_target_indices(target: Target, candidates: Sequence[Target], source: Path) -> list[int]:
    """Return the indices of the `candidates`, the targets of dataset `source`, that are `target`.

    Keypoints may differ, since a pose does not depend on them.
    """
    same_extent = match_targets_by_extent(target, candidates)
    identical = [
        index for index in same_extent if candidates[index].fingerprint == target.fingerprint
    ]
    same_name = [index for index in same_extent if candidates[index].name == target.name]
    if identical or same_name or len(same_extent) == 1:
        return identical or same_name or same_extent
    names = ", ".join(candidate.name for candidate in candidates)
    raise UserError(
        f"{source} has {names}, and {'several' if same_extent else 'none'} of those could be "
        f"{target.name}; use a target with the same mesh and name"
    )


def match_targets_by_extent(target: Target, candidates: Sequence[Target]) -> list[int]:
    """Return the indices of the `candidates` with the bounding box and diameter of `target`."""
    mesh = target.mesh
    tolerance = _EXTENT_TOLERANCE_IN_DIAMETERS * mesh.diameter
    return [
        index
        for index, candidate in enumerate(candidates)
        if np.allclose(candidate.mesh.bounding_box, mesh.bounding_box, rtol=0, atol=tolerance)
        and abs(candidate.mesh.diameter - mesh.diameter) < 2 * tolerance
    ]

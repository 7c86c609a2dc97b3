"""Data sources: each dataset's training and validation chunks, in any mix of formats."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from copy import copy
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from earthshine.common.errors import UserError
from earthshine.data_pipeline.cached_samples import (
    CachedSample,
    SampleSpec,
    iter_image_samples,
    iter_render_pass_samples,
)
from earthshine.data_pipeline.identities import compute_image_identity, compute_rendered_identity
from earthshine.dataset_tools.annotations import find_target_indices, require_images
from earthshine.dataset_tools.dataset import Dataset
from earthshine.dataset_tools.formats.protocols import DatasetReader
from earthshine.dataset_tools.formats.rendered import RenderedReader
from earthshine.dataset_tools.labels import POSE_COLUMNS
from earthshine.dataset_tools.readers import open_reader
from earthshine.dataset_tools.samples import ImageSample
from earthshine.geometry.array_ops import Array
from earthshine.geometry.camera import Camera
from earthshine.geometry.pose import build_pose_matrices
from earthshine.randomizers.photometric import PhotometricRandomizer
from earthshine.randomizers.recipe import Recipe
from earthshine.targets.target import Target
from earthshine.targets.target_io import load_target

_MIN_HELD_OUT = 32
_MAX_HELD_OUT = 128  # images, over all datasets
_IMAGES_PER_CHUNK = 16

TargetName = str | Path | Target


class SampleChunk(NamedTuple):
    """Samples that are decoded together."""

    max_sample_count: int
    read: Callable[[SampleSpec], Iterator[CachedSample]]


@dataclass(frozen=True)
class DataSource:
    identity: str
    """Names the dataset in run.json, wherever it is moved."""
    is_single_object: bool
    """Whether every image shows one instance on a transparent background."""
    is_rendered: bool
    """Whether it is read as render passes, which can be relit."""
    training: list[SampleChunk]
    validation: list[SampleChunk]
    iter_held_out_samples: Callable[[], Iterator[ImageSample]]
    """Yields the validation images. Rendered frames repeat forever, with new photometry."""
    poses: Array
    """`body_to_camera` (N, 4, 4) of every instance, the held-out ones included."""


def open_readers(
    datasets: Sequence[str | Path | Dataset], incomplete: bool = False
) -> list[DatasetReader]:
    """Return a reader for each of `datasets`. `incomplete` accepts unfinished renders."""
    if not datasets:
        raise UserError("name at least one dataset to train on")
    return [open_reader(dataset, incomplete) for dataset in datasets]


def get_first_recipe(readers: Sequence[DatasetReader]) -> Recipe:
    """Return the first rendered dataset's recipe, which gives the default photometric ranges."""
    datasets = (reader.rendered_dataset for reader in readers)
    return next((item.manifest.recipe for item in datasets if item is not None), Recipe())


def choose_targets(
    readers: Sequence[DatasetReader], requested: Sequence[TargetName] = ()
) -> list[Target]:
    """Return the `requested` targets, which may be named as in the datasets.

    The default is the targets of the dataset that has the fewest.
    """
    target_lists = [targets for reader in readers if (targets := reader.read_targets())]
    by_name = {target.name: target for targets in reversed(target_lists) for target in targets}
    targets = [by_name.get(str(name)) or load_target(name) for name in requested]
    targets = targets or min(target_lists, key=len, default=[])
    if not targets:
        raise UserError(
            f"{readers[0].path} holds no mesh; add --target with a file from `earthshine init`"
        )
    targets = list({target.fingerprint: target for target in targets}.values())
    names = [target.name for target in targets]
    if duplicate := next((name for name in names if names.count(name) > 1), None):
        raise UserError(
            f"two of the targets have one name, '{duplicate}'; rename one, or choose with --target"
        )
    return targets


def read_sources(
    readers: Sequence[DatasetReader],
    targets: Sequence[Target],
    camera: Camera | None,
    relight: bool = True,
    randomizer: PhotometricRandomizer | None = None,
) -> list[DataSource]:
    """Return one source for each reader, with the first images of each held out.

    Without `relight`, rendered datasets are read as composited images. `randomizer` composites
    held-out frames, instead of that of their dataset's recipe.
    """
    max_held_out = max(1, _MAX_HELD_OUT // len(readers))
    return [
        _create_render_pass_source(reader.rendered_dataset, targets, max_held_out, randomizer)
        if reader.rendered_dataset is not None and relight
        else _create_image_source(
            reader.read_samples(targets, "train", camera), targets, max_held_out
        )
        for reader in readers
    ]


def estimate_instance_size_px(sources: Sequence[DataSource], targets: Sequence[Target]) -> float:
    """Return the upper quartile of the held-out instances' box sides, in pixels."""
    sides = [
        side
        for source in sources
        for side in itertools.islice(_iter_box_sides(source, targets), _MAX_HELD_OUT)
    ]
    return float(np.quantile(sides, 0.75)) if sides else np.inf


def _iter_box_sides(source: DataSource, targets: Sequence[Target]) -> Iterator[float]:
    for sample in source.iter_held_out_samples():
        for annotation in sample.annotations:
            target = targets[annotation.target_index]
            box = target.project_bounding_box(annotation.body_to_camera, sample.get_camera())
            yield np.ptp(box, axis=0).max()


def _create_render_pass_source(
    dataset: Dataset,
    targets: Sequence[Target],
    max_held_out: int,
    randomizer: PhotometricRandomizer | None,
) -> DataSource:
    target_index_map = {
        stored_index: index
        for index, target in enumerate(targets)
        for stored_index in find_target_indices(target, dataset.targets, dataset.folder)
    }
    scene = dataset.manifest.recipe.scene
    remaining_count = _count_held_out(len(dataset), max_held_out)
    held_out_frames: list[int] = []
    training: list[SampleChunk] = []
    validation: list[SampleChunk] = []
    for shard in dataset.shards:
        training_frames, validation_frames = shard[remaining_count:], shard[:remaining_count]
        for chunks, frames in ((training, training_frames), (validation, validation_frames)):
            for start in range(0, len(frames), _IMAGES_PER_CHUNK):
                group = frames[start : start + _IMAGES_PER_CHUNK]
                arguments = dataset, shard, group, targets, target_index_map
                max_sample_count = len(group) * round(scene.instances.high)
                chunks.append(
                    SampleChunk(max_sample_count, partial(iter_render_pass_samples, *arguments))
                )
        held_out_frames += validation_frames
        remaining_count -= len(validation_frames)
    held_out_dataset = _replace_randomizer(dataset, randomizer) if randomizer else dataset
    return DataSource(
        identity=compute_rendered_identity(dataset),
        is_single_object=scene.has_single_object,
        is_rendered=True,
        training=training,
        validation=validation,
        iter_held_out_samples=partial(_cycle_frames, held_out_dataset, targets, held_out_frames),
        poses=build_pose_matrices(dataset.columns(*POSE_COLUMNS).to_numpy(float)),
    )


def _replace_randomizer(dataset: Dataset, randomizer: PhotometricRandomizer) -> Dataset:
    recipe = dataset.manifest.recipe.model_copy(update={"look": randomizer})
    view = copy(dataset)
    view.manifest = dataset.manifest.model_copy(update={"recipe": recipe})
    return view


def _cycle_frames(
    dataset: Dataset, targets: Sequence[Target], frames: list[int]
) -> Iterator[ImageSample]:
    """Yield those of `frames` that show a target, forever, with new photometry in each pass."""
    for seed in itertools.count():
        has_yielded = False
        for sample in RenderedReader(dataset).iter_samples(targets, frames, seed):
            if sample.annotations:
                has_yielded = True
                yield sample
        if not has_yielded:
            return


def _create_image_source(
    images: list[ImageSample], targets: Sequence[Target], max_held_out: int
) -> DataSource:
    require_images(images)
    held_out_count = _count_held_out(len(images), max_held_out)
    annotations = [annotation for image in images for annotation in image.annotations]
    poses = np.array([annotation.body_to_camera.matrix for annotation in annotations])
    return DataSource(
        identity=compute_image_identity(poses),
        is_single_object=False,
        is_rendered=False,
        training=_split_into_chunks(images[held_out_count:], targets),
        validation=_split_into_chunks(images[:held_out_count], targets),
        iter_held_out_samples=partial(itertools.chain, images[:held_out_count]),
        poses=poses,
    )


def _split_into_chunks(images: list[ImageSample], targets: Sequence[Target]) -> list[SampleChunk]:
    starts = range(0, len(images), _IMAGES_PER_CHUNK)
    groups = (images[start : start + _IMAGES_PER_CHUNK] for start in starts)
    return [
        SampleChunk(
            sum(len(image.annotations) for image in group),
            partial(iter_image_samples, group, targets),
        )
        for group in groups
    ]


def _count_held_out(image_count: int, max_count: int) -> int:
    """Return a sixteenth, or up to a fifth of a small dataset, so that it can be calibrated."""
    return min(max_count, max((image_count + 14) // 16, min(_MIN_HELD_OUT, image_count // 5)))

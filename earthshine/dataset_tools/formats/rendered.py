"""Reading a dataset that `earthshine render` made, as composited images."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from functools import lru_cache, partial
from itertools import chain
from pathlib import Path
from typing import Any

from earthshine.common.errors import UserError
from earthshine.dataset_tools.annotations import find_target_indices, order_training_samples
from earthshine.dataset_tools.dataset import Dataset, is_dataset
from earthshine.dataset_tools.formats.protocols import DatasetReader, Purpose
from earthshine.dataset_tools.labeled_image import LabeledImage
from earthshine.dataset_tools.labels import (
    CAMERA_COLUMNS,
    POSE_COLUMNS,
    parse_row_camera,
    parse_row_pose,
)
from earthshine.dataset_tools.samples import Annotation, ImageSample
from earthshine.geometry.array_ops import Array
from earthshine.geometry.camera import Camera
from earthshine.targets.target import Target

_LABEL_COLUMNS = (
    *("frame", "instance", "target", "traced_scale", "visible_fraction"),
    *POSE_COLUMNS,
    *CAMERA_COLUMNS,
)


class RenderedReader(DatasetReader):
    format_name = "rendered"

    def __init__(self, source: Path | Dataset, /) -> None:
        self._dataset = source if isinstance(source, Dataset) else Dataset(source)
        self.rendered_dataset = self._dataset
        self.path = self._dataset.folder

    @staticmethod
    def matches_layout(path: Path) -> bool:
        return is_dataset(path)

    def read_targets(self) -> list[Target]:
        return self._dataset.targets

    def read_samples(
        self, targets: Sequence[Target], purpose: Purpose, camera: Camera | None = None
    ) -> list[ImageSample]:
        targets = targets or self._dataset.targets[:1]
        if purpose == "train":  # `camera` is for the training's other datasets
            return order_training_samples(self.iter_samples(targets))
        self.reject_camera(camera)
        samples = list(self.iter_samples(targets))
        if not any(sample.annotations for sample in samples):
            raise UserError(f"{self.path} has no instance of {targets[0].name}; render more frames")
        return samples

    def reject_camera(self, camera: Camera | None) -> None:
        """Raise `UserError` if the user supplied a camera."""
        if camera:
            raise UserError(f"--camera: {self.path} has its own camera; leave the option out")

    def iter_samples(
        self,
        targets: Sequence[Target],
        frames: Collection[int] | None = None,
        seed: int | None = None,
    ) -> Iterator[ImageSample]:
        """Yield `frames`, by default all. A frame with no instance of `targets` has no annotations.

        With a `seed`, the frames are composited with new photometric parameters.
        """
        labels = self._dataset.columns(*_LABEL_COLUMNS)
        if frames is not None:
            labels = labels[labels["frame"].isin(frames)]
        rows_by_frame = defaultdict(list)
        for target_index, target in enumerate(targets):
            stored_indices = find_target_indices(target, self._dataset.targets, self.path)
            for row in labels[labels["target"].isin(stored_indices)].to_dict("records"):
                rows_by_frame[row["frame"]].append((target_index, row))
        for frame in chain(*self._dataset.shards) if frames is None else frames:
            yield self._build_sample(frame, rows_by_frame.get(frame, []), seed)

    def iter_sequence_samples(self) -> Iterator[ImageSample]:
        """Yield every frame without annotations, and with its time if it is part of a sequence."""
        labels = self._dataset.columns("frame", "sequence", "time").drop_duplicates("frame")
        has_sequences = self._dataset.manifest.recipe.sequence.frames > 1
        for frame, sequence, time in labels.itertuples(index=False):
            sample = self._build_sample(frame, [], None)
            yield sample._replace(time=time, sequence=sequence) if has_sequences else sample

    def _build_sample(
        self, frame: int, indexed_rows: Sequence[tuple[int, Any]], seed: int | None
    ) -> ImageSample:
        name, load = f"{frame:06d}", partial(_load_frame, self._dataset, frame, seed)
        if not indexed_rows:
            return ImageSample(name, None, load, path=self.path)
        rows = [row for _, row in indexed_rows]
        if self._dataset.manifest.recipe.augment:  # a geometric transform changes the labels
            labeled_image = _composite_frame(self._dataset, frame, seed)
            camera = labeled_image.camera
            poses = [labeled_image.instances[row["instance"]].body_to_camera for row in rows]
        else:
            camera = parse_row_camera(rows[0], self._dataset.manifest.camera)
            camera = camera.scale_resolution(rows[0]["traced_scale"])
            poses = list(map(parse_row_pose, rows))
        annotations = [
            Annotation(target_index, pose, visible_fraction=row["visible_fraction"])
            for (target_index, row), pose in zip(indexed_rows, poses, strict=True)
        ]
        return ImageSample(name, camera, load, annotations, self.path)


@lru_cache(maxsize=1)  # the instances of one image are processed consecutively
def _load_frame(dataset: Dataset, frame: int, seed: int | None) -> tuple[Array, Camera]:
    labeled_image = _composite_frame(dataset, frame, seed)
    return labeled_image.image, labeled_image.camera


def _composite_frame(dataset: Dataset, frame: int, seed: int | None) -> LabeledImage:
    from earthshine.dataset_tools.frame_compositing import finish  # imports torch

    return finish(dataset, frame, seed=seed)

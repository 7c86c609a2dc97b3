"""YOLO pose, as Ultralytics reads it: a text file of normalized coordinates for each image."""

import logging
from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path

import numpy as np
import yaml

from earthshine.common.file_io import write_text
from earthshine.dataset_tools.dataset import Dataset
from earthshine.dataset_tools.formats.coco import get_keypoints_with_visibility
from earthshine.dataset_tools.formats.protocols import DatasetWriter
from earthshine.dataset_tools.labeled_image import InstanceLabels, LabeledImage
from earthshine.dataset_tools.splits import get_frame_split
from earthshine.geometry.array_ops import Array
from earthshine.imaging.image_io import write_image

log = logging.getLogger(__name__)

_SPLIT_DIRECTORIES = {"train": "train", "validation": "val", "test": "test"}


class YoloWriter(DatasetWriter):
    def write_frame(self, labeled_image: LabeledImage, dataset: Dataset, directory: Path) -> str:
        split = _choose_directory(dataset, labeled_image.frame)
        name = f"{labeled_image.frame:06d}"
        write_image(directory / "images" / split / f"{name}.png", labeled_image.image)
        size = np.array([labeled_image.camera.width, labeled_image.camera.height])
        lines = [
            _format_label_line(
                instance, instance.visible_box, size, _get_max_keypoint_count(dataset)
            )
            for instance in labeled_image.instances
            if instance.visible_box is not None
        ]
        write_text(directory / "labels" / split / f"{name}.txt", "".join(lines))
        return split

    def write_index(self, records: Sequence[str], dataset: Dataset, directory: Path) -> None:
        split_paths = {
            split: f"images/{split}"
            for split in _SPLIT_DIRECTORIES.values()
            if split in set(records)
        }
        for required in ("train", "val"):
            if required not in split_paths:
                split_paths[required] = next(iter(split_paths.values()))
                log.warning(
                    "Ultralytics needs `%s`, and %s has too few frames or sequences for one, so "
                    "data.yaml names %s twice: its validation scores will be of training images",
                    *(required, dataset.folder, split_paths[required]),
                )
        # With no flip_idx, the trainer does not mirror images, which no pose can produce.
        content = split_paths | {
            "kpt_shape": [_get_max_keypoint_count(dataset), 3],
            "names": dict(enumerate(target.name for target in dataset.targets)),
        }
        write_text(
            directory / "data.yaml", yaml.safe_dump(content, sort_keys=False, allow_unicode=True)
        )


def _choose_directory(dataset: Dataset, frame: int) -> str:
    is_substitute = frame in _find_substitute_validation_frames(dataset)
    return _SPLIT_DIRECTORIES["validation" if is_substitute else get_frame_split(dataset, frame)]


@lru_cache(maxsize=1)
def _find_substitute_validation_frames(dataset: Dataset) -> range:
    """Return the last sequence's frames, if there are several and none is for validation."""
    length = dataset.manifest.recipe.sequence.frames
    last_frame = dataset.shards[-1][-1]
    start = last_frame - last_frame % length
    splits = (get_frame_split(dataset, frame) for shard in dataset.shards for frame in shard)
    if start <= dataset.shards[0].start or "validation" in splits:
        return range(0)
    return range(start, start + length)


def _get_max_keypoint_count(dataset: Dataset) -> int:
    return max(len(target.keypoints) for target in dataset.targets)


def _format_label_line(
    instance: InstanceLabels, box: Array, size: Array, keypoint_count: int
) -> str:
    corners = (box + 0.5) / size
    keypoints = get_keypoints_with_visibility(instance) / (*size, 1)
    padded = np.pad(keypoints, ((0, keypoint_count - len(keypoints)), (0, 0)))
    numbers = [*corners.mean(axis=0), *np.ptp(corners, axis=0), *padded.ravel()]
    return " ".join([str(instance.row["target"]), *(f"{number:.7g}" for number in numbers)]) + "\n"

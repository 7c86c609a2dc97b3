"""Reading SPEED+ and SPEED (2019): one target, one camera, and JSON lists of poses."""

import logging
from collections import Counter
from collections.abc import Sequence
from functools import partial
from itertools import groupby
from pathlib import Path
from typing import Any

import numpy as np

from earthshine.common import limits
from earthshine.common.errors import UserError, format_names, wrap_parse_errors
from earthshine.common.yaml_io import parse_json
from earthshine.dataset_tools.discovery import (
    find_nearby_file,
    load_nearby_camera,
    load_nearby_targets,
)
from earthshine.dataset_tools.formats.label_images import ImageIndex, load_checked_image
from earthshine.dataset_tools.formats.protocols import DatasetReader, Purpose, get_only_target
from earthshine.dataset_tools.labels import validate_pose
from earthshine.dataset_tools.samples import Annotation, ImageSample
from earthshine.dataset_tools.splits import SPLITS
from earthshine.geometry.camera import Camera
from earthshine.geometry.pose import Pose
from earthshine.geometry.pose_errors import ZERO_POSE_ERROR, PoseError
from earthshine.targets.target import Target

log = logging.getLogger(__name__)

POSITION_KEY = "r_Vo2To_vbs_true"
QUATERNION_KEY = "q_vbs2tango_true"
_QUATERNION_KEY_2019 = "q_vbs2tango"
PIXEL_PITCH_M = 5.86e-6  # SPEED's, in metres. It only gives the focal lengths a unit.
_FOCAL_LENGTH_2019_PX = 0.0176 / PIXEL_PITCH_M
_CAMERA_2019 = Camera(
    width=1920, height=1200, fx=_FOCAL_LENGTH_2019_PX, fy=_FOCAL_LENGTH_2019_PX, cx=960, cy=600
)
# The label accuracy of the real images of SPEED+. Smaller errors count as 0.
_SPEED_PLUS_ACCURACY = PoseError(rotation=np.radians(0.169), position=0.002173)
_REAL_IMAGE_DOMAINS = ("lightbox", "sunlamp")


class SpeedReader(DatasetReader):
    """Reads a label file, a domain's directory, or a directory that holds one domain."""

    format_name = "speed"

    @staticmethod
    def matches_layout(path: Path) -> bool:
        if path.is_file():
            return path.suffix.lower() == ".json"
        return bool(_list_label_files(path) or _list_domains(path))

    def read_targets(self) -> list[Target]:
        directory, _ = _locate_domain(self.path)
        return load_nearby_targets(directory)

    def read_samples(
        self, targets: Sequence[Target], purpose: Purpose, camera: Camera | None = None
    ) -> list[ImageSample]:
        get_only_target(self.path, targets)
        directory, files = _locate_domain(self.path)
        if purpose == "train" and not self.path.is_file():
            files = _select_training_files(files)
        camera = camera or _load_domain_camera(directory)
        has_real_images = directory.resolve().name.lower() in _REAL_IMAGE_DOMAINS
        accuracy = _SPEED_PLUS_ACCURACY if has_real_images else ZERO_POSE_ERROR
        is_whole_domain = not self.path.is_file() and files == _list_label_files(directory)
        return [
            ImageSample(
                name,
                camera,
                partial(load_checked_image, path, camera),
                [Annotation(0, pose, label_accuracy=accuracy)],
                path,
                split=split,
            )
            for name, pose, path, split in _read_labeled_images(directory, files, is_whole_domain)
        ]


def _load_domain_camera(directory: Path) -> Camera:
    """SPEED (2019) has no camera file: its intrinsics are published constants."""
    if _is_2019_layout(directory) and not find_nearby_file(directory, "camera.json"):
        return _CAMERA_2019
    return load_nearby_camera(directory)


def _select_training_files(files: list[Path]) -> list[Path]:
    if [file.stem for file in files] == ["test"]:
        raise UserError(
            f"{files[0].parent} has only test labels, and a run trained on them cannot be scored "
            f"on them; to train on them anyway, name {files[0]}"
        )
    return [file for file in files if file.stem in ("train", "validation")] or files


def _read_labeled_images(
    directory: Path, files: list[Path], is_whole_domain: bool
) -> list[tuple[str, Pose, Path, str]]:
    """Return each label's name, pose, image path and split. The image may be missing."""
    labels = []
    for image_directory, group in groupby(files, _get_image_directory):
        images = ImageIndex([image_directory])
        group_labels = [
            (name, pose, images.find_path(name), file.stem)
            for file in group
            for name, pose in read_named_labels(file)
        ]
        if is_whole_domain:
            images.warn_unlabeled((image_path for _, _, image_path, _ in group_labels), directory)
        labels += group_labels
    counts = Counter(image_path for _, _, image_path, _ in labels)
    if repeated := [image_path.name for image_path, count in counts.items() if count > 1]:
        raise UserError(
            f"{directory} has several labels for {format_names(repeated, 10)}; "
            "keep one for each image, or name one label file"
        )
    return labels


def _get_image_directory(label_file: Path) -> Path:
    directory = label_file.parent / "images"
    return directory / label_file.stem if _is_2019_layout(label_file.parent) else directory


def read_named_labels(path: Path) -> list[tuple[str, Pose]]:
    """Return what `read_speed_labels` does, but require each entry's `filename`."""
    labels = read_speed_labels(path)
    if unnamed := [number for number, (name, _) in enumerate(labels, start=1) if not name]:
        raise UserError(f"{path}: entry {format_names(unnamed, 10)} has no filename; add it")
    return labels


def read_speed_labels(path: Path) -> list[tuple[str, Pose]]:
    """Return each image's file name, or "", and `body_to_camera`, in the file's order."""
    with wrap_parse_errors(
        path, f"a SPEED label file: a JSON list of filename, {QUATERNION_KEY}, {POSITION_KEY}"
    ):
        entries = parse_json(limits.read_bytes_within_limit(limits.MAX_DATA_BYTES, path))
        if not isinstance(entries, list) or not entries:
            raise ValueError("it is not a list of labels")
        labels = [_pop_label(entry, number) for number, entry in enumerate(entries, start=1)]
    if unused_keys := sorted({key for entry in entries for key in entry}):
        log.warning("%s: these keys are not used: %s", path, format_names(unused_keys))
    return labels


def _pop_label(entry: Any, number: int) -> tuple[str, Pose]:
    """Return an entry's file name and pose, and remove the keys that give them."""
    try:
        wxyz = entry.pop(_QUATERNION_KEY_2019, None) or entry.pop(QUATERNION_KEY)
        quaternion = list(map(float, wxyz))
        position = list(map(float, entry.pop(POSITION_KEY)))
    except KeyError as error:
        raise ValueError(f"entry {number} lacks {error}") from error
    except (AttributeError, TypeError, ValueError) as error:
        raise ValueError(f"entry {number} is not an object with lists of numbers") from error
    return str(entry.pop("filename", "")), validate_pose(quaternion, position, f"entry {number}")


def _locate_domain(path: Path) -> tuple[Path, list[Path]]:
    """Return the domain's directory and label files. `path` is one of those, or their parent."""
    if path.is_file():
        return path.parent, [path]
    domains = [path] if _list_label_files(path) else _list_domains(path)
    if len(domains) > 1:
        raise UserError(f"{path} has several domains; name one of {', '.join(map(str, domains))}")
    return domains[0], _list_label_files(domains[0])


def _list_domains(directory: Path) -> list[Path]:
    return [
        images.parent
        for images in sorted(directory.glob("*/images"))
        if _list_label_files(images.parent)
    ]


def _is_2019_layout(directory: Path) -> bool:
    return any((directory / "images" / split).is_dir() for split in ("train", "real"))


def _list_label_files(directory: Path) -> list[Path]:
    # The test files of 2019 hold no poses.
    splits = ("train", "real") if _is_2019_layout(directory) else SPLITS
    return [path for split in splits if (path := directory / f"{split}.json").is_file()]

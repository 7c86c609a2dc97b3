"""The directories of a BOP dataset, and which of its splits a command uses."""

import logging
import os
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from earthshine.common.errors import UserError, format_names
from earthshine.dataset_tools.formats.protocols import Purpose

log = logging.getLogger(__name__)

LABEL_FILE = "scene_gt.json"
CAMERA_FILE = "scene_camera.json"
# T-LESS has no `models`, and bop_toolkit takes its CAD models by default.
_MODEL_DIRECTORIES = ("models", "models_cad", "models_reconst", "models_eval")
_DEFAULT_SENSOR = "primesense"  # bop_toolkit's, for T-LESS and HB


def normalize_path(path: Path) -> Path:
    """Return `path` absolute and without `..`. Links are not resolved: their names matter."""
    return Path(os.path.normpath(path.absolute()))


def find_scenes(path: Path) -> list[Path]:
    """Return the absolute scene directories, labelled or not, of a scene, split or dataset."""
    directory = normalize_path(path)
    for depth in range(3):
        patterns = ("*/" * depth + name for name in ("scene_gt*.json", "scene_camera*.json"))
        if scenes := {file.parent for pattern in patterns for file in directory.glob(pattern)}:
            return sorted(scenes)
    return []


def find_root(path: Path) -> Path:
    """Return the directory of the dataset that `path` is, or is part of."""
    return find_scenes(path)[0].parent.parent


def find_models(root: Path, for_scoring: bool = False) -> Path | None:
    """Return the directory of a dataset's meshes, if it has one."""
    names = ("models_eval",) * for_scoring + _MODEL_DIRECTORIES
    return next(filter(Path.is_dir, map(root.joinpath, names)), None)


def get_split_kind(split: Path) -> str:
    """Return `test`, `val` or `train`: the last for any split that is neither of the others."""
    return next((kind for kind in ("test", "val") if split.name.lower().startswith(kind)), "train")


def select_scenes(path: Path, purpose: Purpose) -> list[Path]:
    """Return the labelled scenes to use.

    Of a whole dataset, training takes every split but the test splits. Scoring takes one split,
    since scene numbers repeat between splits.
    """
    scenes = find_scenes(path)
    if normalize_path(path) == scenes[0].parent.parent:
        splits = _group_by_split(scenes)
        if purpose == "train":
            return _select_training_scenes(path, splits)
        scenes = splits[_select_test_split(path, list(splits))]
    if problem := _describe_unreadable(scenes):
        raise UserError(f"{problem}; {_suggest_splits(scenes[0].parent)}")
    return scenes


def _group_by_split(scenes: Sequence[Path]) -> dict[Path, list[Path]]:
    splits = defaultdict(list)
    for scene in scenes:
        splits[scene.parent].append(scene)
    return splits


def _select_test_split(path: Path, splits: Sequence[Path]) -> Path:
    groups = (
        [split for split in splits if get_split_kind(split) == kind]
        for kind in ("test", "val", "train")
    )
    candidates = next(filter(None, groups))
    default_name = f"{get_split_kind(candidates[0])}_{_DEFAULT_SENSOR}"
    defaults = [split for split in candidates if split.name == default_name]
    if len(candidates) > 1 and (not defaults or default_name.startswith("train")):
        names = ", ".join(str(path / split.name) for split in candidates)
        raise UserError(f"{path} has several splits to score; name one of {names}")
    return (defaults or candidates)[0]


def _select_training_scenes(path: Path, splits: dict[Path, list[Path]]) -> list[Path]:
    candidates = [scenes for split, scenes in splits.items() if get_split_kind(split) != "test"]
    if not candidates:
        raise UserError(f"{path} has only test scenes; name a directory of training scenes")
    problems = [problem for scenes in candidates if (problem := _describe_unreadable(scenes))]
    labelled = [scene for scenes in candidates for scene in scenes if _has_labels(scene)]
    if not labelled:
        raise UserError(f"{problems[0]}; name a directory of training scenes that have labels")
    for problem in problems:
        log.warning("Left out of training: %s", problem)
    return labelled


def _has_labels(scene: Path) -> bool:
    return (scene / LABEL_FILE).is_file()


def _describe_unreadable(scenes: Sequence[Path]) -> str:
    """Return why some scenes of one split have no labels that can be read, or an empty string."""
    unlabelled = [scene for scene in scenes if not _has_labels(scene)]
    if not unlabelled:
        return ""
    sensor_files = [
        file.name
        for pattern in ("scene_gt_*.json", "scene_camera_*.json")
        for file in sorted(unlabelled[0].glob(pattern))
        if not file.name.startswith(("scene_gt_info", "scene_gt_coco"))
    ]
    if sensor_files:
        return (
            f"{unlabelled[0]} has BOP's multi-sensor layout ({', '.join(sensor_files)}), which is "
            f"read only once one sensor's files are named {LABEL_FILE}, scene_camera.json and rgb"
        )
    if len(unlabelled) == len(scenes) > 1:
        return f"{scenes[0].parent} has no labels ({LABEL_FILE}), which a benchmark may withhold"
    names = format_names(scene.name for scene in unlabelled)
    return f"{scenes[0].parent} has no labels ({LABEL_FILE}) for scene {names}"


def _suggest_splits(unreadable_split: Path) -> str:
    labelled = {file.parent.parent for file in unreadable_split.parent.glob(f"*/*/{LABEL_FILE}")}
    held_out = [
        str(split)
        for split in sorted(labelled - {unreadable_split})
        if get_split_kind(split) != "train"
    ]
    return f"name {' or '.join(held_out)} instead" if held_out else "name scenes that have labels"

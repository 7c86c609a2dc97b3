"""Finding the camera and target files that lie beside images, or in a parent directory."""

import logging
from functools import lru_cache
from pathlib import Path

from earthshine.common.errors import UserError, format_names
from earthshine.geometry.camera import Camera
from earthshine.geometry.camera_io import load_camera
from earthshine.targets.target import Target
from earthshine.targets.target_io import load_target

log = logging.getLogger(__name__)

_CAMERA_FILE_NAMES = ("camera.json", "camera.yaml", "camera.yml", "camera.xml")


def find_nearby_file(directory: Path, *names: str, level_count: int = 2) -> Path | None:
    """Return the first of `names` in the nearest of `level_count` directories, going upward."""
    paths = (
        directory.joinpath(*[".."] * level, name) for level in range(level_count) for name in names
    )
    return next(filter(Path.is_file, paths), None)


def load_nearby_camera(directory: Path, level_count: int = 2) -> Camera:
    """Return the camera of the nearest camera file. Raises `UserError` if there is none."""
    if path := find_nearby_file(directory, *_CAMERA_FILE_NAMES, level_count=level_count):
        _warn_of_unused_cameras(path)
        return load_camera(path)
    raise UserError(f"{directory} has no camera.json; add one, or name a calibration with --camera")


def load_nearby_targets(directory: Path) -> list[Target]:
    """Return the target of the nearest target.yaml, or an empty list."""
    path = find_nearby_file(directory, "target.yaml")
    return [load_target(path)] if path else []


@lru_cache  # once for a directory, not for each of its images
def _warn_of_unused_cameras(path: Path) -> None:
    other_names = (name for name in _CAMERA_FILE_NAMES if name != path.name)
    if unused_names := [name for name in other_names if path.with_name(name).exists()]:
        log.warning("%s is used, not %s; choose with --camera", path, format_names(unused_names))

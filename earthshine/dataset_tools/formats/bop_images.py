"""What a BOP dataset provides for one image file, without reading its labels."""

from functools import lru_cache
from pathlib import Path

from earthshine.common.errors import wrap_parse_errors
from earthshine.dataset_tools.formats.bop_layout import CAMERA_FILE, normalize_path
from earthshine.dataset_tools.formats.bop_scene import BopScene
from earthshine.dataset_tools.formats.bop_targets import find_target_list
from earthshine.dataset_tools.formats.label_images import load_checked_image
from earthshine.geometry.array_ops import Array
from earthshine.geometry.camera import Camera


def find_scene_directory(image_path: Path) -> Path | None:
    """Return the directory of the BOP scene that holds `image_path`, if it is in one."""
    directory = normalize_path(image_path).parent.parent
    return directory if (directory / CAMERA_FILE).is_file() else None


def is_label_image(image_path: Path) -> bool:
    """Return whether `image_path` is a depth map or mask of a BOP scene."""
    is_label_directory = image_path.parent.name in ("depth", "mask", "mask_visib")
    return is_label_directory and find_scene_directory(image_path) is not None


def load_with_scene_camera(image_path: Path) -> tuple[Array, Camera]:
    """Return an image of a BOP scene, and its camera from scene_camera.json."""
    camera_path = normalize_path(image_path).parent.parent / CAMERA_FILE
    with wrap_parse_errors(camera_path, f"the camera of {image_path.name}"):
        scene = _open_cached_scene(camera_path.parent, camera_path.stat().st_mtime_ns)
        return load_checked_image(image_path, scene.read_camera(int(image_path.stem), image_path))


def read_instance_counts(image_path: Path) -> dict[int, int] | None:
    """Return `inst_count` by object id for an image file, from its dataset's targets file.

    An image that the file does not list gives an empty dictionary. The result is None if the
    image is not in a BOP scene, or if no targets file gives counts for its split.
    """
    directory = find_scene_directory(image_path)
    if not (directory and directory.name.isdecimal() and image_path.stem.isdecimal()):
        return None
    target_list = find_target_list(directory.parent)
    if not (target_list and target_list.has_counts):
        return None
    return target_list.images.get((int(directory.name), int(image_path.stem)), {})


@lru_cache(maxsize=1)
def _open_cached_scene(directory: Path, mtime_ns: int) -> BopScene:
    """`mtime_ns` is only part of the cache key."""
    return BopScene(directory)

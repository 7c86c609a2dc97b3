"""Unlabeled `ImageSample`s from image files, directories and videos."""

from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache, partial
from pathlib import Path
from typing import NoReturn

from earthshine.common.errors import UserError
from earthshine.dataset_tools.discovery import load_nearby_camera
from earthshine.dataset_tools.formats import bop_images
from earthshine.dataset_tools.input_listing import VIDEO_SUFFIXES, list_media_files
from earthshine.dataset_tools.samples import ImageSample
from earthshine.geometry.array_ops import Array
from earthshine.geometry.camera import Camera
from earthshine.imaging.image_headers import list_tiff_pages
from earthshine.imaging.image_io import check_input_image, read_image


def list_inputs(sources: Sequence[str | Path]) -> dict[str, Path]:
    """Return each image or video file by name: relative if those are unique, or else the path."""
    if not sources:
        raise UserError("name at least one image, directory or video")
    _load_camera_near.cache_clear()  # a new job: the files may have changed
    named_files = [pair for path in map(Path, sources) for pair in _list_named_files(path)]
    files = {path: name for name, path in named_files}
    if len(set(files.values())) == len(files):
        return {name: path for path, name in files.items()}
    return {path.as_posix(): path for path in files}


def _list_named_files(path: Path) -> list[tuple[str, Path]]:
    if not path.exists():
        raise UserError(f"{path}: no such file or directory; name images, directories or videos")
    if not path.is_dir():
        return [(path.name, path)]
    return [(name, path / name) for name in list_media_files(path)]


def is_video(path: Path) -> bool:
    return path.suffix.lower() in VIDEO_SUFFIXES


def find_camera(path: Path, camera: Camera | None) -> Camera | None:
    """Return `camera`, or else that of a file near `path`. None if BOP's labels give it."""
    if camera or bop_images.find_scene_directory(path):
        return camera
    return _load_camera_near(path.parent)


def check_cameras(files: dict[str, Path], camera: Camera | None) -> None:
    """Raise `UserError` if one of `files` has no usable camera."""
    for path in files.values():
        find_camera(path, camera)


@lru_cache(maxsize=4096)
def _load_camera_near(directory: Path) -> Camera:
    """Cached, so that a camera file is parsed and warned of once for a directory's images."""
    return load_nearby_camera(directory, level_count=3)


def iter_input_images(name: str, path: Path, camera: Camera | None) -> Iterator[ImageSample]:
    """Yield the file's image, or each frame of a video or TIFF stack as `NAME#000000` and on."""
    read_counts = partial(bop_images.read_instance_counts, path)
    for sample in _iter_file_samples(name, path, find_camera(path, camera)):
        yield sample._replace(path=path, read_instance_counts=read_counts)


def _iter_file_samples(name: str, path: Path, camera: Camera | None) -> Iterator[ImageSample]:
    if camera is None:
        yield ImageSample(name, None, partial(bop_images.load_with_scene_camera, path))
    elif is_video(path):
        yield from _iter_video_samples(name, path, camera)
    elif len(pages := list_tiff_pages(path)) > 1:
        for index, page in enumerate(pages):
            read = partial(read_image, path, page)
            load = partial(_load_image, read, camera, f"{path}#{index:06d}")
            yield ImageSample(f"{name}#{index:06d}", camera, load)
    else:  # a TIFF's one image may come after its thumbnail
        read = partial(read_image, path, pages[0] if pages else None)
        yield ImageSample(name, camera, partial(_load_image, read, camera, path))


def _iter_video_samples(name: str, path: Path, camera: Camera) -> Iterator[ImageSample]:
    from earthshine.dataset_tools.video_frames import read_frames  # PyAV is slow to import

    try:
        for index, frame in enumerate(read_frames(path)):
            load = partial(_load_image, frame.load, camera, f"{path}#{index:06d}")
            yield ImageSample(f"{name}#{index:06d}", camera, load, time=frame.time)
    except UserError as error:
        yield ImageSample(name, camera, partial(_raise_error, error))


def _load_image(read: Callable[[], Array], camera: Camera, source: object) -> tuple[Array, Camera]:
    image = read()
    check_input_image(image, camera, source)
    return image, camera


def _raise_error(error: UserError) -> NoReturn:
    raise error

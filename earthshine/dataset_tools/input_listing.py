"""Finding the images and videos under a directory, and naming whatever else is there."""

import logging
import os
from collections.abc import Iterator
from pathlib import Path

from earthshine.common.errors import UserError, format_names
from earthshine.common.file_io import IMAGE_SUFFIXES
from earthshine.dataset_tools.formats import bop_images

log = logging.getLogger(__name__)

OVERLAY_SUFFIX = ".overlay.jpg"
VIDEO_SUFFIXES = (
    *(".mp4", ".m4v", ".mov", ".avi", ".mkv", ".webm", ".mpg", ".mpeg", ".ts", ".mts", ".m2ts"),
    *(".wmv", ".flv", ".mxf", ".ogv", ".3gp", ".y4m", ".h264", ".h265", ".hevc", ".mjpeg", ".mjpg"),
)
_METADATA_SUFFIXES = (".json", ".yaml", ".yml", ".xml", ".csv", ".tsv", ".txt", ".md", ".npz")


def list_media_files(directory: Path) -> list[str]:
    """Return the sorted relative paths of the images and videos under `directory`.

    Hidden files and metadata are no input. Any other file that is skipped is named in the log.
    """
    names, derived, skipped = [], [], []
    for path in _walk_files(directory):
        name, suffix = path.relative_to(directory).as_posix(), path.suffix.lower()
        if name.endswith((OVERLAY_SUFFIX, ".overlay.mp4")) or bop_images.is_label_image(path):
            derived.append(name)
        elif suffix in IMAGE_SUFFIXES or suffix in VIDEO_SUFFIXES:
            names.append(name)
        elif suffix not in _METADATA_SUFFIXES:
            skipped.append(name)
    if not names:
        other_files = f", only {format_names(skipped + derived, 5)}" if skipped or derived else ""
        raise UserError(
            f"{directory} holds no images or videos{other_files}; "
            f"name a directory of {', '.join(IMAGE_SUFFIXES[:4])} or video files"
        )
    if derived:
        log.info(
            "%s: skipped overlays, masks or depth maps: %s", directory, format_names(derived, 3)
        )
    if skipped:
        log.warning("%s: skipped, as no image or video: %s", directory, format_names(skipped, 20))
    return sorted(names)


def _walk_files(directory: Path) -> Iterator[Path]:
    """Yield the files that are not hidden. Symbolic links are followed, to each directory once."""
    visited = {directory.resolve()}
    for parent, subdirectories, files in os.walk(
        directory, onerror=_warn_unreadable, followlinks=True
    ):
        yield from (Path(parent, name) for name in sorted(files) if not name.startswith("."))
        candidates = [Path(parent, name) for name in sorted(subdirectories) if name[0] != "."]
        subdirectories.clear()
        for path in sorted(candidates, key=Path.is_symlink):
            if (resolved := path.resolve()) in visited:
                log.warning("skipped %s, since %s is read under another name", path, resolved)
            else:
                visited.add(resolved)
                subdirectories.append(path.name)


def _warn_unreadable(error: OSError) -> None:
    log.warning("skipped %s: %s", error.filename, error.strerror)

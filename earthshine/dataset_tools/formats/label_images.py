"""Finding and loading the image files that a label file names."""

import logging
from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path

from earthshine.common.errors import UserError, format_names
from earthshine.common.file_io import IMAGE_SUFFIXES
from earthshine.geometry.array_ops import Array
from earthshine.geometry.camera import Camera
from earthshine.imaging.image_io import check_input_image, read_image

log = logging.getLogger(__name__)


def load_checked_image(path: Path, camera: Camera) -> tuple[Array, Camera]:
    """Return the image and `camera`. Raises `UserError` if it is unreadable or of another size."""
    image = read_image(path)
    check_input_image(image, camera, path)
    return image, camera


class ImageIndex:
    """The images in some directories, of which the first takes precedence."""

    def __init__(self, directories: Sequence[Path]) -> None:
        self._directories = directories
        self._paths_by_stem: dict[Path, dict[str, list[Path]]] = {}

    def find_path(self, name: str) -> Path:
        """Return the file that a label names, with or without its extension. It may not exist."""
        # `predict` quotes a name that a spreadsheet would run as a formula.
        for spelling in dict.fromkeys([name, name.removeprefix("'")]):
            for directory in self._directories:
                if (path := directory / spelling.replace("\\", "/")).is_file():
                    return path
                matches = self._list_images(path.parent).get(path.name, [])
                if len(matches) > 1:
                    raise UserError(
                        f"the label '{name}' matches {format_names(matches)}; add its extension"
                    )
                if matches:
                    return matches[0]
        return self._directories[0] / name

    def warn_unlabeled(self, labeled: Iterable[Path], source: object) -> None:
        """Name the images in the directories that are not among `labeled`."""
        images = {
            path
            for directory in self._directories
            for paths in self._list_images(directory).values()
            for path in paths
        }
        if unlabeled := sorted(path.name for path in images.difference(labeled)):
            log.warning("%s has no label for these images: %s", source, format_names(unlabeled, 10))

    def _list_images(self, directory: Path) -> dict[str, list[Path]]:
        if directory not in self._paths_by_stem:
            paths_by_stem: dict[str, list[Path]] = defaultdict(list)
            self._paths_by_stem[directory] = paths_by_stem
            for path in sorted(directory.glob("[!.]*")):
                if path.suffix.lower() in IMAGE_SUFFIXES:
                    paths_by_stem[path.stem].append(path)
        return self._paths_by_stem[directory]

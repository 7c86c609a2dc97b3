"""Image file headers, read without decoding the pixels."""

import math
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

from PIL import Image, ImageSequence, UnidentifiedImageError

_SUBFILE_TYPE_TAG, _ORIENTATION_TAG = 254, 274
_THUMBNAIL_OR_MASK = 0b101  # bits of the subfile type


class ImageHeader(NamedTuple):
    pixel_count: float = 0
    orientation: int = 1
    """A TIFF's orientation tag, from 1 to 8."""
    white_level: int | None = None
    """A PGM's or PPM's maximum value, where OpenCV does not scale it to the full range."""
    ifd_offset: int = 0
    """The byte offset of this TIFF page's image file directory."""


def read_first_header(path: Path) -> tuple[ImageHeader, bool]:
    """Return the first page's header, and whether a stack or an animation has more pages.

    A format that Pillow lacks, such as HDR, gets the defaults.
    """
    try:
        with _open_image(path) as image:
            header = _get_header(image)
            if image.format == "TIFF":
                return header, any(page != header for page in _iterate_pages(image))
            # A camera's JPEG, which Pillow calls MPO, has its preview as a second frame.
            return header, image.format != "MPO" and getattr(image, "is_animated", False)
    except UnidentifiedImageError:
        return ImageHeader(), False
    except Image.DecompressionBombError:
        return ImageHeader(math.inf), False


def list_tiff_pages(path: Path) -> list[ImageHeader]:
    """Return the headers of a TIFF's images, without thumbnails. Empty for any other file."""
    if path.suffix.lower() in (".tif", ".tiff"):
        with suppress(Exception), _open_image(path) as image:  # `read_image` reports the cause
            return list(_iterate_pages(image))
    return []


@contextmanager
def _open_image(path: Path) -> Iterator[Any]:
    with warnings.catch_warnings(action="ignore"), Image.open(path) as image:
        yield image


def _iterate_pages(tiff: Any) -> Iterator[ImageHeader]:
    for _ in ImageSequence.Iterator(tiff):
        if not tiff.tag_v2.get(_SUBFILE_TYPE_TAG, 0) & _THUMBNAIL_OR_MASK:
            yield _get_header(tiff)


def _get_header(image: Any) -> ImageHeader:
    pixel_count = image.width * image.height
    if image.format == "TIFF":
        return ImageHeader(
            pixel_count, image.tag_v2.get(_ORIENTATION_TAG, 1), None, image.tag_v2.offset
        )
    return ImageHeader(pixel_count, white_level=_get_white_level(image))


def _get_white_level(image: Any) -> int | None:
    # Pillow gives a maximum value only to these decoders, which it uses for partial ranges.
    if image.format != "PPM" or image.mode == "1" or image.tile[0].codec_name == "raw":
        return None
    decoder, maximum = image.tile[0].codec_name, image.tile[0].args[-1]
    return None if decoder == "ppm_plain" and maximum <= 255 else maximum

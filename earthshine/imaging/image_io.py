"""Reading, writing and converting images."""

import logging
from collections.abc import Sequence
from pathlib import Path

import cv2
import numpy as np

from earthshine.common import limits
from earthshine.common.color import convert_srgb_to_linear
from earthshine.common.errors import UserError, wrap_parse_errors
from earthshine.common.file_io import write_atomically
from earthshine.geometry.array_ops import Array
from earthshine.geometry.camera import Camera
from earthshine.imaging.image_headers import ImageHeader, read_first_header

log = logging.getLogger(__name__)

LUMA_WEIGHTS = (0.299, 0.587, 0.114)
_DECODING_FLAGS = cv2.IMREAD_ANYDEPTH | cv2.IMREAD_ANYCOLOR | cv2.IMREAD_IGNORE_ORIENTATION


def read_image(path: Path, page: ImageHeader | None = None) -> Array:
    """Return (H, W, 1) or (H, W, RGB) in the file's own bit depth, in the order stored.

    A calibration describes the sensor's pixels, so no orientation tag is applied. `page` is one of
    `list_tiff_pages(path)`; without it, a file with several gives its first, with a warning.
    """
    with wrap_parse_errors(path, "a JPEG, PNG or TIFF image"):
        header, has_more_pages = (page, False) if page else read_first_header(path)
        limits.require_within_limit(
            limits.MAX_PIXELS, header.pixel_count, "pixels", path, "scale it down"
        )
        content = _map_tiff_page(path, page) if page else np.fromfile(path, np.uint8)
        if (pixels := cv2.imdecode(content, _DECODING_FLAGS)) is None:
            raise ValueError("it cannot be decoded")
    if has_more_pages:
        log.warning("%s has several frames, and only the first is used", path)
    if header.orientation != 1:
        pixels = _undo_orientation(pixels, header.orientation)
    if header.white_level:
        pixels = quantize_image(pixels / header.white_level, 8 * pixels.itemsize)
    return pixels[..., None] if pixels.ndim == 2 else cv2.cvtColor(pixels, cv2.COLOR_BGR2RGB)


def _map_tiff_page(path: Path, page: ImageHeader) -> Array:
    """Return the file's bytes, mapped copy-on-write, with the header pointing to `page`.

    OpenCV's own page access parses all earlier pages, which is quadratic over a stack.
    """
    content = np.memmap(path, mode="c")
    byte_order = "<" if content[0] == ord("I") else ">"
    is_big_tiff = 43 in content[2:4]
    size = 8 if is_big_tiff else 4  # also the offset of the pointer
    content[size : 2 * size].view(f"{byte_order}u{size}")[0] = page.ifd_offset
    return content


def _undo_orientation(pixels: Array, orientation: int) -> Array:
    """Return a TIFF's stored pixels. OpenCV applies its orientation tag whatever the flags say."""
    if orientation >= 5:
        pixels = pixels.swapaxes(0, 1)
    flipped_axes = {2: (1,), 3: (0, 1), 4: (0,), 6: (0,), 7: (0, 1), 8: (1,)}.get(orientation, ())
    return np.ascontiguousarray(np.flip(pixels, flipped_axes))


def check_input_image(image: Array, camera: Camera, name: object) -> None:
    """Raise `UserError` unless `image` has the camera's size and a known white level."""
    require_camera_size(image, camera, name)
    if not _has_known_white_level(image):
        raise UserError(
            f"{name} has {image.dtype} values from {image.min():g} to {image.max():g}; "
            "save it with 8 or 16 bits, or as floats from 0 to 1"
        )


def _has_known_white_level(image: Array) -> bool:
    if image.dtype.kind != "f":
        return image.itemsize <= 2
    is_mostly_saturated = 2 * (image > 1).sum() > (image > 0).sum()
    return bool(np.isfinite(image).all() and not is_mostly_saturated)


def require_camera_size(image: Array, camera: Camera, name: object) -> None:
    if image.shape[:2] != (camera.height, camera.width):
        raise UserError(
            f"{name} is {image.shape[1]}x{image.shape[0]} but the camera is "
            f"{camera.width}x{camera.height}; use the calibration of these images"
        )


def to_float_image(image: Array, channels: int) -> Array:
    """Return a grey, RGB or RGBA image as float32 (H, W, `channels`), where 1 is saturation."""
    float_image = np.atleast_3d(image)[..., :3].astype(np.float32, copy=False)
    if float_image.shape[2] > channels:
        float_image = cv2.transform(float_image, np.array([LUMA_WEIGHTS]))[..., None]
    if image.dtype.kind in "iu":
        float_image /= np.iinfo(image.dtype).max
    return float_image if float_image.shape[2] == channels else float_image.repeat(3, axis=2)


def to_linear(image: Array) -> Array:
    """Return linear RGB (H, W, 3). Integers are interpreted as sRGB, and floats as linear."""
    float_image = to_float_image(image, 3)
    return float_image if image.dtype.kind == "f" else convert_srgb_to_linear(float_image)


def to_grayscale(rgb: Array) -> Array:
    return (rgb @ np.array(LUMA_WEIGHTS, np.float32))[..., None]


def quantize_image(float_image: Array, bits: int) -> Array:
    """Return unsigned integers of `bits` bits, for values from 0 to 1."""
    return np.round(float_image.clip(0, 1) * (2**bits - 1)).astype(f"uint{bits}")


def encode_image(image: Array, suffix: str, options: Sequence[int] = ()) -> bytes:
    """Return a file's bytes for (H, W), (H, W, 1) or RGB pixels. Floats are stored in 8 bits."""
    pixels = np.atleast_3d(quantize_image(image, 8) if image.dtype.kind == "f" else image)
    bgr = cv2.cvtColor(pixels, cv2.COLOR_RGB2BGR) if pixels.shape[2] == 3 else pixels
    return cv2.imencode(suffix, bgr, options)[1].tobytes()


def write_image(path: Path, image: Array, options: Sequence[int] = ()) -> None:
    """`options` are pairs of an OpenCV `IMWRITE_` flag and its value."""
    with write_atomically(path) as temporary_path:
        temporary_path.write_bytes(encode_image(image, path.suffix, options))

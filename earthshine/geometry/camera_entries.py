"""One key and value of a calibration file, and whether it can affect the projection."""

import math
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from earthshine.geometry.lens_models import MODEL_KEY

_UNSUPPORTED_TERMS = ("s1", "s2", "s3", "s4", "taux", "tauy")
_NEUTRAL_VALUES = {
    **dict.fromkeys((*_UNSUPPORTED_TERMS, "skew", "alphac", "xi", "xoffset", "yoffset"), (0,)),
    **dict.fromkeys(("binningx", "binningy"), (0, 1)),
}
"""Parameters that `Camera` lacks, with the values at which they have no effect."""
_IGNORED_KEY = re.compile(
    # Matched against the key's words, in lower case and joined by underscores.
    r"(^|_)(name|id|serial|version|comments?|notes?|description|date|time|timestamp|timeshift"
    r"|header|rostopic|overlaps|fps|rate|exposure|gain|temperature|rms|errors?|std|flags"
    r"|board|pattern|square_size|marker_size|points|frames|fix_aspect_ratio|aspect_?ratio"
    r"|extrinsics?|imu|rvecs|tvecs|baseline|depth_?scale|pixel_(size|pitch)|sensor_(type|size)"
    r"|(rectification|projection|new_camera)_matrix|do_rectify|nframes|newcameramtx|ret"
    r"|focal_length_mm?|sensor_(width|height)|bits?|channels|aperture|f_number|iso|shutter"
    r"|num|count|year|weight|mass)(_|$)"
    r"|(^|\._)([rpt]|t_(bs|cn_cnm1))$"
)
_FIELD_OF_VIEW_NAME = re.compile(r"[hvd]?fov[xyhv]?(deg)?")
_MAX_FIELD_OF_VIEW_DEG = 150
_MAX_PIXEL_PITCH_M = 1e-3
_MAX_FOCAL_LENGTH_M = 10


class CalibrationEntry(NamedTuple):
    key: str
    """The dotted path, as the file spells it."""
    value: Any

    @property
    def name(self) -> str:
        """The last component of `key`, in lower case and without separators.

        `model.name` counts as `model`.
        """
        *parents, name = re.sub(r"[-_ ]", "", self.key.lower()).split(".")
        is_model_name = name in ("name", "type") and parents and MODEL_KEY.fullmatch(parents[-1])
        return parents[-1] if is_model_name else name

    def __str__(self) -> str:
        return f"{self.key} = {str(self.value)[:60]}"


def is_ignored(entry: CalibrationEntry) -> bool:
    words = re.sub(r"(?<=[a-z])(?=[A-Z])|[- ]", "_", entry.key).lower().replace(".", "_._")
    return bool(_IGNORED_KEY.search(words)) and not MODEL_KEY.fullmatch(entry.name)


def is_neutral(entry: CalibrationEntry) -> bool:
    """Whether `entry` is an unsupported parameter, or ROS's `roi`, at a value with no effect."""
    is_roi_size = entry.key.lower().endswith(("roi.width", "roi.height"))
    neutral_values = (0,) if is_roi_size else _NEUTRAL_VALUES.get(entry.name, ())
    return _convert_number(entry.value) in neutral_values


def is_redundant(entry: CalibrationEntry, has_matrix: bool) -> bool:
    """Whether `entry` restates the intrinsics in another unit, as SPEED+'s `fx` in metres does."""
    number = _convert_number(entry.value) or math.inf
    if entry.name in ("ppx", "ppy"):
        return 0 < number < _MAX_PIXEL_PITCH_M
    if _FIELD_OF_VIEW_NAME.fullmatch(entry.name):
        return number < _MAX_FIELD_OF_VIEW_DEG
    if entry.name == "focallength":
        return number < math.inf  # a single number; a pair is fx, fy
    return has_matrix and entry.name in ("fx", "fy") and number < _MAX_FOCAL_LENGTH_M


def can_affect_projection(entry: CalibrationEntry) -> bool:
    """Whether `entry` holds a non-zero number, also as text such as "-0.1 0.02", or `true`."""
    for item in iterate_items(entry.value):
        words = re.findall(r"[^][\s,;()]+", item) if isinstance(item, str) else [item]
        numbers = list(map(_convert_number, words))
        if isinstance(item, dict) or (any(numbers) and None not in numbers):
            return True
    return False


def parse_numbers(entry: CalibrationEntry) -> list[float]:
    """Return the numbers of `entry`, flattened. Raises `ValueError` for anything else."""
    numbers = []
    for item in iterate_items(entry.value):
        if (number := _convert_number(item)) is None or isinstance(item, bool):
            raise ValueError(
                f"{entry.key} has '{item}'; give a finite number, with a decimal point"
            )
        numbers.append(number)
    return numbers


def iterate_items(value: Any) -> Iterator[Any]:
    if isinstance(value, list):
        for item in value:
            yield from iterate_items(item)
    elif value is not None:
        yield value


def _convert_number(item: Any) -> float | None:
    try:
        number = float(item.replace("\N{MINUS SIGN}", "-") if isinstance(item, str) else item)
    except (TypeError, ValueError, OverflowError):
        return None
    return number if math.isfinite(number) else None

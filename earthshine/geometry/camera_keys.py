"""Mapping the keys of a calibration file to the fields of `Camera`.

Each key is consumed, is known not to affect the projection, or is reported. An unknown key with a
non-zero number may be a lens parameter, so it is an error; any other is returned for a warning.
"""

import math
import re
from collections.abc import Sequence
from typing import Any

from earthshine.common.errors import format_names
from earthshine.geometry.camera_entries import (
    CalibrationEntry,
    can_affect_projection,
    is_ignored,
    is_neutral,
    is_redundant,
    iterate_items,
    parse_numbers,
)
from earthshine.geometry.lens_models import check_coefficients, check_models, is_model_key

_INTRINSICS = ("fx", "fy", "cx", "cy")
_SIZE_FIELDS = ("width", "height")
_COEFFICIENTS = ("k1", "k2", "p1", "p2", "k3", "k4", "k5", "k6")
_MATRIX_NAMES = ("cameramatrix", "camk", "k", "intrinsicmatrix", "intrinsics", "mtx")
_DISTORTION_NAME = re.compile(
    r"d|kc|(dist|distortion)?(coeffs?|coefs|coefficients)|dist|distortion"
)
_FIELDS_BY_NAME = {
    **{name: (name,) for name in (*_SIZE_FIELDS, *_INTRINSICS, *_COEFFICIENTS)},
    **dict.fromkeys(("imagewidth", "nu"), ("width",)),
    **dict.fromkeys(("imageheight", "nv"), ("height",)),
    **dict.fromkeys(("resolution", "imagesize"), _SIZE_FIELDS),
    **dict.fromkeys(("ccx", "ppx"), ("cx",)),
    **dict.fromkeys(("ccy", "ppy"), ("cy",)),
    "intrinsics": _INTRINSICS,
    "focallength": ("fx", "fy"),
    "principalpoint": ("cx", "cy"),
}
_RELATIVE_TOLERANCE = 1e-3  # of a value that a file repeats, perhaps rounded


def parse_entries(entries: Sequence[CalibrationEntry]) -> tuple[dict[str, Any], list[str]]:
    """Return the fields of `Camera`, and the unused keys. Raises `ValueError` for a bad entry."""
    for entry in entries:
        if entry.name.isdecimal() and entry.value is None:  # as YAML parses `{fx: 800,5}`
            raise ValueError(f"'{entry.name}' follows a comma; write numbers with a decimal point")
    relevant = [entry for entry in entries if not is_ignored(entry)]
    models = {entry.key: entry.value for entry in relevant if is_model_key(entry.name, entry.value)}
    parameters = [entry for entry in relevant if entry.key not in models]
    check_models(models)
    values, unknown = _collect_values(parameters)
    missing = [name for name in (*_SIZE_FIELDS, *_INTRINSICS) if name not in values]
    unsupported = [entry for entry in unknown if can_affect_projection(entry)]
    unknown_keys = [entry.key for entry in unknown]
    if missing:
        hint = f" (unknown keys: {format_names(unknown_keys, 8)})" if unknown else ""
        raise ValueError(f"it lacks {', '.join(missing)}{hint}")
    if unsupported:
        raise ValueError(
            f"the camera model has no parameter {format_names(unsupported, 5)}; calibrate without "
            "it, or delete the key if it does not affect the projection"
        )
    coefficients = {name: values.pop(name) for name in _COEFFICIENTS if name in values}
    check_coefficients(coefficients, models, " ".join(map(str, entries)))
    distortion = [coefficients.get(name, 0) for name in _COEFFICIENTS]
    count = 8 if any(distortion[5:]) else 5
    if any(_is_distortion_list(entry) for entry in parameters) and len(coefficients) in (4, 8):
        count = len(coefficients)
    return values | {"distortion": distortion[:count]}, unknown_keys


def _collect_values(
    entries: Sequence[CalibrationEntry],
) -> tuple[dict[str, float], list[CalibrationEntry]]:
    """Return each field's value, and the entries that give none. Repeated fields must agree."""
    has_matrix = any(map(_is_matrix, entries))
    values: dict[str, float] = {}
    source_keys: dict[str, str] = {}
    unknown = []
    for entry in sorted(entries, key=lambda entry: not _is_matrix(entry)):
        if is_neutral(entry) or is_redundant(entry, has_matrix):
            continue
        if (fields := _parse_fields(entry)) is None:
            unknown.append(entry)
            continue
        for name, value in fields.items():
            first = values.setdefault(name, value)
            first_key = source_keys.setdefault(name, entry.key)
            if not math.isclose(first, value, rel_tol=_RELATIVE_TOLERANCE, abs_tol=1e-6):
                raise ValueError(
                    f"{name} is {first:g} in {first_key} but {value:g} in {entry.key}; "
                    "keep one camera, with one value for each parameter"
                )
    return values, unknown


def _parse_fields(entry: CalibrationEntry) -> dict[str, float] | None:
    """Return the fields that `entry` gives, or None if its key is unknown."""
    if _is_matrix(entry):
        return _parse_matrix(entry)
    if _is_distortion_list(entry):
        return _parse_distortion(entry)
    if not (fields := _FIELDS_BY_NAME.get(entry.name)):
        return None
    numbers = parse_numbers(entry)
    if len(numbers) != len(fields):
        raise ValueError(f"{entry} does not give {', '.join(fields)}")
    return dict(zip(fields, numbers, strict=True))


def _parse_matrix(entry: CalibrationEntry) -> dict[str, float]:
    match parse_numbers(entry):
        case [fx, 0, cx, 0, fy, cy, 0, 0, 1]:
            return {"fx": fx, "fy": fy, "cx": cx, "cy": cy}
        case [_, skew, _, 0, _, _, 0, 0, 1]:
            raise ValueError(
                f"the camera matrix {entry.key} has skew {skew:g}; calibrate without it"
            )
    raise ValueError(f"the camera matrix {entry} is not [[fx, 0, cx], [0, fy, cy], [0, 0, 1]]")


def _parse_distortion(entry: CalibrationEntry) -> dict[str, float]:
    numbers = parse_numbers(entry)
    if any(numbers) and len(numbers) not in (4, 5, 8, 12, 14) or any(numbers[8:]):
        raise ValueError(
            f"{entry}: give 4, 5 or 8 coefficients, k1 k2 p1 p2 [k3 [k4 k5 k6]], "
            "with no thin-prism or tilt terms"
        )
    return dict(zip(_COEFFICIENTS, numbers, strict=False))


def _is_matrix(entry: CalibrationEntry) -> bool:
    is_kalibr_list = entry.name == "intrinsics" and len(list(iterate_items(entry.value))) != 9
    return entry.name in _MATRIX_NAMES and not is_kalibr_list


def _is_distortion_list(entry: CalibrationEntry) -> bool:
    return bool(_DISTORTION_NAME.fullmatch(entry.name))

"""The CSV formats in which `predict` writes its estimates."""

from __future__ import annotations

import csv
import io
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from earthshine.common.errors import UserError
from earthshine.common.table_io import escape_csv_formula
from earthshine.dataset_tools.image_sources import is_video
from earthshine.dataset_tools.labels import BOX_COLUMNS, POSE_COLUMNS, to_pose_columns
from earthshine.dataset_tools.samples import ImageSample
from earthshine.geometry.array_ops import Array
from earthshine.methods.results import Estimate
from earthshine.targets.bop_models import MM_PER_METER, get_object_ids
from earthshine.targets.target import Target

if TYPE_CHECKING:
    import pandas as pd

_AXES = ("x", "y", "z", "rx", "ry", "rz")
_UPPER_TRIANGLE_INDICES = np.triu_indices(len(_AXES))
_COVARIANCE_COLUMNS = [
    f"cov_{_AXES[i]}_{_AXES[j]}" for i, j in zip(*_UPPER_TRIANGLE_INDICES, strict=True)
]
ESTIMATE_COLUMNS = (
    *("status", "reason", "confidence", *POSE_COLUMNS),
    *("box_score", *BOX_COLUMNS, *_COVARIANCE_COLUMNS),
)
_MIN_FLOAT_LENGTH = 12  # characters; a typed or rounded number has fewer
_PLACEHOLDER_POSE_COLUMNS = dict.fromkeys(POSE_COLUMNS, 0) | {"qw": 1}


class ImagePredictions(NamedTuple):
    input_image: ImageSample
    estimates: Sequence[tuple[Target, Estimate]]
    """At least one for each of `targets`."""
    seconds: float
    targets: Sequence[Target]


class CsvFormat(NamedTuple):
    columns: Sequence[str]
    build_rows: Callable[[ImagePredictions], list[dict[str, Any]]]
    has_header: bool = True
    identify_image: Callable[[Path], object] | None = None
    """Returns the image's identifier in a submission, which must be unique."""


def check_csv_suffix(path: Path) -> None:
    if path.suffix.lower() != ".csv":
        raise UserError(f"{path}: name a file that ends in .csv")


def format_header(columns: Sequence[str]) -> str:
    return ",".join(columns) + "\n"


def format_rows(columns: Sequence[str], rows: Iterable[dict[str, Any]]) -> str:
    """Return CSV lines. A missing value is an empty cell."""
    text = io.StringIO()
    csv.DictWriter(text, columns, lineterminator="\n").writerows(rows)
    return text.getvalue()


def encode_table(text: str) -> bytes:
    """Return UTF-8, with escapes for the bytes of file names that are not UTF-8."""
    return text.encode("utf-8", errors="backslashreplace")


def is_unedited_table(path: Path, columns: Sequence[str]) -> bool:
    """Return whether `path` has exactly this header, and poses at full floating-point precision."""
    with path.open(newline="", encoding="utf-8", errors="replace") as file:
        if file.readline(len(format_header(columns))) != format_header(columns):
            return False
        try:
            rows = csv.DictReader(file, columns, restval="?")
            cells = (row[column] for row in rows for column in POSE_COLUMNS)
            return all(not cell or len(cell) >= _MIN_FLOAT_LENGTH for cell in cells)
        except csv.Error:
            return False


def to_estimate_columns(estimate: Estimate) -> dict[str, Any]:
    """Return the values that `estimate` has for `ESTIMATE_COLUMNS`."""
    row: dict[str, Any] = {
        "status": str(estimate.status),
        "reason": estimate.reason,
        "confidence": estimate.confidence,
    }
    if estimate.body_to_camera:
        row |= to_pose_columns(estimate.body_to_camera)
    if estimate.covariance is not None and np.isfinite(estimate.covariance).all():
        row |= zip(
            _COVARIANCE_COLUMNS, estimate.covariance[_UPPER_TRIANGLE_INDICES].tolist(), strict=True
        )
    if detection := estimate.detection:
        row |= zip(("box_score", *BOX_COLUMNS), [detection.score, *detection.box.flat], strict=True)
    return row


def parse_covariances(table: pd.DataFrame) -> Array:
    """Return the matrices (N, 6, 6) of a table with `ESTIMATE_COLUMNS`."""
    matrices = np.empty((len(table), len(_AXES), len(_AXES)))
    rows, columns = _UPPER_TRIANGLE_INDICES
    matrices[:, rows, columns] = table[_COVARIANCE_COLUMNS].to_numpy(float)
    matrices[:, columns, rows] = matrices[:, rows, columns]
    return matrices


def _build_table_rows(result: ImagePredictions) -> list[dict[str, Any]]:
    image_columns = {
        "image": escape_csv_formula(result.input_image.name),
        "time_s": result.input_image.time,
    }
    return [
        image_columns
        | to_estimate_columns(estimate)
        | {"target": escape_csv_formula(target.name), "reason": escape_csv_formula(estimate.reason)}
        for target, estimate in result.estimates
    ]


def _build_speed_rows(result: ImagePredictions) -> list[dict[str, Any]]:
    """A submission needs a row for every image, so a missing pose is written at the origin."""
    pose = result.estimates[0][1].body_to_camera
    name = result.input_image.name.rpartition("/")[2]
    return [
        {"filename": escape_csv_formula(name)}
        | (to_pose_columns(pose) if pose else _PLACEHOLDER_POSE_COLUMNS)
    ]


def parse_bop_ids(path: Path) -> tuple[int, int]:
    """Return the scene and image ids of a path like `000002/rgb/000003.png`."""
    scene = path.absolute().parent.parent.name
    if is_video(path) or not (scene.isdecimal() and path.stem.isdecimal()):
        raise UserError(f"--format bop: {path} is not named like 000002/rgb/000003.png")
    return int(scene), int(path.stem)


def _build_bop_rows(result: ImagePredictions) -> list[dict[str, Any]]:
    scene_id, image_id = parse_bop_ids(result.input_image.path)
    image_columns = {"scene_id": scene_id, "im_id": image_id, "time": result.seconds}
    object_ids = dict(zip(result.targets, get_object_ids(result.targets), strict=True))
    return [
        image_columns
        | {"obj_id": object_ids[target], "score": estimate.confidence}
        | {
            "R": _join_with_spaces(pose.rotation),
            "t": _join_with_spaces(pose.translation * MM_PER_METER),
        }
        for target, estimate in result.estimates
        if (pose := estimate.body_to_camera)
    ]


def _join_with_spaces(numbers: Array) -> str:
    return " ".join(map(str, numbers.ravel().tolist()))


CSV_FORMATS = {
    "table": CsvFormat(("image", "time_s", "target", *ESTIMATE_COLUMNS), _build_table_rows),
    "speed": CsvFormat(
        ("filename", *POSE_COLUMNS),
        _build_speed_rows,
        has_header=False,
        identify_image=lambda path: path.name,
    ),
    "bop": CsvFormat(
        ("scene_id", "im_id", "obj_id", "score", "R", "t", "time"),
        _build_bop_rows,
        identify_image=parse_bop_ids,
    ),
}

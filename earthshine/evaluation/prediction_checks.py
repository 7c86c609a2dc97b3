"""Validation of a file of predictions. Tables and columns are indexed by the file's line."""

import logging
from pathlib import Path

import numpy as np
import pandas as pd

from earthshine.common.errors import UserError, format_names
from earthshine.common.table_syntax import normalize_number_string
from earthshine.dataset_tools.labels import POSITION_COLUMNS
from earthshine.evaluation.ground_truth import TargetGroundTruth

log = logging.getLogger(__name__)

_MAX_RANGE_RATIO = 8  # of the predicted range to the true one, or the inverse


def reject_invalid_rows(
    path: Path, is_invalid: pd.Series, message: str, details: pd.Series | None = None
) -> None:
    """Raise `UserError` for the first invalid line. Its entry in `details` formats `message`."""
    if is_invalid.any():
        first = int(is_invalid.to_numpy().argmax())
        message = message if details is None else message.format(details.iloc[first])
        raise UserError(f"{path}: line {is_invalid.index[first]} {message}")


def parse_numbers(path: Path, cells: pd.Series, allow_empty: bool = False) -> pd.Series:
    values = pd.to_numeric(cells.map(normalize_number_string), errors="coerce").astype(float)
    is_invalid = ~np.isfinite(values) & ~((cells == "") & allow_empty)
    reject_invalid_rows(path, is_invalid, "has '{}' instead of a number", cells)
    return values


def check_unit(path: Path, table: pd.DataFrame, ground_truth: TargetGroundTruth, unit: str) -> None:
    """Raise `UserError` if most ranges are implausible. Single outliers are scored as errors."""
    names = [annotation.name for annotation in ground_truth.annotations]
    true_ranges = np.linalg.norm(
        [annotation.body_to_camera.translation for annotation in ground_truth.annotations], axis=1
    )
    ranges = np.linalg.norm(table[list(POSITION_COLUMNS)], axis=1)
    ratios = (
        ranges / table["image"].map(dict(zip(names, true_ranges, strict=True))).astype(float)
    ).dropna()
    is_implausible = ~ratios.between(1 / _MAX_RANGE_RATIO, _MAX_RANGE_RATIO)
    if is_implausible.mean() > 0.5:
        message = f"is at {{:.3g}} times the true range, as are most; give positions in {unit}"
        reject_invalid_rows(path, is_implausible, message, ratios)


def log_unscored(path: Path, targets: pd.Series, is_unscored: pd.Series) -> None:
    if is_unscored.any():
        names = format_names(targets[is_unscored].unique())
        log.info("%s: %d rows of other targets are not scored: %s", path, is_unscored.sum(), names)

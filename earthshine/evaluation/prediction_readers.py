"""Reading predictions: a table like that of `predict`, or a SPEED or BOP submission."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from earthshine.common.errors import UserError, wrap_parse_errors
from earthshine.common.table_io import NAME_COLUMNS, escape_csv_formula, read_table
from earthshine.dataset_tools.labels import POSE_COLUMNS, POSITION_COLUMNS, QUATERNION_COLUMNS
from earthshine.dataset_tools.readers import read_dataset_targets
from earthshine.evaluation.bop_predictions import BOP_COLUMNS, parse_bop_predictions
from earthshine.evaluation.ground_truth import TargetGroundTruth
from earthshine.evaluation.prediction_checks import (
    check_unit,
    log_unscored,
    parse_numbers,
    reject_invalid_rows,
)
from earthshine.evaluation.predictions import Predictions
from earthshine.inference.prediction_writers import ESTIMATE_COLUMNS

_SPEED_COLUMNS = ["image", *POSE_COLUMNS]
_NAMED_COLUMNS = ("target", *ESTIMATE_COLUMNS)
# Written by `predict` and `track`.
_UNSCORED_COLUMNS = ("time_s", "vx", "vy", "vz", "wx", "wy", "wz")
_TEXT_COLUMNS = ("status", "reason")
_EXPECTED_FORMATS = (
    f"CSV with the columns {', '.join(_SPEED_COLUMNS)}, or a SPEED or BOP submission"
)


def read_predictions(
    path: Path, testset: Path, ground_truths: Sequence[TargetGroundTruth]
) -> list[Predictions]:
    """Return the predictions for each of `ground_truths`. Errors name the file's line."""
    with wrap_parse_errors(path, _EXPECTED_FORMATS):
        cells = _read_cells(path)
        if "scene_id" in cells:
            return parse_bop_predictions(path, cells, testset, ground_truths)
        return _parse_named_predictions(path, cells, testset, ground_truths)


def _read_cells(path: Path) -> pd.DataFrame:
    """Return the used columns as text, indexed by line, with the image's name under `image`."""
    known_columns = [*BOP_COLUMNS, *NAME_COLUMNS, *_NAMED_COLUMNS]
    table = read_table(path, lambda cells: "qw" in cells or "scene_id" in cells, known_columns)
    first_row = next(iter(table.rows.values()))
    header = table.header or (
        BOP_COLUMNS if len("".join(first_row[4:5]).split()) > 1 else _SPEED_COLUMNS
    )
    is_ragged = {
        line: len(row) < len(header) or any(row[len(header) :]) for line, row in table.rows.items()
    }
    message = f"has another number of cells than the format, which has {len(header)}"
    reject_invalid_rows(path, pd.Series(is_ragged), message)
    table = replace(table, header=header)
    is_bop = "scene_id" in header and ("qw" not in header or "r" in header)
    used_columns = BOP_COLUMNS if is_bop else [table.find_column(NAME_COLUMNS), *_NAMED_COLUMNS]
    for column in BOP_COLUMNS[:-1] if is_bop else POSE_COLUMNS:
        table.find_column([column])
    table.warn_unused_columns([*used_columns, *_UNSCORED_COLUMNS])
    cells = pd.DataFrame(
        {column: table.get_cells(column) for column in used_columns if column in header}
    )
    return cells if is_bop else cells.rename(columns={used_columns[0]: "image"})


def _parse_named_predictions(
    path: Path, cells: pd.DataFrame, testset: Path, ground_truths: Sequence[TargetGroundTruth]
) -> list[Predictions]:
    cells = cells.assign(image=_resolve_image_names(path, cells["image"], ground_truths))
    target_names = [
        escape_csv_formula(ground_truth.target.name if ground_truth.target else "")
        for ground_truth in ground_truths
    ]
    if len(ground_truths) == 1 and not _needs_target_filter(cells, testset, target_names[0]):
        return [_parse_target_predictions(path, cells, ground_truths[0])]
    if "target" not in cells or not cells["target"].isin(target_names).any():
        raise UserError(
            f"{path} does not say which poses are of {' or '.join(target_names) or 'the target'}; "
            "add a column 'target' with the names, or choose one with --target"
        )
    if dataset_names := [
        escape_csv_formula(target.name) for target in read_dataset_targets(testset)
    ]:
        is_unknown = ~cells["target"].isin([*target_names, *dataset_names])
        reject_invalid_rows(
            path, is_unknown, "names the target '{}', which the test set lacks", cells["target"]
        )
    log_unscored(path, cells["target"], ~cells["target"].isin(target_names))
    return [
        _parse_target_predictions(path, cells[cells["target"] == name], ground_truth)
        for name, ground_truth in zip(target_names, ground_truths, strict=True)
    ]


def _needs_target_filter(cells: pd.DataFrame, testset: Path, target_name: str) -> bool:
    """Return whether rows name several targets, or one of the test set's but `target_name`."""
    names = set(cells["target"]) if "target" in cells else set()
    if len(names) != 1 or names == {target_name}:
        return len(names) > 1
    dataset_names = {escape_csv_formula(target.name) for target in read_dataset_targets(testset)}
    return len(dataset_names) > 1 and names <= dataset_names


def _parse_target_predictions(
    path: Path, cells: pd.DataFrame, ground_truth: TargetGroundTruth
) -> Predictions:
    table = cells.filter(ESTIMATE_COLUMNS).copy()
    for column in table.columns.difference(_TEXT_COLUMNS):
        table[column] = parse_numbers(path, table[column], allow_empty=True)
    table["image"] = cells["image"]
    pose = table[list(POSE_COLUMNS)]
    reject_invalid_rows(
        path, pose.isna().any(axis=1) & pose.notna().any(axis=1), "has only part of a pose"
    )
    length = np.sqrt((pose[list(QUATERNION_COLUMNS)] ** 2).sum(axis=1, skipna=False))
    reject_invalid_rows(path, (length - 1).abs() > 0.01, "does not have a unit quaternion")
    _reject_duplicate_rows(path, table, ground_truth)
    table.loc[(pose[list(POSITION_COLUMNS)] == 0).all(axis=1), list(POSE_COLUMNS)] = np.nan
    if not set(ESTIMATE_COLUMNS) <= set(table):  # `predict` writes metres, however poor its poses
        check_unit(path, table, ground_truth, "metres")
    return Predictions.from_table(table)


def _resolve_image_names(
    path: Path, names: pd.Series, ground_truths: Sequence[TargetGroundTruth]
) -> pd.Series:
    """Return the test set's names for `names`, whose directory or suffix may differ."""
    known_names = {
        name: name for ground_truth in ground_truths for name in ground_truth.image_names
    }
    resolved = names.map(known_names)
    if resolved.isna().any():
        by_normalized_name = pd.Series(
            list(known_names), list(map(_normalize_image_name, known_names))
        )
        unambiguous_names = by_normalized_name[~by_normalized_name.index.duplicated(keep=False)]
        resolved = resolved.fillna(names.map(_normalize_image_name).map(unambiguous_names))
    reject_invalid_rows(
        path, resolved.isna(), "names {}, which is not in the test set", names.replace("", "''")
    )
    return resolved


def _normalize_image_name(name: str) -> str:
    """Return the file's stem, prefixed by the scene's directory for a BOP image."""
    *directories, file = name.removeprefix("'").replace("\\", "/").split("/")
    scenes = [directory for directory in directories[-2:] if directory.isdecimal()]
    return "/".join([*scenes[-1:], file.rpartition(".")[0] or file])


def _reject_duplicate_rows(
    path: Path, table: pd.DataFrame, ground_truth: TargetGroundTruth
) -> None:
    """An image may have more rows than instances only if a confidence ranks them."""
    is_duplicate = table.duplicated(["image", *POSE_COLUMNS]) & table["qw"].notna()
    if "confidence" not in table:
        annotations = [*ground_truth.annotations, *ground_truth.ignored_annotations]
        instance_counts = pd.Series([annotation.name for annotation in annotations]).value_counts()
        is_duplicate |= table.groupby("image").cumcount() >= table["image"].map(instance_counts)
    reject_invalid_rows(
        path, is_duplicate, "is a duplicate: {} already has its pose", table["image"]
    )

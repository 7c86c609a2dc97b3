"""Parsing a submission in BOP's CSV format."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.spatial.transform import Rotation

from earthshine.common.errors import UserError
from earthshine.dataset_tools.labels import POSE_COLUMNS
from earthshine.dataset_tools.readers import open_reader
from earthshine.evaluation.ground_truth import TargetGroundTruth
from earthshine.evaluation.prediction_checks import (
    check_unit,
    log_unscored,
    parse_numbers,
    reject_invalid_rows,
)
from earthshine.evaluation.predictions import Predictions
from earthshine.geometry.array_ops import Array
from earthshine.inference.prediction_writers import CSV_FORMATS
from earthshine.targets.bop_models import MM_PER_METER

BOP_COLUMNS = [column.lower() for column in CSV_FORMATS["bop"].columns]


def parse_bop_predictions(
    path: Path, cells: pd.DataFrame, testset: Path, ground_truths: Sequence[TargetGroundTruth]
) -> list[Predictions]:
    """Return the predictions for each of `ground_truths`. `cells` has `BOP_COLUMNS` as text."""
    benchmark_ids = open_reader(testset, incomplete=True).read_benchmark_ids()
    if benchmark_ids is None:
        raise UserError(f"{path} is in BOP's format, but {testset} is not a BOP dataset")
    scene, image, object_ids, score = (parse_numbers(path, cells[name]) for name in BOP_COLUMNS[:4])
    rotations = _parse_rotations(path, cells["r"])
    translations_mm = _parse_vectors(path, cells["t"], 3)
    reject_invalid_rows(
        path, cells.duplicated([*BOP_COLUMNS[:3], "r", "t"]), "is a duplicate of an earlier line"
    )
    known_images, known_objects = benchmark_ids
    names = pd.Series(map(known_images.get, zip(scene, image, strict=True)), cells.index)
    reject_invalid_rows(path, names.isna(), "names a scene and image that are not in the test set")
    reject_invalid_rows(
        path, ~object_ids.isin(known_objects), "names the unknown object {}", cells["obj_id"]
    )

    poses = np.tile(np.eye(4), (len(cells), 1, 1))
    poses[:, :3, :3] = rotations
    poses[:, :3, 3] = translations_mm / MM_PER_METER
    quaternions = Rotation.from_matrix(rotations).as_quat(scalar_first=True)
    table = pd.DataFrame(np.hstack([quaternions, poses[:, :3, 3]]), cells.index, POSE_COLUMNS)
    table = table.assign(image=names, confidence=score)
    for ground_truth in ground_truths:
        check_unit(path, table[object_ids == ground_truth.object_id], ground_truth, "millimetres")
    log_unscored(
        path,
        cells["obj_id"],
        ~object_ids.isin([ground_truth.object_id for ground_truth in ground_truths]),
    )
    predictions = Predictions.from_table(table, poses)
    return [
        predictions[(object_ids == ground_truth.object_id).to_numpy()]
        for ground_truth in ground_truths
    ]


def _parse_rotations(path: Path, cells: pd.Series) -> Array:
    """Return the matrices (N, 3, 3) as written, which may be slightly off orthonormal."""
    rotations = _parse_vectors(path, cells, 9).reshape(-1, 3, 3)
    deviations = np.abs(rotations @ rotations.swapaxes(1, 2) - np.eye(3)).max(axis=(1, 2))
    is_invalid = pd.Series((deviations > 0.05) | (np.linalg.det(rotations) <= 0), cells.index)
    reject_invalid_rows(path, is_invalid, "has an R that is not a rotation")
    return rotations


def _parse_vectors(path: Path, cells: pd.Series, length: int) -> Array:
    parts = cells.str.split()
    reject_invalid_rows(
        path, parts.map(len) != length, f"does not have {length} numbers in {cells.name}"
    )
    return parse_numbers(path, parts.explode()).to_numpy().reshape(-1, length)

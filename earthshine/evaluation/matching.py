"""Pairing predictions with labeled instances, to give one row of errors for each instance."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from scipy.optimize import linear_sum_assignment

from earthshine.evaluation.average_precision import ClassMatches
from earthshine.evaluation.detections import DetectionCollector
from earthshine.evaluation.ground_truth import TargetGroundTruth
from earthshine.evaluation.instance_metrics import (
    Columns,
    measure_axis_errors,
    measure_mahalanobis_errors,
    measure_surface_errors,
)
from earthshine.evaluation.pairs import PairBatch, iterate_pair_batches, rank_predictions
from earthshine.evaluation.predictions import Predictions
from earthshine.geometry.array_ops import Array
from earthshine.geometry.pose_errors import FAILURE_POSE_ERROR
from earthshine.inference.prediction_writers import parse_covariances
from earthshine.targets.model_points import ModelPoints

_BOP_REFERENCE_WIDTH_PX = 640
_THRESHOLD_STEPS = np.arange(1, 11)
# ADD(-S) and MSSD in diameters, and MSPD in pixels of an image that is 640 wide.
_THRESHOLDS = np.r_[0.1, 0.05 * _THRESHOLD_STEPS, 5 * _THRESHOLD_STEPS]
_THRESHOLD_ERROR_INDICES = np.repeat([0, 1, 2], [1, len(_THRESHOLD_STEPS), len(_THRESHOLD_STEPS)])
_MAX_THRESHOLDS = np.array(
    [_THRESHOLDS[error == _THRESHOLD_ERROR_INDICES].max() for error in range(3)]
)

_POSE_ERRORS = (
    *("range_m", "speed_score", "speed_score_raw", "rotation_score", "position_score"),
    *("rotation_deg", "position_m", "along_m", "across_m", "longitudinal_deg", "lateral_deg"),
    *("azimuth_deg", "elevation_deg", "distance_share", "squared_sigmas"),
)
_SURFACE_ERRORS = ("add_m", "mssd_m", "mspd_px")
_IMAGE_ERRORS = ("box_iou", "keypoint_px", "oks")
_RECALLS = ("add_recall", "mssd_recall", "mspd_recall")


def score_target(
    ground_truth: TargetGroundTruth, predictions: Predictions
) -> tuple[pd.DataFrame, dict[str, ClassMatches]]:
    """Return a row for each annotation, and the matches for each average precision."""
    ranked = rank_predictions(ground_truth, predictions)
    detections = DetectionCollector(ranked)
    tables = []
    for batch in iterate_pair_batches(ground_truth, ranked):
        tables.append(_score_batch(ground_truth, batch, ranked.table))
        if ground_truth.target:
            detections.add_batch(batch)
    frames = pd.concat(tables).sort_index().reset_index(drop=True)
    frames["image"] = [annotation.name for annotation in ground_truth.annotations]
    frames["target"] = ground_truth.target.name if ground_truth.target else ""
    frames = frames.astype({"reason": "str"}).fillna({"reason": ""})
    errors = [*_POSE_ERRORS, *_SURFACE_ERRORS, *_IMAGE_ERRORS]
    frames = frames.filter(["image", "target", *errors, *ranked.table.columns[1:], *_RECALLS])
    return frames, detections.match_all() if ground_truth.target else {}


def _score_batch(
    ground_truth: TargetGroundTruth, batch: PairBatch, table: pd.DataFrame
) -> pd.DataFrame:
    """Return the errors and the prediction of each counted instance, indexed by annotation."""
    candidate_grids = [
        _select_candidates(ground_truth, batch, grid, image.counted_annotation_count)
        for image, grid in zip(batch.images, batch.grids, strict=True)
    ]
    costs = batch.errors["speed_score_raw"].clip(max=FAILURE_POSE_ERROR.speed_score)
    pairs = np.concatenate(
        [grid.T[linear_sum_assignment(costs[grid.T])] for grid in candidate_grids]
    )
    predictions = table.iloc[batch.prediction_rows[pairs]].set_axis(batch.annotation_indices[pairs])
    columns = {name: values[pairs] for name, values in batch.errors.items()}
    columns |= measure_axis_errors(
        ground_truth.symmetry, batch.labels[pairs], batch.estimates[pairs]
    )
    columns["squared_sigmas"] = measure_mahalanobis_errors(
        batch.offsets[pairs], parse_covariances(predictions)
    )
    if ground_truth.model_points:
        columns |= _measure_recalls(ground_truth.model_points, batch, candidate_grids, pairs)
    return predictions.assign(**columns)


def _select_candidates(
    ground_truth: TargetGroundTruth, batch: PairBatch, grid: Array, count: int
) -> Array:
    """Return the pairs (count, count) of an image's counted instances and best predictions.

    Unless the benchmark gives the count, a prediction of an ignored instance is skipped.
    """
    if ground_truth.model_points and grid.shape[1] > count and not ground_truth.has_listed_counts:
        distances = batch.errors["position_m"][grid]
        is_near = distances.min(axis=1) < _MAX_THRESHOLDS[1] * ground_truth.model_points.diameter
        is_near &= np.isfinite(batch.estimates[grid[:, 0]]).all(axis=(1, 2))
        instances, first_rows = np.unique(
            np.where(is_near, distances.argmin(axis=1), -1), return_index=True
        )
        grid = np.delete(grid, first_rows[instances >= count], axis=0)
    return grid[:count, :count]


def _measure_recalls(
    model_points: ModelPoints, batch: PairBatch, candidate_grids: Sequence[Array], assigned: Array
) -> Columns:
    """Return BOP's errors for the `assigned` pairs, and the recalls of their instances."""
    scales = np.full((len(batch.estimates), 3), model_points.diameter)
    scales[:, 2] = batch.labels.image_sizes[:, 0] / _BOP_REFERENCE_WIDTH_PX
    unassigned = np.setdiff1d(np.concatenate(candidate_grids, axis=None), assigned)
    errors = np.full_like(scales, np.inf)
    # The margin keeps an error that stopped at its limit above the threshold after rounding.
    for pairs, limits in ((assigned, None), (unassigned, 1.01 * _MAX_THRESHOLDS * scales.max(0))):
        errors[pairs] = measure_surface_errors(
            model_points, batch.labels[pairs], batch.estimates[pairs], limits
        )
    normalized = (errors / scales)[:, _THRESHOLD_ERROR_INDICES]
    is_matched = np.vstack([_match_greedily(normalized[grid]) for grid in candidate_grids])
    recalls = [is_matched[:, error == _THRESHOLD_ERROR_INDICES].mean(axis=1) for error in range(3)]
    return dict(zip(_SURFACE_ERRORS + _RECALLS, [*errors[assigned].T, *recalls], strict=True))


def _match_greedily(errors: Array) -> Array:
    """Return whether each instance is found at each threshold, by BOP's matching.

    `errors` is (prediction, instance, threshold). The most confident prediction goes first, and
    takes the closest instance that is still unmatched.
    """
    is_matched = np.zeros(errors.shape[1:], bool)
    for prediction_errors in errors:
        unmatched_errors = np.where(is_matched, np.inf, prediction_errors)
        is_match = unmatched_errors.min(axis=0) < _THRESHOLDS
        is_matched[unmatched_errors.argmin(axis=0)[is_match], is_match] = True
    return is_matched

"""One target's predictions as detections, for average precision. Every prediction counts."""

import numpy as np

from earthshine.dataset_tools.labels import BOX_COLUMNS
from earthshine.evaluation.average_precision import (
    PRECISION_TASKS,
    ClassMatches,
    ImageDetections,
    match_detections,
)
from earthshine.evaluation.instance_metrics import Columns
from earthshine.evaluation.pairs import PairBatch
from earthshine.evaluation.predictions import Predictions
from earthshine.geometry.array_ops import Array

_ACP_MAX_ANGLE_DEG = 30
_ACP_MAX_DISTANCE_FRACTION = 0.2
_ACP_MIN_IOU = 0.5


class DetectionCollector:
    """Accumulates similarity matrices for each of `PRECISION_TASKS`, without keeping batches."""

    def __init__(self, ranked: Predictions) -> None:
        table = ranked.table
        has_box = ranked.has_pose | table[list(BOX_COLUMNS)].notna().all(axis=1).to_numpy()
        confidences = table["confidence"].fillna(0)
        box_scores = np.where(has_box, table["box_score"].fillna(confidences), np.nan)
        pose_scores = np.where(ranked.has_pose, confidences, np.nan)
        self._scores = {"box_ap": box_scores, "oks_ap": pose_scores, "acp": box_scores}
        """NaN for a row that is not a detection."""
        self._images: dict[str, list[ImageDetections]] = {task: [] for task in PRECISION_TASKS}
        self._is_paired = np.zeros(len(table), bool)
        self._image_names = table["image"]

    def add_batch(self, batch: PairBatch) -> None:
        self._is_paired[batch.prediction_rows] = True
        for task, similarities in _compute_similarities(batch.errors).items():
            for image, grid in zip(batch.images, batch.grids, strict=True):
                matrix = similarities[grid]
                self._add_image(task, image.prediction_rows, matrix, image.counted_annotation_count)

    def match_all(self) -> dict[str, ClassMatches]:
        """Return each task's matches. Detections in images with no instance are false positives."""
        unpaired = self._image_names[~self._is_paired]
        for rows in map(np.array, unpaired.groupby(unpaired).groups.values()):
            for task in PRECISION_TASKS:
                self._add_image(task, rows, np.empty((len(rows), 0)), 0)
        return {
            task: match_detections(self._images[task], PRECISION_TASKS[task])
            for task in PRECISION_TASKS
        }

    def _add_image(self, task: str, rows: Array, similarities: Array, counted_count: int) -> None:
        scores = self._scores[task][rows]
        is_detection = ~np.isnan(scores)
        self._images[task].append(
            ImageDetections(scores[is_detection], similarities[is_detection], counted_count)
        )


def _compute_similarities(errors: Columns) -> Columns:
    is_correct = (
        (np.maximum(errors["azimuth_deg"], errors["elevation_deg"]) <= _ACP_MAX_ANGLE_DEG)
        & (errors["distance_share"] <= _ACP_MAX_DISTANCE_FRACTION)
        & (errors["box_iou"] >= _ACP_MIN_IOU)
    )
    return {
        "box_ap": errors["box_iou"].astype(np.float32),
        "oks_ap": errors["oks"].astype(np.float32),
        "acp": is_correct.astype(np.uint8),
    }

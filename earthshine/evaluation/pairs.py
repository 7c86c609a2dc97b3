"""Every pair of a prediction and a labeled instance in the same image, in bounded batches."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd

from earthshine.dataset_tools.labels import BOX_COLUMNS
from earthshine.evaluation.ground_truth import TargetGroundTruth
from earthshine.evaluation.instance_metrics import Columns, measure_pose_errors
from earthshine.evaluation.label_arrays import LabelArrays
from earthshine.evaluation.predictions import MISSING_POSE, Predictions
from earthshine.geometry.array_ops import Array

_PAIR_BATCH_SIZE = 10_000


class ImageRows(NamedTuple):
    prediction_rows: Array
    """The most confident first. Blank rows make them at least as many as `annotation_indices`."""
    annotation_indices: Array
    """Into the target's `annotations` followed by its `ignored_annotations`."""
    counted_annotation_count: int


@dataclass(frozen=True)
class PairBatch:
    """All pairs of several images. Arrays have one row for each pair."""

    images: Sequence[ImageRows]
    grids: Sequence[Array]
    """For each image, the indices of its pairs: shape (predictions, instances)."""
    prediction_rows: Array
    annotation_indices: Array
    labels: LabelArrays
    estimates: Array
    errors: Columns
    offsets: Array
    """From `compute_pose_offsets`."""


def rank_predictions(ground_truth: TargetGroundTruth, predictions: Predictions) -> Predictions:
    """Return the predictions in scored images by falling confidence, and then one blank row."""
    table = predictions.table
    is_scored = (
        table["image"].map(lambda name: ground_truth.is_image_scored.get(name, True)).astype(bool)
    )
    rows = table["confidence"][is_scored].sort_values(ascending=False, kind="stable").index
    ranked = table.reindex([*rows, -1]).reset_index(drop=True)
    return Predictions(ranked, np.vstack([predictions.poses[rows], [MISSING_POSE]]))


def iterate_pair_batches(
    ground_truth: TargetGroundTruth, ranked: Predictions
) -> Iterator[PairBatch]:
    """Yield the pairs of every image that has an instance, counted or ignored."""
    annotations = [*ground_truth.annotations, *ground_truth.ignored_annotations]
    labels = LabelArrays.from_annotations(annotations)
    images = _group_by_image(
        [annotation.name for annotation in annotations], len(ground_truth.annotations), ranked.table
    )
    true_boxes, boxes = _compute_boxes(ground_truth, labels, ranked, images)
    for batch in _split_images(images):
        grids, rows, indices = _enumerate_pairs(batch)
        paired_labels = labels[indices]
        estimates = ranked.poses[rows]
        errors = measure_pose_errors(
            ground_truth, paired_labels, estimates, true_boxes[indices], boxes[rows]
        )
        yield PairBatch(batch, grids, rows, indices, paired_labels, estimates, *errors)


def _group_by_image(
    image_names: Sequence[str], counted_annotation_count: int, table: pd.DataFrame
) -> list[ImageRows]:
    annotation_indices = _index_by_name(image_names)
    prediction_rows = _index_by_name(table["image"])
    blank_row = len(table) - 1
    return [
        ImageRows(
            np.array(rows + [blank_row] * (len(indices) - len(rows))),
            np.array(indices),
            sum(index < counted_annotation_count for index in indices),
        )
        for name, indices in annotation_indices.items()
        for rows in [prediction_rows[name]]
    ]


def _index_by_name(names: Sequence[str] | pd.Series) -> dict[str, list[int]]:
    indices = defaultdict(list)
    for index, name in enumerate(names):
        indices[name].append(index)
    return indices


def _compute_boxes(
    ground_truth: TargetGroundTruth,
    labels: LabelArrays,
    ranked: Predictions,
    images: Sequence[ImageRows],
) -> tuple[Array, Array]:
    """Return the boxes (N, 2, 2) of the instances and of the predictions.

    A prediction's box is the detector's, or else that of its pose.
    """
    boxes = ranked.table[list(BOX_COLUMNS)].to_numpy(float, copy=True).reshape(-1, 2, 2)
    if not ground_truth.target:
        return np.zeros((len(labels.poses), 2, 2)), boxes
    hull_vertices = ground_truth.target.mesh.hull_vertices
    label_indices = np.full(len(boxes), -1)  # a label that gives each prediction's camera
    for image in images:
        label_indices[image.prediction_rows] = image.annotation_indices[0]
    rows = np.isnan(boxes).any(axis=(1, 2)) & ranked.has_pose & (label_indices >= 0)
    boxes[rows] = labels[label_indices[rows]].compute_boxes(hull_vertices, ranked.poses[rows])
    return labels.compute_boxes(hull_vertices, labels.poses), np.nan_to_num(boxes)


def _split_images(images: Sequence[ImageRows]) -> Iterator[list[ImageRows]]:
    batch, pair_count = [], 0
    for image in images:
        batch.append(image)
        pair_count += len(image.prediction_rows) * len(image.annotation_indices)
        if pair_count >= _PAIR_BATCH_SIZE:
            yield batch
            batch, pair_count = [], 0
    if batch:
        yield batch


def _enumerate_pairs(images: Sequence[ImageRows]) -> tuple[list[Array], Array, Array]:
    """Return `PairBatch.grids`, `PairBatch.prediction_rows` and `PairBatch.annotation_indices`."""
    grids, rows, indices, start = [], [], [], 0
    for prediction_rows, annotation_indices, _ in images:
        stop = start + len(prediction_rows) * len(annotation_indices)
        grids.append(np.arange(start, stop).reshape(len(prediction_rows), -1))
        rows.append(prediction_rows.repeat(len(annotation_indices)))
        indices += [annotation_indices] * len(prediction_rows)
        start = stop
    return grids, np.concatenate(rows), np.concatenate(indices)

"""The estimates of one target as a table, whether a run made them or a file holds them."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import repeat

import numpy as np
import pandas as pd

from earthshine.common.progress import create_progress_bar
from earthshine.dataset_tools.annotations import InstanceAnnotation
from earthshine.dataset_tools.labels import POSE_COLUMNS
from earthshine.evaluation.ground_truth import group_by_image
from earthshine.geometry.array_ops import Array
from earthshine.geometry.pose import build_pose_matrices
from earthshine.inference.pipeline import Query
from earthshine.inference.prediction_writers import ESTIMATE_COLUMNS, to_estimate_columns
from earthshine.inference.predictor import NO_TARGET_ESTIMATE, Predictor
from earthshine.methods.results import Estimate
from earthshine.methods.search import CameraImage

BOX_SOURCES = ("detected", "true")
MISSING_POSE = np.full((4, 4), np.nan)


@dataclass(frozen=True)
class Predictions:
    table: pd.DataFrame
    """`image` and `ESTIMATE_COLUMNS`, with NaN for unknown values."""
    poses: Array
    """`body_to_camera` (N, 4, 4), or NaN where there is none. Errors are computed from these."""

    @classmethod
    def from_table(cls, table: pd.DataFrame, poses: Array | None = None) -> Predictions:
        """By default, `poses` are built from the table's quaternions and positions."""
        table = table.reindex(columns=["image", *ESTIMATE_COLUMNS]).reset_index(drop=True)
        if poses is None:
            poses = build_pose_matrices(table[list(POSE_COLUMNS)].to_numpy(float))
        return cls(table, poses)

    @classmethod
    def from_estimates(cls, estimates: Sequence[tuple[str, Estimate]]) -> Predictions:
        """Each estimate comes with the name of its image."""
        rows = [{"image": name} | to_estimate_columns(estimate) for name, estimate in estimates]
        poses = [
            estimate.body_to_camera.matrix if estimate.body_to_camera else MISSING_POSE
            for _, estimate in estimates
        ]
        return cls.from_table(pd.DataFrame(rows), np.reshape(poses, (-1, 4, 4)))

    def __getitem__(self, mask: Array) -> Predictions:
        return Predictions(self.table[mask].reset_index(drop=True), self.poses[mask])

    @property
    def has_pose(self) -> Array:
        return np.isfinite(self.poses).all(axis=(1, 2))


def predict_annotations(
    predictors: Sequence[Predictor],
    annotations_by_target: Sequence[Sequence[InstanceAnnotation]],
    boxes: str,
) -> list[Predictions]:
    """Return the predictions for each target, with one pipeline call for each image.

    `predictors` are of one run, one for each target. `boxes` is one of `BOX_SOURCES`.
    """
    named_estimates: list[list[tuple[str, Estimate]]] = [[] for _ in predictors]
    with create_progress_bar(transient=True) as bar:
        for labels in bar.track(group_by_image(annotations_by_target), description="Scoring"):
            name = labels[0][1].name
            indices, queries = zip(*_build_queries(predictors, labels, boxes), strict=True)
            results = predictors[0].pipeline.predict(queries)
            for index, estimates in zip(indices, results, strict=True):
                named_estimates[index] += zip(repeat(name), estimates or [NO_TARGET_ESTIMATE])
    return list(map(Predictions.from_estimates, named_estimates))


def _build_queries(
    predictors: Sequence[Predictor],
    labels: Sequence[tuple[int, InstanceAnnotation]],
    boxes: str,
) -> Iterator[tuple[int, Query]]:
    """Yield the queries for one image, each with its index into `predictors`."""
    image = CameraImage(*labels[0][1].load())
    if boxes == "detected":  # as in BOP's localization task, the instance count is given
        for index, instance_count in Counter(index for index, _ in labels).items():
            yield (
                index,
                Query(image, predictors[index].target_index, instance_count, is_present=True),
            )
        return
    for index, annotation in labels:
        box = predictors[index].target.project_bounding_box(annotation.body_to_camera, image.camera)
        yield index, Query(image, predictors[index].target_index, box=box)

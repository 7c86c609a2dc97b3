"""Paired renders: synthetic images with the poses and camera of real ones."""

import tempfile
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from earthshine.common.errors import UserError
from earthshine.dataset_tools.annotations import InstanceAnnotation
from earthshine.dataset_tools.labels import Row
from earthshine.dataset_tools.readers import open_testset
from earthshine.evaluation.bootstrap import Bootstrap
from earthshine.evaluation.ground_truth import TargetGroundTruth
from earthshine.evaluation.matching import score_target
from earthshine.evaluation.predictions import predict_annotations
from earthshine.evaluation.report.overlays import ReportImage, draw_report_image
from earthshine.inference.predictor import Predictor
from earthshine.renderer.render import render
from earthshine.targets.target import Target

_RENDER_REGION_PX = 320
_IMAGE_SIZE_PX = 256
_MAX_IMAGE_PAIRS = 100


@dataclass(frozen=True)
class PairedRenderComparison:
    image_pairs: list[tuple[ReportImage, ReportImage]] = field(default_factory=list)
    """Each real image, and its render."""
    gap: dict[str, object] = field(default_factory=dict)
    """The SPEED scores on both and their difference. Empty if there was no run to score."""
    note: str = ""
    """Why `image_pairs` is empty."""


def compare_with_paired_renders(
    ground_truth: TargetGroundTruth,
    frames: pd.DataFrame,
    predictor: Predictor | None,
    boxes: str,
    pair_count: int,
) -> PairedRenderComparison:
    """Render up to `pair_count` of the labeled poses, and score `predictor` on the renders.

    `frames` has a row of errors for each of `ground_truth.annotations`.
    """
    target = ground_truth.target
    if not target:
        return PairedRenderComparison(note="There is no target to render. Name one with --target.")
    indices = _select_annotation_indices(ground_truth.annotations, pair_count)
    real_annotations = [ground_truth.annotations[index] for index in indices]
    real_rows = frames.iloc[indices].to_dict("records")
    with tempfile.TemporaryDirectory() as directory:
        try:
            annotations = _render_poses(target, real_annotations, Path(directory))
        except UserError as error:
            return PairedRenderComparison(note=f"The renders are omitted: {error}.")
        rendered_rows: list[Row] = [{}] * len(annotations)
        gap = {}
        if predictor:
            renders = TargetGroundTruth(annotations, target, ground_truth.model_points)
            (predictions,) = predict_annotations([predictor], [annotations], boxes)
            rendered_rows = score_target(renders, predictions)[0].to_dict("records")
            gap = _compute_sim_to_real_gap(real_rows, rendered_rows)
        draw_image = partial(draw_report_image, target, size=_IMAGE_SIZE_PX)
        real_images = map(draw_image, real_annotations[:_MAX_IMAGE_PAIRS], real_rows)
        rendered_images = map(draw_image, annotations, rendered_rows)
        return PairedRenderComparison(list(zip(real_images, rendered_images, strict=False)), gap)


def _select_annotation_indices(annotations: Sequence[InstanceAnnotation], count: int) -> list[int]:
    """Return evenly spaced indices among those of the most common camera: a render has only one."""
    ((camera, _),) = Counter(annotation.camera for annotation in annotations).most_common(1)
    indices = np.flatnonzero([annotation.camera == camera for annotation in annotations])
    positions = np.linspace(0, len(indices) - 1, min(count, len(indices))).astype(int)
    return list(indices[positions])


def _render_poses(
    target: Target, annotations: Sequence[InstanceAnnotation], directory: Path
) -> list[InstanceAnnotation]:
    """Return the renders' annotations, with the real labels' tolerance so that scores compare."""
    render(
        target,
        out=directory,
        poses=[annotation.body_to_camera for annotation in annotations],
        camera=annotations[0].camera,
        recipe="nominal",
        window=_RENDER_REGION_PX,
    )
    return [
        replace(annotation, label_accuracy=annotations[0].label_accuracy)
        for annotation in open_testset(directory, target, None)
    ]


def _compute_sim_to_real_gap(
    real_rows: Sequence[Row], rendered_rows: Sequence[Row]
) -> dict[str, object]:
    """Return the entry `twin` of summary.json."""
    scores = np.array([[row["speed_score"] for row in rows] for rows in (real_rows, rendered_rows)])
    bootstrap = Bootstrap(len(real_rows))
    gap: dict[str, object] = {"n": len(real_rows)}
    for name, statistic in (("mean", np.mean), ("median", np.median)):
        difference, interval = bootstrap.compute_difference(statistic, scores)
        real_score, rendered_score = statistic(scores, axis=1).tolist()
        gap[name] = {
            "photographs": real_score,
            "renders": rendered_score,
            "gap": difference,
            "interval": interval,
        }
    return gap

"""The errors and metrics of one run, or one file of predictions, on a test set."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain
from typing import Any

import pandas as pd

from earthshine.evaluation.average_precision import ClassMatches, summarize_classes
from earthshine.evaluation.ground_truth import TargetGroundTruth
from earthshine.evaluation.matching import score_target
from earthshine.evaluation.predictions import Predictions
from earthshine.evaluation.summary_metrics import (
    ERROR_METRIC_LABELS,
    RATE_METRIC_LABELS,
    format_count_summary,
    list_warnings,
    summarize_errors,
)
from earthshine.evaluation.training_overlap import TrainingOverlap

_BOX_SOURCE_LABELS = {"detected": "detected boxes", "true": "true boxes", "unknown": "a file"}


@dataclass(frozen=True)
class EvaluationResult:
    name: str
    frames_by_target: list[pd.DataFrame]
    """For each target, a row of errors for each of its annotations."""
    summary: dict[str, Any]

    @cached_property
    def frames(self) -> pd.DataFrame:
        """The rows of all targets."""
        return pd.concat(self.frames_by_target, ignore_index=True)

    @property
    def title(self) -> str:
        return f"{self.name}, from {_BOX_SOURCE_LABELS[self.summary['boxes']]}"

    def describe(self) -> str:
        lines = [self.title, *list_warnings(self.summary), *format_count_summary(self.summary)]
        lines.append(f"{'':34}{'mean':>9}{'median':>26}")
        for key, label in (ERROR_METRIC_LABELS | RATE_METRIC_LABELS).items():
            if key in self.summary:
                metrics = "".join(self._format_metric(name) for name in (key, f"{key}_median"))
                lines.append(f"{label:34}{metrics}".rstrip())
        if "targets" in self.summary:
            recalls = pd.DataFrame(self.summary["targets"]).T.rename(columns=RATE_METRIC_LABELS)
            lines.append(recalls.round(3).to_string())
        return "\n".join(lines)

    def _format_metric(self, key: str) -> str:
        if key not in self.summary:
            return ""
        low, high = self.summary["intervals"][key]
        return f"{self.summary[key]:9.4f} {f'({low:.3g}-{high:.3g})':16}"


def score_predictions(
    name: str,
    ground_truths: Sequence[TargetGroundTruth],
    predictions: Sequence[Predictions],
    boxes: str,
    overlap: TrainingOverlap | None = None,
) -> EvaluationResult:
    """Score each target's predictions against its ground truth.

    `overlap` is None for a file of predictions, whose training data is unknown.
    """
    tables, matches = zip(*map(score_target, ground_truths, predictions), strict=True)
    frames = pd.concat(tables, ignore_index=True)
    summary: dict[str, Any] = summarize_errors(frames) | {"boxes": boxes}
    for key, (value, interval) in _summarize_precisions(matches).items():
        summary[key] = value
        summary["intervals"][key] = interval
    if len(ground_truths) > 1:
        recall_keys = [key for key in RATE_METRIC_LABELS if key.endswith("recall")]
        summary["targets"] = frames.groupby("target")[recall_keys].mean().to_dict("index")
    annotations = chain.from_iterable(ground_truth.annotations for ground_truth in ground_truths)
    if splits := Counter(annotation.split for annotation in annotations if annotation.split):
        summary["splits"] = dict(splits)
    if overlap:
        for table, is_in_training in zip(tables, overlap.masks_by_target, strict=True):
            table["in_training"] = is_in_training.astype(int)
        summary["in_training"] = sum(int(mask.sum()) for mask in overlap.masks_by_target)
        summary["has_all_training_poses"] = overlap.is_complete
    return EvaluationResult(name, list(tables), summary)


def _summarize_precisions(
    classes: Sequence[dict[str, ClassMatches]],
) -> dict[str, tuple[float, list[float]]]:
    """Return each average precision with its interval; none if there is no target."""
    if not classes[0]:
        return {}
    by_task = {task: [matches[task] for matches in classes] for task in classes[0]}
    metrics = {task: summarize_classes(matches) for task, matches in by_task.items()}
    return metrics | {"box_ap50": summarize_classes(by_task["box_ap"], threshold_count=1)}

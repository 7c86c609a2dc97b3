"""COCO's average precision, from pycocotools: of boxes, of keypoints, and ACP."""

import io
from bisect import bisect_right
from collections.abc import Sequence
from contextlib import redirect_stdout
from itertools import cycle
from typing import Any, NamedTuple

import numpy as np
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from earthshine.evaluation.bootstrap import Bootstrap
from earthshine.geometry.array_ops import Array

_COCO_THRESHOLDS = np.linspace(0.5, 0.95, 10)
# pycocotools ignores an instance whose area is out of range. Nothing else uses these areas.
_AREA, _IGNORED_AREA = 1, 2


class PrecisionTask(NamedTuple):
    thresholds: Array
    max_detection_count: int
    """Per image and class. It is raised to the largest instance count of an image."""


PRECISION_TASKS = {
    "box_ap": PrecisionTask(_COCO_THRESHOLDS, 100),
    "oks_ap": PrecisionTask(_COCO_THRESHOLDS, 20),
    "acp": PrecisionTask(_COCO_THRESHOLDS[:1], 100),
}


class ImageDetections(NamedTuple):
    """The detections of one class in one image."""

    scores: Array
    """(D,)."""
    similarities: Array
    """(D, G): IoU or OKS against each labeled instance."""
    counted_instance_count: int
    """Later columns are ignored instances, which give no true positive or false negative."""


class ClassMatches(NamedTuple):
    precisions: Array
    """(T,): the average precision at each threshold."""
    scores: Array
    """(U,), for each detection and then, as -inf, each instance that was never matched."""
    outcomes: Array
    """(T + 1, U): 1 for a true positive, 0 for a false one, -1 for neither. The last row is the
    number of instances that the column represents."""


def match_detections(images: Sequence[ImageDetections], task: PrecisionTask) -> ClassMatches:
    """Return the precisions and matches of one class, by COCO's evaluation."""
    max_instance_count = max(image.similarities.shape[1] for image in images)
    with redirect_stdout(io.StringIO()):  # pycocotools prints its progress
        evaluator = _Evaluator(images)
        evaluator.params.iouThrs = task.thresholds
        evaluator.params.maxDets = [max(task.max_detection_count, max_instance_count)]
        evaluator.params.areaRng, evaluator.params.areaRngLbl = [[0, _AREA]], ["all"]
        evaluator.evaluate()
        evaluator.accumulate()
    precisions = evaluator.eval["precision"].reshape(len(task.thresholds), -1).mean(axis=1)
    instance_count = sum(image.counted_instance_count for image in images)
    return ClassMatches(precisions, *_list_outcomes(evaluator.evalImgs, instance_count))


def summarize_classes(
    classes: Sequence[ClassMatches], threshold_count: int | None = None
) -> tuple[float, list[float]]:
    """Return the mean over classes and the first `threshold_count` thresholds, and its interval.

    The 95% interval has the width of a bootstrap over the pooled detections of all classes.
    """
    value = np.mean([matches.precisions[:threshold_count] for matches in classes]).round(12)
    order = np.argsort(-np.concatenate([matches.scores for matches in classes]), kind="stable")
    outcomes = np.hstack([matches.outcomes for matches in classes])[:, order]
    outcomes = np.vstack([outcomes[:-1][:threshold_count], outcomes[-1]])
    pooled, interval = Bootstrap(len(order))(_integrate_precision, outcomes)
    return float(value), (value + np.subtract(interval, pooled)).clip(0, 1).tolist()


class _Evaluator(COCOeval):
    """Uses precomputed similarities, since OKS must account for the target's symmetry."""

    def __init__(self, images: Sequence[ImageDetections]) -> None:
        self._images = images
        self._single_pair_results: dict[tuple[int, int], dict[str, Any]] = {}
        instances = [
            {
                "image_id": image_id,
                "area": _AREA if index < image.counted_instance_count else _IGNORED_AREA,
            }
            for image_id, image in enumerate(images)
            for index in range(image.similarities.shape[1])
        ]
        detections = [
            {"image_id": image_id, "area": _AREA, "score": score}
            for image_id, image in enumerate(images)
            for score in image.scores.tolist()
        ]
        datasets = (_build_dataset(entries, len(images)) for entries in (instances, detections))
        super().__init__(*datasets, "bbox")

    def computeIoU(self, image_id: int, category_id: int) -> Array:
        scores, similarities, _ = self._images[image_id]
        if len(scores) < 2:
            return similarities
        return similarities[np.argsort(-scores, kind="stable")[: self.params.maxDets[-1]]]

    def evaluateImg(self, image_id: int, *arguments: Any) -> Any:
        """Memoize images with one detection and one instance, which most test sets consist of.

        Their matches depend only on how many thresholds the similarity reaches.
        """
        scores, similarities, counted_instance_count = self._images[image_id]
        if similarities.shape != (1, 1):
            return super().evaluateImg(image_id, *arguments)
        key = bisect_right(self.params.iouThrs, similarities.item()), counted_instance_count
        if key not in self._single_pair_results:
            self._single_pair_results[key] = super().evaluateImg(image_id, *arguments)
        return self._single_pair_results[key] | {"dtScores": scores}


def _build_dataset(annotations: list[dict[str, Any]], image_count: int) -> COCO:
    for annotation_id, annotation in enumerate(annotations, start=1):
        annotation |= {"id": annotation_id, "category_id": 1, "iscrowd": 0}
    dataset = COCO()
    dataset.dataset = {
        "images": [{"id": image_id} for image_id in range(image_count)],
        "categories": [{"id": 1}],
        "annotations": annotations,
    }
    dataset.createIndex()
    return dataset


def _list_outcomes(evaluated_images: Sequence[Any], instance_count: int) -> tuple[Array, Array]:
    """Return `ClassMatches.scores` and `ClassMatches.outcomes`."""
    scores, matches, is_ignored = (
        np.concatenate([image[key] for image in evaluated_images if image], axis=-1)
        for key in ("dtScores", "dtMatches", "dtIgnore")
    )
    outcomes = np.where(is_ignored, -1, matches > 0)
    outcomes = np.vstack([outcomes, outcomes[0] == 1])
    missed = np.full((len(outcomes), instance_count - outcomes[-1].sum()), -1)
    missed[-1] = 1
    scores = np.r_[scores, np.full(missed.shape[1], -np.inf)]
    return scores, np.hstack([outcomes, missed]).astype(np.int8)


def _integrate_precision(outcomes: Array, axis: int) -> Array:
    """Return the area under the precision envelope, for `outcomes` in order of score."""
    is_true = outcomes[:-1] == 1
    is_counted = outcomes[:-1] >= 0
    if (is_counted == is_counted[0]).all():  # true unless a detection matches an ignored instance
        is_counted = is_counted[:1]
    detection_counts = is_counted.cumsum(axis, np.float32).clip(min=1)
    areas = []
    for row, counts in zip(is_true, cycle(detection_counts)):
        precision = row.cumsum(axis, np.float32) / counts
        envelope = np.flip(np.maximum.accumulate(np.flip(precision, axis), axis), axis)
        areas.append((envelope * row).sum(axis, float))
    return np.mean(areas, axis=0) / outcomes[-1].sum(axis).clip(min=1)

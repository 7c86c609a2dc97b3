"""Domain shift: image statistics outside the training range, and the recipe key to widen."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import bdtrc

from earthshine.common.errors import UserError
from earthshine.dataset_tools.annotations import InstanceAnnotation
from earthshine.dataset_tools.image_sources import iter_input_images, list_inputs
from earthshine.dataset_tools.samples import ImageSample
from earthshine.geometry.camera import Camera
from earthshine.geometry.camera_io import load_camera
from earthshine.inference.image_statistics import (
    ParameterRanges,
    ReferenceImageStatistics,
    compute_image_statistics,
)
from earthshine.inference.pipeline import InferencePipeline, Query
from earthshine.inference.predictor import NO_TARGET_ESTIMATE, Predictor
from earthshine.inference.run_directory import RunDirectory
from earthshine.methods.search import CameraImage

log = logging.getLogger(__name__)

_MAX_IMAGE_COUNT = 100
_VIDEO_FRAME_STRIDE = 10  # consecutive frames are highly correlated
_MIN_REFERENCE_COUNT = 20
_TAIL_FRACTION = 0.02  # of the training frames, on each side of their range
_MIN_OUTLIER_FRACTION = 0.25
_MAX_P_VALUE = 1e-3
_MIN_CONFIDENCE = 0.5  # of the pose that verifies a detection


class ImageStatistic(NamedTuple):
    label: str
    key: str
    rises_with_key: bool = True
    tolerance: float = 0.0
    """Smaller differences are ignored, as they are near the quantization step."""
    key_limits: tuple[float, float] = (0, np.inf)
    """The minimum and maximum value of `key`."""
    inverse_key: str = ""
    """A key that overrides `key` where it is set, and acts in the opposite direction."""


IMAGE_STATISTICS = {
    "size": ImageStatistic("Apparent size", "pose.apparent_size", inverse_key="pose.range_m"),
    "saturation": ImageStatistic("Saturation", "look.exposure", tolerance=0.02),
    "black_level": ImageStatistic(
        "Black level", "look.black_level", tolerance=0.02, key_limits=(0, 1)
    ),
    "brightness": ImageStatistic("Brightness", "look.exposure"),
    "noise": ImageStatistic("Noise", "look.read_noise", tolerance=0.003),
    "sharpness": ImageStatistic(
        "Sharpness", "look.blur_px", rises_with_key=False, key_limits=(0, 16)
    ),
    "colorfulness": ImageStatistic("Colorfulness", "look.saturation", tolerance=0.02),
}
"""Ordered so that a cause precedes its effects: a small target is blurred, a dark one noisy."""


class StatisticComparison(NamedTuple):
    statistic: ImageStatistic
    training_quantiles: list[float]
    """At 2%, 50% and 98%."""
    test_quantiles: list[float]
    fraction_below: float
    fraction_above: float
    """Of the test images, outside the training range."""
    advice: str
    """Empty unless the shift is significant."""


@dataclass(frozen=True)
class DomainShiftReport:
    image_count: int
    comparisons: list[StatisticComparison]
    note: str = ""
    """Why there are no comparisons."""
    skipped_count: int = 0
    """Images in which no pose verified a detection. `image_count` excludes them."""

    @property
    def findings(self) -> list[StatisticComparison]:
        """The comparisons that show a significant shift."""
        return [comparison for comparison in self.comparisons if comparison.advice]

    def describe(self) -> str:
        if self.note:
            return self.note
        lines = [finding.advice for finding in self.findings] or [
            f"The {self.image_count} images lie within the range of the training frames."
        ]
        if self.skipped_count:
            lines.append(
                f"Another {self.skipped_count} gave no confident pose, and were not measured."
            )
        return "\n".join(lines)


def diagnose(
    run: str | Path, *images: str | Path, camera: str | Path | Camera | None = None
) -> DomainShiftReport:
    """Compare up to 100 unlabeled images, cropped at confident poses, with the training frames."""
    predictors = Predictor.load_all(run)
    files = list(list_inputs(images).items())
    calibration = load_camera(camera) if camera else None
    samples: list[dict[str, float]] = []
    for name, path in _subsample_images(files):
        for index, sample in enumerate(iter_input_images(name, path, calibration)):
            if index % _VIDEO_FRAME_STRIDE == 0 and len(samples) < _MAX_IMAGE_COUNT:
                samples.append(_measure_detected_target(sample, predictors[0].pipeline))
    return compare_image_statistics(
        RunDirectory(run).reference_statistics, samples, predictors[0].uses_color
    )


def diagnose_labeled_images(
    run: RunDirectory, predictor: Predictor, annotations: Sequence[InstanceAnnotation]
) -> DomainShiftReport:
    """Compare up to 100 instances in their true boxes, since a detection may be a false one."""
    samples = []
    for annotation in _subsample_images(annotations):
        box = predictor.target.project_bounding_box(annotation.body_to_camera, annotation.camera)
        if (np.diff(box.clip(*annotation.camera.image_bounds), axis=0) > 0).all():
            samples.append(compute_image_statistics(*annotation.load(), box))
    return compare_image_statistics(run.reference_statistics, samples, predictor.uses_color)


def _subsample_images[T](images: Sequence[T]) -> Sequence[T]:
    return images[:: 1 + (len(images) - 1) // _MAX_IMAGE_COUNT]


def _measure_detected_target(sample: ImageSample, pipeline: InferencePipeline) -> dict[str, float]:
    """Return the statistics around the most confident pose; none if it is not confident."""
    try:
        image, camera = sample.load()
    except UserError as error:
        log.warning("%s", error)
        return {}
    camera_image = CameraImage(image, camera)
    results = pipeline.predict(
        [Query(camera_image, index, is_present=True) for index in range(len(pipeline.targets))]
    )
    best_estimates = [estimates[0] if estimates else NO_TARGET_ESTIMATE for estimates in results]
    target, estimate = max(
        zip(pipeline.targets, best_estimates, strict=True), key=lambda pair: pair[1].confidence
    )
    if not estimate.body_to_camera or estimate.confidence <= _MIN_CONFIDENCE:
        return {}  # the detection may be of anything, such as the Earth
    box = target.project_bounding_box(estimate.body_to_camera, camera)
    return compute_image_statistics(image, camera, box)


def compare_image_statistics(
    reference: ReferenceImageStatistics, samples: Sequence[dict[str, float]], in_color: bool
) -> DomainShiftReport:
    """Compare each image's `compute_image_statistics`, which may be empty, with `reference`."""
    training = pd.DataFrame(filter(None, reference.samples))
    test = pd.DataFrame(filter(None, samples))
    if len(training) < _MIN_REFERENCE_COUNT:
        return DomainShiftReport(
            0, [], f"The run has under {_MIN_REFERENCE_COUNT} held-out images to compare with."
        )
    if test.empty:
        return DomainShiftReport(
            0, [], f"None of the {len(samples)} images gave a confident pose to measure."
        )
    names = [name for name in IMAGE_STATISTICS if in_color or name != "colorfulness"]
    comparisons = [
        _compare_statistic(IMAGE_STATISTICS[name], training[name], test[name], reference.ranges)
        for name in names
    ]
    return DomainShiftReport(len(test), comparisons, skipped_count=len(samples) - len(test))


def _compare_statistic(
    statistic: ImageStatistic, training: pd.Series, test: pd.Series, ranges: ParameterRanges | None
) -> StatisticComparison:
    """Apply a one-sided binomial test to the fraction of `test` outside the training range."""
    levels = [_TAIL_FRACTION, 0.5, 1 - _TAIL_FRACTION]
    training_quantiles = np.quantile(training, levels).tolist()
    test_quantiles = np.quantile(test, levels).tolist()
    below = (test < training_quantiles[0] - statistic.tolerance).mean()
    above = (test > training_quantiles[2] + statistic.tolerance).mean()
    fraction = max(below, above)
    expected_fraction = 2 * (_TAIL_FRACTION + 1 / len(training))
    p_value = bdtrc(round(fraction * len(test)) - 1, len(test), expected_fraction)
    advice = ""
    if fraction >= _MIN_OUTLIER_FRACTION and p_value < _MAX_P_VALUE:
        side = "above" if above > below else "below"
        remedy = _format_remedy(statistic, bool(above > below) == statistic.rises_with_key, ranges)
        advice = (
            f"{statistic.label} is {side} that of training in {fraction:.0%} of the images: "
            f"{remedy}."
        )
    return StatisticComparison(statistic, training_quantiles, test_quantiles, below, above, advice)


def _format_remedy(
    statistic: ImageStatistic, is_upward: bool, ranges: ParameterRanges | None
) -> str:
    """Return advice that names a key only if it was in effect and its range can be widened."""
    key = statistic.key
    if ranges is not None:
        if statistic.inverse_key in ranges:
            key, is_upward = statistic.inverse_key, not is_upward
        key = next((name for name in (key, f"finished_{key}") if name in ranges), "")
        if not key:
            return "no setting of this training changes that; add images like these to its data"
        if ranges[key][is_upward] == (limit := statistic.key_limits[is_upward]):
            return f"{key} already reaches its limit of {limit:g}, so the cause lies elsewhere"
    return f"widen {key} {'up' if is_upward else 'down'}wards"

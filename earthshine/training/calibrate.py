"""Running the inference pipeline on held-out images, to calibrate confidence and covariance."""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, islice, zip_longest

import numpy as np

from earthshine.common.progress import create_progress_bar
from earthshine.data_pipeline.sources import DataSource
from earthshine.dataset_tools.samples import Annotation, ImageSample
from earthshine.geometry.array_ops import Array, compute_box_iou
from earthshine.inference.backends.loader import load_models
from earthshine.inference.image_statistics import compute_image_statistics
from earthshine.inference.pipeline import InferencePipeline, Query
from earthshine.inference.run_directory import RunDirectory
from earthshine.methods.confidence_calibration import ConfidenceCalibration
from earthshine.methods.registry import get_method
from earthshine.methods.results import Estimate
from earthshine.methods.search import CameraImage
from earthshine.targets.target import Target
from earthshine.training.calibration_fit import MIN_THRESHOLD, fit_calibration
from earthshine.training.calibration_refinement import HeldOutInstance, add_refinement_calibration

log = logging.getLogger(__name__)

_MIN_INSTANCES_PER_TARGET = 64
_SCREENING_IMAGE_COUNT = 12
_MIN_VISIBLE_FRACTION = 0.1
_MIN_MATCH_IOU = 0.5

ImageStatisticsList = list[dict[str, float]]
SamplesByTarget = list[list[HeldOutInstance]]


def calibrate_run(
    run: RunDirectory,
    sources: Sequence[DataSource],
    instance_count: int,
    device_name: str,
    first_target_index: int = 0,
) -> tuple[ConfidenceCalibration, ImageStatisticsList]:
    """Return the calibration of the targets from `first_target_index` on, and image statistics.

    `sources` hold those targets. `instance_count` of their held-out instances are estimated,
    whatever the training budget. With several targets, each also gets a separate fit.
    """
    prior = next((method.prior for method in map(get_method, run.models) if method.solve), None)
    if prior is None:  # a detector alone gives no pose
        return ConfidenceCalibration(), []
    models = load_models(run, device_name)
    # Retries stop at the lowest threshold that a fit can give, or a weak run would be slow.
    lenient_prior = prior.model_copy(update={"threshold": MIN_THRESHOLD})
    pipeline = InferencePipeline(run.targets, models, lenient_prior, run.inference_settings)
    collector = _SampleCollector(pipeline, sources, first_target_index)
    samples, statistics = collector.screen_network(), ImageStatisticsList()
    if any(item.sample.compute_relative_error(prior) <= 1 for item in chain(*samples)):
        samples, statistics = collector.collect_samples(instance_count)
    calibration = fit_calibration([item.sample for item in chain(*samples)], prior)
    if len(run.targets) == 1:
        return add_refinement_calibration(calibration, samples[0]), statistics
    pooled_prior = prior if calibration.failure else calibration
    target_fits = {
        target.name: add_refinement_calibration(
            fit_calibration([item.sample for item in instances], pooled_prior), instances
        )
        for target, instances in zip(collector.targets, samples, strict=True)
    }
    return calibration.model_copy(update={"targets": target_fits}), statistics


def log_calibration(run: RunDirectory) -> None:
    """Log the number of samples, or a warning for each target that is not calibrated."""
    for target in run.targets:
        calibration = run.calibration.get_for_target(target)
        if calibration.failure:
            log.warning(
                "Warning: the run is not calibrated for %s, and will accept no pose of it: %s. "
                "Train for longer or on more images, for example with --from %s",
                *(target.name, calibration.failure, run.directory),
            )
        elif calibration.frames:
            log.info("Calibrated for %s on %d held-out poses", target.name, calibration.frames)
            if not calibration.refinement:
                log.info("Poses of %s will not be refined", target.name)


@dataclass(frozen=True)
class _SampleCollector:
    pipeline: InferencePipeline
    sources: Sequence[DataSource]
    first_target_index: int
    """The pipeline's index of the target that annotations give the index 0."""

    @property
    def targets(self) -> Sequence[Target]:
        return self.pipeline.targets[self.first_target_index :]

    def screen_network(self) -> SamplesByTarget:
        """Return samples from ground-truth boxes, up to the first correct pose.

        A network that gives none is untrained, and its retries would make calibration slow.
        """
        samples: SamplesByTarget = [[] for _ in self.targets]
        for held_out in islice(self._iter_images(), _SCREENING_IMAGE_COUNT):
            annotation = _find_most_visible(held_out)
            image = CameraImage(*held_out.load())
            for instance in self._estimate_instances(image, [annotation], use_detector=False):
                samples[annotation.target_index].append(instance)
                if instance.sample.compute_relative_error(self.pipeline.calibration) <= 1:
                    return samples
        return samples

    def collect_samples(self, instance_count: int) -> tuple[SamplesByTarget, ImageStatisticsList]:
        """Return each target's samples, and the statistics of one instance in each image."""
        target_count = len(self.targets)
        quota = max(instance_count // target_count, min(instance_count, _MIN_INSTANCES_PER_TARGET))
        remaining_counts = np.full(target_count, quota)
        samples: SamplesByTarget = [[] for _ in self.targets]
        statistics = []
        # A method that re-crops around its own pose does not depend on the detector's box.
        use_detector = self.pipeline.has_detector and not self.pipeline.refines_boxes
        with create_progress_bar(transient=True) as bar:
            task = bar.add_task("Calibrating", total=quota * target_count)
            # The limit ends the loop if a target is rare or absent among the held-out images.
            for held_out in islice(self._iter_images(), 2 * quota * target_count):
                pixels, camera = held_out.load()
                image = CameraImage(pixels, camera)
                box = self._project_box(_find_most_visible(held_out), image)
                statistics.append(compute_image_statistics(pixels, camera, box))
                for index in np.flatnonzero(remaining_counts > 0):
                    annotations = [
                        annotation
                        for annotation in held_out.annotations
                        if annotation.target_index == index
                    ]
                    samples[index] += self._estimate_instances(image, annotations, use_detector)
                    remaining_counts[index] -= len(annotations)
                    bar.advance(task, len(annotations))
                if remaining_counts.max() <= 0:
                    break
        return samples, statistics

    def _iter_images(self) -> Iterator[ImageSample]:
        """Yield held-out images from each source in turn: the rendered ones, if there are any."""
        sources = [source for source in self.sources if source.is_rendered] or self.sources
        for images in zip_longest(*(source.iter_held_out_samples() for source in sources)):
            yield from (image for image in images if image and image.annotations)

    def _estimate_instances(
        self, image: CameraImage, annotations: Sequence[Annotation], use_detector: bool
    ) -> list[HeldOutInstance]:
        """Return a sample for each pose that `predict` gives. `annotations` are of one target.

        An instance that is not detected is estimated in its true box, which a user may supply.
        """
        true_boxes = [
            self._project_box(annotation, image)
            for annotation in annotations
            if annotation.visible_fraction >= _MIN_VISIBLE_FRACTION
        ]
        if not true_boxes:
            return []
        target_index = self.first_target_index + annotations[0].target_index
        estimates: list[Estimate] = []
        if use_detector:
            query = Query(image, target_index, instance_count=len(true_boxes))
            (estimates,) = self.pipeline.predict([query])
        detected_boxes = [estimate.detection.box for estimate in estimates if estimate.detection]
        missed_queries = [
            Query(image, target_index, box=box)
            for box in true_boxes
            if all(compute_box_iou(box, detected) < _MIN_MATCH_IOU for detected in detected_boxes)
        ]
        estimates.extend(chain(*self.pipeline.predict(missed_queries)))
        target = self.pipeline.targets[target_index]
        true_poses = [annotation.body_to_camera for annotation in annotations]
        return [
            HeldOutInstance.create(target, image, solution, true_poses, self.pipeline.calibration)
            for estimate in estimates
            if (solution := estimate.solution)
        ]

    def _project_box(self, annotation: Annotation, image: CameraImage) -> Array:
        target = self.targets[annotation.target_index]
        return target.project_bounding_box(annotation.body_to_camera, image.camera)


def _find_most_visible(image: ImageSample) -> Annotation:
    return max(image.annotations, key=lambda annotation: annotation.visible_fraction)

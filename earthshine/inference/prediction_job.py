"""The resumable part of `predict`: from images to the rows of a table."""

import logging
import time
import zlib
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from earthshine.common.errors import UserError
from earthshine.common.outputs import Journal
from earthshine.dataset_tools.samples import ImageSample
from earthshine.geometry.array_ops import Array
from earthshine.geometry.camera import Camera
from earthshine.inference import prediction_writers
from earthshine.inference.overlay_images import OverlayImages
from earthshine.inference.pipeline import InferencePipeline, Query
from earthshine.inference.prediction_writers import CSV_FORMATS, CsvFormat, ImagePredictions
from earthshine.inference.predictor import NO_TARGET_ESTIMATE
from earthshine.methods.results import Estimate, Status
from earthshine.methods.search import CameraImage
from earthshine.targets.bop_models import get_object_ids
from earthshine.targets.target import Target

log = logging.getLogger(__name__)


class _ImageRows(NamedTuple):
    text: str
    """CSV lines."""
    statuses: list[str]


@dataclass
class PredictionJob:
    """Estimates poses image by image, and skips the images that are in the journal."""

    pipeline: InferencePipeline
    form: CsvFormat
    instance_count: int
    overlays: OverlayImages | None
    journal: Journal
    key: str
    """Identifies the run and the options."""
    reused_image_count: int = 0

    def write_table(self, path: Path, samples: Iterator[ImageSample]) -> Counter[Status]:
        """Write the rows of every image to `path`, and return the count of each status."""
        counts: Counter[Status] = Counter()
        with path.open("wb") as file:
            if self.form.has_header:
                file.write(prediction_writers.format_header(self.form.columns).encode())
            for sample in samples:
                rows = self._load_or_estimate_rows(sample)
                file.write(prediction_writers.encode_table(rows.text))
                counts.update(map(Status, rows.statuses))
        if self.reused_image_count:
            log.info("Resumed: %d images were already finished", self.reused_image_count)
        return counts

    def _load_or_estimate_rows(self, sample: ImageSample) -> _ImageRows:
        """Return the journal's rows if it has this image, or else estimate and store them."""
        try:
            image, camera = sample.load()
        except UserError as error:
            log.warning("%s", error)
            unreadable = Estimate(Status.UNREADABLE, str(error))
            return self._format_rows(sample, [(target, unreadable) for target in self.targets], 0)
        instance_counts = self._get_instance_counts(sample)
        key = self._compute_image_key(sample, image, camera, instance_counts)
        entry = self.journal.read_entry(key)
        if entry and (not self.overlays or self.overlays.get_path(sample.name).exists()):
            self.reused_image_count += 1
            return _ImageRows(*entry)
        rows = self._estimate_rows(sample, image, camera, instance_counts)
        self.journal.append_entry(key, rows)
        return rows

    def _get_instance_counts(self, sample: ImageSample) -> list[int]:
        """Return the instance count to request for each target: BOP's `inst_count`, if listed."""
        read_counts = sample.read_instance_counts if self.form is CSV_FORMATS["bop"] else None
        listed_counts = read_counts() if read_counts else None
        if not listed_counts:
            return [self.instance_count] * len(self.targets)
        counts = (listed_counts.get(object_id, 1) for object_id in get_object_ids(self.targets))
        return [max(count, self.instance_count) for count in counts]

    def _compute_image_key(
        self, sample: ImageSample, image: Array, camera: Camera, instance_counts: list[int]
    ) -> str:
        """Return a digest of everything that the image's rows depend on."""
        pixels = image.shape, image.dtype.str, zlib.crc32(np.ascontiguousarray(image).data)
        source = (
            sample.name,
            sample.time,
            self.form.identify_image and self.form.identify_image(sample.path),
        )
        return self.journal.compute_key(self.key, source, pixels, repr(camera), instance_counts)

    def _estimate_rows(
        self, sample: ImageSample, image: Array, camera: Camera, instance_counts: list[int]
    ) -> _ImageRows:
        start_time = time.monotonic()
        camera_image = CameraImage(image, camera)
        is_submission = self.form is not CSV_FORMATS["table"]  # its images show the targets
        queries = [
            Query(camera_image, index, count, is_present=is_submission)
            for index, count in enumerate(instance_counts)
        ]
        results = self.pipeline.predict(queries)
        estimates = [
            (target, estimate)
            for target, target_estimates in zip(self.targets, results, strict=True)
            for estimate in target_estimates or [NO_TARGET_ESTIMATE]
        ]
        seconds = time.monotonic() - start_time
        if self.overlays:
            self.overlays.write_overlay(sample.name, image, camera, estimates)
        return self._format_rows(sample, estimates, seconds)

    def _format_rows(
        self, sample: ImageSample, estimates: Sequence[tuple[Target, Estimate]], seconds: float
    ) -> _ImageRows:
        rows = self.form.build_rows(ImagePredictions(sample, estimates, seconds, self.targets))
        statuses = [str(estimate.status) for _, estimate in estimates]
        return _ImageRows(prediction_writers.format_rows(self.form.columns, rows), statuses)

    @property
    def targets(self) -> list[Target]:
        return self.pipeline.targets

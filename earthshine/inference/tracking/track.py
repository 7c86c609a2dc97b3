"""The `track` command."""

import logging
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from itertools import groupby
from pathlib import Path
from typing import Any, NamedTuple

from earthshine.common.errors import UserError
from earthshine.common.outputs import claim_files
from earthshine.common.progress import create_progress_bar
from earthshine.dataset_tools.samples import ImageSample
from earthshine.geometry.array_ops import Array
from earthshine.geometry.camera import Camera
from earthshine.geometry.camera_io import load_camera
from earthshine.inference import prediction_writers
from earthshine.inference.prediction_writers import CSV_FORMATS, ImagePredictions
from earthshine.inference.predictor import Predictor
from earthshine.inference.tracking.frame_sources import iter_timed_frames
from earthshine.inference.tracking.overlay_video import is_mp4_file, open_overlay_video
from earthshine.inference.tracking.registry import tracker_for
from earthshine.inference.visualization import draw_video_frame
from earthshine.methods.results import Estimate, Status

log = logging.getLogger(__name__)

_RATE_COLUMNS = ("vx", "vy", "vz", "wx", "wy", "wz")
_COLUMNS = (*CSV_FORMATS["table"].columns, *_RATE_COLUMNS)


class _TrackedFrame(NamedTuple):
    result: ImagePredictions
    image_and_camera: tuple[Array, Camera] | None


def track(
    run: str | Path,
    video: str | Path,
    *,
    out: str | Path,
    camera: str | Path | Camera | None = None,
    dt: float | None = None,
    overlay: bool = True,
    refine: bool = True,
) -> Counter[Status]:
    """Track the run's targets through `video`, and return the count of rows by status.

    Writes the CSV file `out` and, if `overlay`, a video beside it. `dt` is the frame interval in
    seconds, which overrides the input's timestamps. Without `refine`, the network runs in every
    frame, and its poses are not fitted to the image's edges.
    """
    out = Path(out)
    prediction_writers.check_csv_suffix(out)
    overlay_path = out.with_suffix(".overlay.mp4")
    samples = iter_timed_frames(Path(video), load_camera(camera) if camera else None, dt)
    has_table = out.is_file() and prediction_writers.is_unedited_table(out, _COLUMNS)
    counts: Counter[Status] = Counter()
    with (
        claim_files(
            "track",
            [out, overlay_path] if overlay else [out],
            inputs=[video, camera],
            is_unrecorded_output=lambda path: (
                has_table and (path.samefile(out) or is_mp4_file(path))
            ),
        ) as claim,
        open_overlay_video(claim, overlay_path) if overlay else nullcontext() as overlay_video,
    ):
        for result, image_and_camera in _track_frames(
            Predictor.load_all(run, refine=refine), samples
        ):
            # The header goes with the first row, so that no earlier table is replaced by nothing.
            header = "" if counts else prediction_writers.format_header(_COLUMNS)
            text = header + prediction_writers.format_rows(_COLUMNS, _build_rows(result))
            claim.append_bytes(out, prediction_writers.encode_table(text))
            counts.update(estimate.status for _, estimate in result.estimates)
            if overlay_video and image_and_camera:
                image = draw_video_frame(*image_and_camera, result.estimates)
                overlay_video.add_frame(image, result.input_image.time or 0)
    return counts


def _track_frames(
    predictors: Sequence[Predictor], samples: Iterator[ImageSample]
) -> Iterator[_TrackedFrame]:
    """Yield each frame's estimates. Each sequence starts with new trackers."""
    targets = [predictor.target for predictor in predictors]
    frame_count = 0
    with create_progress_bar(transient=True) as progress_bar:
        task = progress_bar.add_task("Tracking", total=None)
        for _, sequence in groupby(samples, lambda sample: sample.sequence):
            trackers = list(map(tracker_for, predictors))
            for sample in sequence:
                progress_bar.update(task, description=sample.name)
                if image_and_camera := _try_load_image(sample, is_first=not frame_count):
                    estimates = [
                        tracker.update(*image_and_camera, sample.time or 0) for tracker in trackers
                    ]
                else:
                    estimates = [Estimate(Status.UNREADABLE, "it cannot be used")] * len(targets)
                frame_count += 1
                target_estimates = list(zip(targets, estimates, strict=True))
                yield _TrackedFrame(
                    ImagePredictions(sample, target_estimates, 0, targets), image_and_camera
                )


def _try_load_image(sample: ImageSample, is_first: bool) -> tuple[Array, Camera] | None:
    try:
        return sample.load()
    except UserError as error:
        if is_first:
            raise
        log.warning("%s", error)
        return None


def _build_rows(result: ImagePredictions) -> list[dict[str, Any]]:
    rows = CSV_FORMATS["table"].build_rows(result)
    for row, (_, estimate) in zip(rows, result.estimates, strict=True):
        if estimate.rates is not None:
            row |= zip(_RATE_COLUMNS, estimate.rates.tolist(), strict=True)
    return rows

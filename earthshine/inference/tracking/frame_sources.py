"""Frames in order and with their times: from a video, an image directory or a dataset."""

import logging
import math
import re
from collections.abc import Iterator
from itertools import compress
from pathlib import Path

import numpy as np
from natsort import natsorted, ns

from earthshine.common.errors import UserError, format_names
from earthshine.dataset_tools.formats.rendered import RenderedReader
from earthshine.dataset_tools.image_sources import (
    check_cameras,
    is_video,
    iter_input_images,
    list_inputs,
)
from earthshine.dataset_tools.samples import ImageSample
from earthshine.geometry.camera import Camera

log = logging.getLogger(__name__)

_FRACTION_DIGITS_PATTERN = re.compile(r"(?<=\d\.)\d+")
_LAST_NUMBER_PATTERN = re.compile(r"(\d+(\.\d+)?)\D*$")
_MAX_RELATIVE_STEP = 1.5


def iter_timed_frames(path: Path, camera: Camera | None, dt: float | None) -> Iterator[ImageSample]:
    """Yield the frames with `time` and `sequence` set. `dt` in seconds overrides stored times."""
    if dt is not None and not 0 < dt < math.inf:
        raise UserError(f"--dt {dt}: give the seconds from one frame to the next, above 0")
    if RenderedReader.matches_layout(path):
        reader = RenderedReader(path)
        reader.reject_camera(camera)
        frames = reader.iter_sequence_samples()
    else:
        frames = _iter_file_frames(path, camera)
    if dt is None:
        yield from _split_at_time_resets(frames, path)
    else:
        yield from (sample._replace(time=index * dt) for index, sample in enumerate(frames))


def _iter_file_frames(path: Path, camera: Camera | None) -> Iterator[ImageSample]:
    """Yield a directory's images as one sequence or, if it has none, each video as a sequence."""
    files = list_inputs([path])
    videos = [name for name, file in files.items() if is_video(file)]
    images = [name for name, file in files.items() if not is_video(file)]
    if images and videos:
        log.warning("%s: tracking its images, and not the videos %s", path, format_names(videos))
    names = _sort_numerically(images or videos)
    check_cameras({name: files[name] for name in names}, camera)
    if images:
        _warn_of_gaps(names, path)
    for index, name in enumerate(names):
        for sample in iter_input_images(name, files[name], camera):
            yield sample._replace(sequence=0 if images else index)


def _sort_numerically(names: list[str]) -> list[str]:
    """Return `names` with 9.png before 10.png, and 1.25.png before 1.5.png."""
    fractions = [digits for name in names for digits in _FRACTION_DIGITS_PATTERN.findall(name)]
    width = max(map(len, fractions), default=0)
    # In 1.9, 1.10, 1.11 the digits after the point are a counter: no decimal would end in that 0.
    if any(len(digits) > 1 and digits.endswith("0") for digits in fractions):
        width = 0

    def pad_fractions(name: str) -> str:
        return _FRACTION_DIGITS_PATTERN.sub(
            lambda match: match[0].ljust(width, "0"), name.rpartition(".")[0]
        )

    return natsorted(names, key=pad_fractions, alg=ns.IGNORECASE)


def _warn_of_gaps(names: list[str], path: Path) -> None:
    """`--dt` spaces the images evenly, so name those whose number skips ahead."""
    matches = [_LAST_NUMBER_PATTERN.search(name.rpartition(".")[0]) for name in names]
    if len(names) < 3 or not all(matches):
        return
    steps = np.diff([float(match[1]) for match in matches if match])
    is_gap = steps > _MAX_RELATIVE_STEP * np.median(steps)
    if is_gap.any() and steps.min() > 0:
        listed = format_names(compress(names[1:], is_gap), 10)
        log.warning("%s: the numbering has a gap before %s, which --dt ignores", path, listed)


def _split_at_time_resets(frames: Iterator[ImageSample], path: Path) -> Iterator[ImageSample]:
    """Require times, and start a new sequence wherever they run backward, as in joined videos."""
    previous: ImageSample | None = None
    sequence = 0
    for sample in frames:
        if sample.time is None:
            if not is_video(sample.path) or _is_readable(sample):
                raise UserError(
                    f"{path} has no times; give the seconds between its frames with --dt"
                )
        else:
            if previous and sample.sequence != previous.sequence:
                sequence += 1
            elif previous and sample.time < (previous.time or 0):
                log.warning("the time runs backward at %s, so a new track starts", sample.name)
                sequence += 1
            previous = sample
        yield sample._replace(sequence=sequence)


def _is_readable(sample: ImageSample) -> bool:
    try:
        sample.load()
    except UserError:
        return False
    return True

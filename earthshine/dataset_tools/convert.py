"""The `convert` command: a dataset as composited images in another tool's format."""

import json
import logging
import uuid
from collections.abc import Generator, Sequence
from contextlib import closing
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

from earthshine.common.errors import UserError
from earthshine.common.file_io import check_output_directory, write_json
from earthshine.common.outputs import (
    Journal,
    TreeClaim,
    claim_directory,
    claim_file_tree,
    get_side_path,
    open_journal,
)
from earthshine.common.progress import create_progress_bar
from earthshine.common.system_resources import (
    configure_malloc,
    get_available_cpu_count,
    get_available_memory_bytes,
)
from earthshine.dataset_tools.dataset import Dataset, open_dataset
from earthshine.dataset_tools.task_pools import map_in_processes, map_in_threads
from earthshine.dataset_tools.writers import WRITERS

log = logging.getLogger(__name__)

_MARKER_FILE_NAME = "earthshine.json"
_MAX_FRAMES_PER_TASK = 16
_MAX_THREADED_FRAMES = 16  # these take about as long as the start of a process


def convert(
    dataset: str | Path | Dataset,
    out: str | Path,
    *,
    to: str,
    upscale: bool = False,
    incomplete: bool = False,
) -> Path:
    """Composite each frame once, write it with its labels into the directory `out`."""
    if to not in WRITERS:
        raise UserError(f"--to {to}: choose one of {', '.join(WRITERS)}")
    dataset = open_dataset(dataset, incomplete)
    out = Path(out)
    scales = dataset.columns("traced_scale")["traced_scale"]
    if scales.min() < 1 and not upscale:
        raise UserError(
            f"{dataset.folder} was rendered with --window, at as little as {scales.min():.0%} of "
            "the camera's resolution; render without --window, or add --upscale to accept blur"
        )
    WRITERS[to].check_dataset(dataset)
    with claim_directory(out, _MARKER_FILE_NAME):
        _check_or_write_marker(out / _MARKER_FILE_NAME, dataset, to)
        # The marker shows that an unrecorded file is most likely from before records were kept.
        with (
            claim_file_tree("convert", out, is_unrecorded_output=lambda _: True) as claim,
            open_journal(get_side_path(out / "convert", ".journal")) as journal,
        ):
            claim.check_recorded_files()
            frames = _convert_frames(dataset, to, claim, journal)
            staging = claim.staging_directory / "index"
            WRITERS[to].write_index([frame.record for frame in frames], dataset, staging)
            names = set(claim.publish_directory(staging)).union(*(frame.files for frame in frames))
            claim.remove_recorded_files(names)  # a frame's split can change as the dataset grows
    log.info("Wrote %d frames to %s", len(frames), out)
    return out


class _ConvertedFrame(NamedTuple):
    files: list[str]
    """Paths from the output directory."""
    record: Any
    """What the format's `write_frame` returned for its `write_index`. It must be JSON."""


def _check_or_write_marker(path: Path, dataset: Dataset, to: str) -> None:
    """Raise `UserError` if the directory holds another dataset, format or layout."""
    job = {"format": to, "layout": WRITERS[to].layout_version, "dataset": dataset.stored_manifest}
    check_output_directory(path, job, lambda: {"layout": 1} | json.loads(path.read_bytes()))
    if not path.exists():
        write_json(path, job)


def _convert_frames(
    dataset: Dataset, to: str, claim: TreeClaim, journal: Journal
) -> list[_ConvertedFrame]:
    """Write the frames that an interrupted call has not, and return all frames in order."""
    dataset_key = journal.compute_key(dataset.shards)
    keys = {frame: f"{dataset_key}/{frame}" for shard in dataset.shards for frame in shard}
    converted = {}
    for frame, key in keys.items():
        if entry := journal.read_entry(key):
            entry = _ConvertedFrame(*entry)
            if all((claim.directory / name).exists() for name in entry.files):
                converted[frame] = entry
    pending = [frame for frame in keys if frame not in converted]
    # Unique, since a killed process's workers may still be writing to theirs.
    staging = claim.staging_directory.resolve() / uuid.uuid4().hex
    with (
        create_progress_bar() as bar,
        closing(_stage_frames(dataset, pending, staging, to)) as staged,
    ):
        task = bar.add_task(f"Compositing {len(pending)} frames", total=len(pending))
        for frame, record in staged:
            files = claim.publish_directory(staging / str(frame))
            converted[frame] = _ConvertedFrame(files, record)
            journal.append_entry(keys[frame], converted[frame])
            bar.advance(task)
    return [converted[frame] for frame in keys]


def _stage_frames(
    dataset: Dataset, frames: list[int], staging: Path, to: str
) -> Generator[tuple[int, Any]]:
    """Write each frame below `staging/FRAME`, in parallel, and yield it with its record."""
    camera = dataset.manifest.camera
    worker_bytes = 600e6 + 300 * camera.width * camera.height
    worker_count = max(
        1,
        min(
            get_available_cpu_count(), len(frames), int(get_available_memory_bytes() / worker_bytes)
        ),
    )
    frames_per_task = min(_MAX_FRAMES_PER_TASK, max(1, len(frames) // (4 * worker_count)))
    tasks = (
        (dataset.folder.resolve(), frames[start : start + frames_per_task], staging, to)
        for start in range(0, len(frames), frames_per_task)
    )
    # An albumentations transform may use the global random state, which threads would share.
    is_threaded = len(frames) <= _MAX_THREADED_FRAMES and not dataset.manifest.recipe.augment
    map_tasks = map_in_threads if is_threaded and worker_count > 1 else map_in_processes
    with closing(map_tasks(_write_frames, tasks, worker_count)) as results:
        for batch_records in results:
            yield from batch_records


def _write_frames(
    directory: Path, frames: Sequence[int], staging: Path, to: str
) -> list[tuple[int, Any]]:
    from earthshine.dataset_tools.frame_compositing import finish  # it imports torch

    configure_malloc()
    dataset = _open_dataset(directory, staging)
    writer = WRITERS[to]
    records = []
    for frame in frames:
        labeled_image = finish(dataset, frame, scale=1, pinhole=writer.requires_pinhole)
        records.append((frame, writer.write_frame(labeled_image, dataset, staging / str(frame))))
    return records


@lru_cache(maxsize=1)
def _open_dataset(directory: Path, staging: Path) -> Dataset:
    """Cached for each worker and `staging`: workers outlive a call, and the dataset may change."""
    return Dataset(directory)

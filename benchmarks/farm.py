"""Measure a render's scaling over workers, and the metadata costs of a million frames.

python benchmarks/farm.py [--frames N] [--labels N]
"""

import argparse
import hashlib
import json
import os
import subprocess
import sys
import tempfile
import time
import zipfile
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

import earthshine
from earthshine.common.file_io import write_json
from earthshine.dataset_tools import shards

RENDER_ARGUMENTS = ["-m", "earthshine", "render", "boxsat", "--window", "256"]
OPEN_DATASET_SCRIPT = """
import sys, earthshine
dataset = earthshine.Dataset(sys.argv[1])
labels = dataset.labels
assert len(labels) == len(dataset) and labels["z"].mean() > 0 < labels["look.exposure"].mean()
dataset.read_label_rows(len(dataset) - 1)
"""


def measure_process(*arguments, cores=None):
    """Return the seconds and peak megabytes of a new interpreter, pinned to `cores` if given."""
    start_time = time.monotonic()
    set_affinity = cores and (lambda: os.sched_setaffinity(0, cores))
    process = subprocess.Popen([sys.executable, *map(str, arguments)], preexec_fn=set_affinity)
    _, status, usage = os.wait4(process.pid, 0)
    assert status == 0
    return round(time.monotonic() - start_time, 2), round(usage.ru_maxrss / 1024)


def measure_scaling(directory, frame_count):
    """Return the render times with one and two workers, each on its own core."""
    cores = sorted(os.sched_getaffinity(0))
    arguments = [*RENDER_ARGUMENTS, "-n", frame_count, "-o"]
    one_worker_seconds, _ = measure_process(*arguments, directory / "1", cores=cores[:1])
    two_worker_seconds, _ = measure_process(*arguments, directory / "2", cores=cores[:2])
    return {
        "one_worker_s": one_worker_seconds,
        "two_workers_s": two_worker_seconds,
        "speed_up": round(one_worker_seconds / two_worker_seconds, 2),
    }


def repeat_labels(directory, frame_count):
    """Repeat the first shard's labels up to `frame_count`, with empty render pass archives."""
    dataset = earthshine.Dataset(directory)
    table = shards.read_labels(directory, dataset.shards[0])
    for shard in shards.list_missing_shards(dataset.shards, frame_count, dataset.shard_size):
        renumbered = table[: len(shard)].set_column(0, "frame", pa.array(np.array(shard)))
        pq.write_table(
            renumbered, shards.get_labels_path(directory, shard), **shards.PARQUET_OPTIONS
        )
        digest = hashlib.sha256(shards.get_labels_path(directory, shard).read_bytes()).hexdigest()
        with zipfile.ZipFile(shards.get_passes_path(directory, shard), "w") as archive:
            archive.writestr("labels.sha256", digest)
    write_json(directory / "wanted.json", {"frames": frame_count})


def measure_metadata_costs(directory, frame_count):
    repeat_labels(directory, frame_count)
    arguments = [*RENDER_ARGUMENTS, "-n", frame_count, "-o", directory]
    cache_seconds, _ = measure_process(*arguments)
    resume_seconds, _ = measure_process(*arguments)
    open_seconds, open_peak_mb = measure_process("-c", OPEN_DATASET_SCRIPT, directory)
    return {
        "pack_once_s": cache_seconds,
        "decide_what_is_left_s": resume_seconds,
        "open_s": open_seconds,
        "open_peak_mb": open_peak_mb,
        "packs_mb": round(sum(path.stat().st_size for path in directory.glob("packs/*")) / 1e6),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--frames", type=int, default=768)
    parser.add_argument("--labels", type=int, default=1_000_000)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary_directory:
        metrics = measure_scaling(Path(temporary_directory), options.frames)
        metrics |= measure_metadata_costs(Path(temporary_directory, "2"), options.labels)
    print(json.dumps(metrics))


if __name__ == "__main__":
    main()

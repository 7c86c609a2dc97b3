"""Measure a training render's speed, size and memory, overall and for each fifth of its frames.

python benchmarks/render.py TARGET [--camera FILE] [-n FRAMES] [--window PX] [--keep DIR]
"""

import argparse
import json
import os
import resource
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import earthshine

_SEGMENT_COUNT = 5


def record_worker_statistics(frame, rng):
    """A randomizer that only adds its worker's PID, time and peak memory to the labels."""
    peak_mb = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    return replace(frame, custom={"worker": os.getpid(), "clock": time.time(), "peak_mb": peak_mb})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("target")
    parser.add_argument("--camera")
    parser.add_argument("-n", dest="frames", type=int, default=5000)
    parser.add_argument("--window", type=int, default=256)
    parser.add_argument("--keep", help="a new directory in which to keep the dataset")
    options = vars(parser.parse_args())
    with tempfile.TemporaryDirectory() as temporary_directory:
        directory = Path(options.pop("keep") or temporary_directory)
        start_time = time.monotonic()
        dataset = earthshine.render(
            options.pop("target"), out=directory, randomizers=[record_worker_statistics], **options
        )
        seconds = time.monotonic() - start_time
        labels = dataset.labels
        byte_count = sum(path.stat().st_size for path in directory.rglob("*") if path.is_file())
    labels["ms"] = 1000 * labels.groupby("custom.worker")["custom.clock"].diff()
    segments = labels.groupby(labels["frame"] * _SEGMENT_COUNT // len(dataset))
    metrics = {
        "frames_per_second": round(len(dataset) / seconds, 1),
        "kb_per_frame": round(byte_count / len(dataset) / 1000),
        "worker_processes": labels["custom.worker"].nunique(),
        "worker_ms_per_frame_by_fifth": segments["ms"].mean().round().tolist(),
        "worker_peak_mb_by_fifth": segments["custom.peak_mb"].max().round().tolist(),
    }
    print(json.dumps(metrics))


if __name__ == "__main__":
    main()

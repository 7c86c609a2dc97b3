"""Measure `train`'s samples per second on a CPU: quiet, and beside one busy process.

python benchmarks/training.py DATASET [--baseline CHECKOUT] [--set KEY=VALUE]...

`--baseline` names the source of another version, which is measured in the same run.
"""

import argparse
import csv
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

import psutil

SOURCE_DIRECTORY = Path(__file__).resolve().parents[1]
LOG_ROW_COUNT = 3
TIME_SLICE_S = 0.5


def read_log_rows(run):
    path = run / "log.csv"
    return list(csv.DictReader(path.read_text().splitlines())) if path.exists() else []


def start_process(stack, arguments, **options):
    process = stack.enter_context(psutil.Popen([sys.executable, *arguments], **options))
    stack.callback(process.kill)
    return process


def start_training(stack, source, options):
    """Return the process of a training from `source`, and its run directory."""
    run = Path(stack.enter_context(tempfile.TemporaryDirectory())) / "run"
    arguments = ["-m", "earthshine", "train", options.dataset.resolve(), "-o", run]
    arguments += ["--model", options.model, "--minutes", str(options.minutes)]
    overrides = [f"{options.model}.early_scale=1", *options.overrides]
    arguments += [f"--set={override}" for override in overrides]
    return start_process(stack, arguments, cwd=source), run


def measure_rates(sources, options, busy_process_count):
    """Return each source's samples per second, between the first and last of its log rows.

    That leaves out the start, and includes the validations and checkpoints in between. The
    trainings alternate in time slices, so that a drift in the machine's speed affects all alike.
    """
    with ExitStack() as stack:
        processes, runs = zip(
            *(start_training(stack, item, options) for item in sources), strict=True
        )
        for _ in range(busy_process_count):
            start_process(stack, ["-c", "while True: pass"])
        for process in processes:
            process.suspend()
        while min(len(read_log_rows(run)) for run in runs) < LOG_ROW_COUNT:
            for process in processes:
                if process.poll() is not None:
                    raise SystemExit(f"a training ended with status {process.returncode}")
                process.resume()
                time.sleep(TIME_SLICE_S)
                process.suspend()
        return [len(sources) * compute_rate(read_log_rows(run)) for run in runs]


def compute_rate(rows):
    sample_count, minutes = (
        float(rows[-1][column]) - float(rows[0][column]) for column in ("samples", "minutes")
    )
    return sample_count / (60 * minutes)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dataset", type=Path)
    parser.add_argument("--baseline", type=Path)
    parser.add_argument("--model", default="heatmap")
    parser.add_argument(
        "--minutes", type=float, default=4, help="each training stops at 60%% of it"
    )
    parser.add_argument("--busy", type=int, nargs="+", default=[0, 1], help="busy process counts")
    parser.add_argument("--set", dest="overrides", action="append", default=[])
    options = parser.parse_args()
    sources = list(filter(None, (options.baseline, SOURCE_DIRECTORY)))
    for busy_process_count in options.busy:
        rates = measure_rates(sources, options, busy_process_count)
        for source, rate in zip(sources, rates, strict=True):
            print(f"{source}, {busy_process_count} busy: {rate:.1f} samples/s", flush=True)


if __name__ == "__main__":
    main()

"""Time every command and find its peak memory, through the CLI and the API, at two sizes.

python benchmarks/commands.py [NAME...] [--inputs DIR] [--sizes small large] [--ways cli api]
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import psutil
from command_inputs import DISTANT_POSE_OVERRIDE, SIZES, prepare_inputs

CAMERA = {"camera": "camera.json"}
# Each case is (function, arguments, keyword arguments). Paths are relative to the size's
# directory, and OUT is replaced by a new path.
CASES = {
    "doctor": ("doctor", [], {}),
    "init": ("init", ["rock.stl"], {"units": "mm", "out": "OUT/rock.yaml"}),
    "render: the first frame": (
        *("render", ["rock.yaml"]),
        CAMERA | {"frames": 1, "window": 256, "out": "OUT"},
    ),
    "render: 128 for training": (
        *("render", ["rock.yaml"]),
        CAMERA | {"frames": 128, "window": 160, "out": "OUT"},
    ),
    "render: 2 at full size": (
        *("render", ["rock.yaml"]),
        CAMERA | {"frames": 2, "overrides": [DISTANT_POSE_OVERRIDE], "out": "OUT"},
    ),
    "inspect": ("inspect", ["frames"], {"out": "OUT/sheet.png"}),
    "convert: 2 to BOP": ("convert", ["whole", "OUT"], {"to": "bop"}),
    "train: 6 s": ("train", ["frames"], {"minutes": 0.1, "out": "OUT"}),
    "enrol": ("enrol", ["../descriptor", "frames"], {"out": "OUT"}),
    "export": ("export", ["run"], {"out": "OUT"}),
    "predict": ("predict", ["run", "images"], CAMERA | {"out": "OUT/poses.csv"}),
    "track": ("track", ["run", "images"], CAMERA | {"dt": 0.5, "out": "OUT/poses.csv"}),
    "diagnose": ("diagnose", ["run", "images"], CAMERA),
    "evaluate: a run": ("evaluate", ["images"], CAMERA | {"run": "run", "twins": 4, "out": "OUT"}),
    "evaluate: predictions": (
        *("evaluate", ["speed"]),
        CAMERA | {"predictions": "submission.csv", "target": "rock.yaml", "out": "OUT"},
    ),
    "triangulate": (
        *("triangulate", ["marks.csv"]),
        CAMERA | {"poses": "speed/test.json", "out": "OUT/keypoints.csv"},
    ),
    "study": ("study", ["study.yaml"], {"out": "OUT"}),
}
FLAG_NAMES = {"frames": "-n", "overrides": "--set"}
API_CALL_SCRIPT = """
import json, sys, time, earthshine
name, arguments, options = json.loads(sys.argv[1])
function = getattr(earthshine, name)
start_time = time.monotonic()
function(*arguments, **options)
print(time.monotonic() - start_time)
"""


def build_cli_arguments(name, arguments, options):
    pairs = [
        (FLAG_NAMES.get(key, f"--{key}"), str(value))
        for key, values in options.items()
        for value in (values if isinstance(values, list) else [values])
    ]
    return ["-m", "earthshine", name, *arguments, *sum(pairs, ())]


def measure_process(arguments, directory):
    """Return the seconds, the peak RSS in bytes of the process and its children, and its stdout."""
    with tempfile.TemporaryFile("w+") as stdout, tempfile.TemporaryFile("w+") as stderr:
        start_time = time.monotonic()
        peak_bytes = 0
        process = psutil.Popen(
            [sys.executable, *arguments], cwd=directory, stdout=stdout, stderr=stderr
        )
        while process.poll() is None:
            with suppress(psutil.Error):
                process_tree = [process, *process.children(recursive=True)]
                peak_bytes = max(
                    peak_bytes, sum(member.memory_info().rss for member in process_tree)
                )
            with suppress(psutil.TimeoutExpired):
                process.wait(0.1)
        seconds = time.monotonic() - start_time
        stdout.seek(0)
        stderr.seek(0)
        if process.wait():
            raise subprocess.SubprocessError(f"{arguments} failed:\n{stderr.read()}")
        return seconds, peak_bytes, stdout.read()


def measure_case(case, directory, interface):
    """Return a table cell with the duration and peak memory. `interface` is "cli" or "api"."""
    with tempfile.TemporaryDirectory() as temporary_directory:
        case_json = json.dumps(case).replace("OUT", f"{temporary_directory}/out")
        if interface == "cli":
            seconds, peak_bytes, _ = measure_process(
                build_cli_arguments(*json.loads(case_json)), directory
            )
        else:
            _, peak_bytes, output = measure_process(["-c", API_CALL_SCRIPT, case_json], directory)
            seconds = float(output)
    return f"{seconds:.1f} s, {peak_bytes / 1e9:.1f} GB"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="only the cases that start with these")
    parser.add_argument("--inputs", type=Path, help="a directory in which to cache the inputs")
    parser.add_argument("--sizes", nargs="+", default=list(SIZES), choices=SIZES)
    parser.add_argument("--ways", nargs="+", default=["cli", "api"], choices=["cli", "api"])
    options = parser.parse_args()
    columns = [(size, interface) for size in options.sizes for interface in options.ways]
    with tempfile.TemporaryDirectory() as temporary_directory:
        root = (options.inputs or Path(temporary_directory)).resolve()
        prepare_inputs(root)
        help_seconds = sorted(
            measure_process(["-m", "earthshine", "--help"], root)[0] for _ in range(5)
        )
        print(f"--help: a median of {help_seconds[2]:.2f} s\n")
        headings = (f"{size.title()}, {interface.upper()}" for size, interface in columns)
        print("| |", " | ".join(headings), "|")
        print("| --- " * (1 + len(columns)) + "|")
        for name, case in CASES.items():
            if name.startswith(tuple(options.names or [""])):
                cells = (measure_case(case, root / size, interface) for size, interface in columns)
                print(f"| {name} |", " | ".join(cells), "|", flush=True)


if __name__ == "__main__":
    main()

"""Track a rendered sequence, and compare its errors with those of single-frame estimates.

python benchmarks/tracking.py RUN OUT [--poses FILE --rate-hz 0.2] [--camera FILE]
"""

import argparse
import time
from itertools import pairwise
from pathlib import Path

import numpy as np

import earthshine
from earthshine.dataset_tools.formats.pose_csv import read_poses
from earthshine.dataset_tools.labels import parse_row_pose
from earthshine.geometry.pose_errors import compute_pose_error

REPORTED_KEYS = ["n", "failed", "accepted", "accepted_in_region", "over_20_deg"]
REPORTED_KEYS += ["speed_score", "speed_score_median", "rotation_deg", "position_m"]


def count_symmetry_jumps(table, symmetry):
    """Count the frames in which a symmetry-equivalent pose is over 20° nearer to the last pose."""
    poses = map(parse_row_pose, table.dropna(subset="qw").to_dict("records"))
    rotation_errors = [
        [compute_pose_error(*pair, group).rotation for group in (earthshine.Symmetry(), symmetry)]
        for pair in pairwise(poses)
    ]
    return int((np.ptp(rotation_errors, axis=1) > np.radians(20)).sum())


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("--poses", type=Path)
    parser.add_argument("--camera", type=Path)
    parser.add_argument("--rate-hz", type=float, default=2)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    export_directory = earthshine.export(options.run)
    table_path = options.out / "tracked.csv"
    target = earthshine.Predictor.load(export_directory).target
    poses = read_poses(options.poses) if options.poses else ()
    frame_count = len(poses) or 200
    overrides = [] if poses else ["sequence=tumble", "pose.cut_off=0"]
    overrides.append(f"sequence={{frames: {frame_count}, rate_hz: {options.rate_hz}}}")
    settings = {
        "camera": options.camera,
        "seed": options.seed,
        "window": 192,
        "overrides": overrides,
    }
    sequence = earthshine.render(
        target, out=options.out / "frames", frames=frame_count, poses=poses, **settings
    )
    start_time = time.monotonic()
    earthshine.track(export_directory, sequence.folder, out=table_path, overlay=False)
    print(f"{(time.monotonic() - start_time) / frame_count:.3f} s per frame, including compositing")
    results = earthshine.evaluate(
        sequence.folder, run=export_directory, predictions=table_path, out=options.out
    ).results
    for name, result in zip(("single", "tracked"), results, strict=True):
        metrics = {key: round(result.summary[key], 4) for key in REPORTED_KEYS}
        print(name, metrics | {"jumps": count_symmetry_jumps(result.frames, target.symmetry)})


if __name__ == "__main__":
    main()

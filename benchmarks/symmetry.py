"""Score a run for a symmetric target on unseen frames: from all sides, and along its z axis.

python benchmarks/symmetry.py RUN OUT [--boxes true]
"""

import argparse
import json
from pathlib import Path

import earthshine

VIEWS = {"anywhere": (101, []), "head_on": (102, ["pose.cone_deg=10"])}


def compute_metrics(frames):
    relative_position_errors = frames["position_m"] / frames["range_m"]
    is_accepted = frames["status"] == "accepted"
    is_flipped = (frames["longitudinal_deg"] > 90) & frames["qw"].notna()
    return {
        "n": len(frames),
        "failed": int(frames["qw"].isna().sum()),
        "longitudinal_deg": frames["longitudinal_deg"].median(),
        "lateral_deg": frames["lateral_deg"].median(),
        "position_share": relative_position_errors.median(),
        "flipped": int(is_flipped.sum()),
        "flipped_and_accepted": int((is_flipped & is_accepted).sum()),
        "accepted": int(is_accepted.sum()),
        "worst_accepted_position_share": relative_position_errors[is_accepted].max(),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("--boxes", default="detected")
    parser.add_argument("--anywhere", type=int, default=1000)
    parser.add_argument("--head-on", type=int, default=500)
    options = parser.parse_args()
    export_directory = earthshine.export(options.run)
    target = earthshine.Predictor.load(export_directory).target
    for view, (seed, overrides) in VIEWS.items():
        if frame_count := getattr(options, view):
            directory = options.out / view
            earthshine.render(
                target,
                out=directory,
                frames=frame_count,
                seed=seed,
                window=192,
                overrides=overrides,
            )
            evaluation = earthshine.evaluate(directory, run=export_directory, boxes=options.boxes)
            print(view, json.dumps(compute_metrics(evaluation.frames)), flush=True)


if __name__ == "__main__":
    main()

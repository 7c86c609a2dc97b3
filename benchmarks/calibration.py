"""Train with several seeds, and check each run's covariance and range bias on unseen frames.

python benchmarks/calibration.py DATASET TESTSET OUT --steps 400 --seeds 1 2 3 4 5
"""

import argparse
import json
from pathlib import Path

import numpy as np

import earthshine

POSITION_COLUMNS = ["x", "y", "z"]


def measure_run(run, testset):
    """Return the metrics of accepted poses, from detected boxes. A frame has one instance."""
    frames = earthshine.evaluate(testset, run=earthshine.export(run), twins=0).frames
    is_accepted = (frames["status"] == "accepted").to_numpy()
    accepted = frames[is_accepted]
    true_positions = earthshine.Dataset(testset).labels[POSITION_COLUMNS].to_numpy()[is_accepted]
    estimated_ranges = np.linalg.norm(accepted[POSITION_COLUMNS].to_numpy(float), axis=1)
    range_errors = estimated_ranges / np.linalg.norm(true_positions, axis=1) - 1
    return {
        "frames": len(frames),
        "median_score": frames["speed_score"].median(),
        "accepted": len(accepted),
        "accepted_over_15_deg": int((accepted["rotation_deg"] > 15).sum()),
        "median_squared_mahalanobis": accepted["squared_sigmas"].median(),
        "in_95_percent_region": (accepted["squared_sigmas"] <= 12.59).mean(),
        "median_range_error": np.median(range_errors),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("dataset", "testset", "out"):
        parser.add_argument(name, type=Path)
    parser.add_argument("--steps", type=int, default=400)
    parser.add_argument("--seeds", type=int, nargs="+", default=[1, 2, 3, 4, 5])
    parser.add_argument("--set", dest="overrides", action="append", default=[])
    options = parser.parse_args()
    for seed in options.seeds:
        run = earthshine.train(
            options.dataset,
            out=options.out / f"seed_{seed}",
            preset="small",
            steps=options.steps,
            overrides=[*options.overrides, f"seed={seed}"],
        )
        print(seed, json.dumps(measure_run(run, options.testset)), flush=True)


if __name__ == "__main__":
    main()

"""Score and time a run with and without refinement, on images that are loaded beforehand.

python benchmarks/refinement.py RUN TESTSET [--true-boxes] [--track] [--scale 1]
"""

import argparse
import json
import time
from pathlib import Path

import numpy as np

import earthshine
from earthshine.dataset_tools.readers import open_reader
from earthshine.geometry.pose_errors import compute_pose_error, compute_pose_offset
from earthshine.methods.confidence_calibration import (
    CONFIDENCE_REGION_CHI_SQUARED,
    compute_squared_mahalanobis,
)


def load_frames(testset, target, scale=None):
    """Return (image, camera, true pose) for the first instance in each image."""
    if scale:
        dataset = earthshine.Dataset(testset)
        frames = (earthshine.finish(dataset, index, scale=scale) for index in range(len(dataset)))
        return [(item.image, item.camera, item.instances[0].body_to_camera) for item in frames]
    samples = open_reader(testset).read_samples([target], "test", None)
    return [(*item.load(), item.annotations[0].body_to_camera) for item in samples]


def estimate_frames(predictor, frames, use_true_boxes=False, is_tracked=False):
    """Return each frame's estimate, and its time in seconds."""
    tracker = earthshine.tracker_for(predictor) if is_tracked else None
    estimates, durations = [], []
    for index, (image, camera, truth) in enumerate(frames):
        box = predictor.target.project_bounding_box(truth, camera) if use_true_boxes else None
        start_time = time.perf_counter()
        estimates.append(
            tracker.update(image, camera, index)
            if tracker
            else predictor.estimate(image, camera, box)
        )
        durations.append(time.perf_counter() - start_time)
    return estimates, durations


def summarize_estimates(estimates, durations, frames, symmetry):
    pairs = [(estimate, truth) for estimate, (*_, truth) in zip(estimates, frames, strict=True)]
    errors = [compute_pose_error(item.body_to_camera, truth, symmetry) for item, truth in pairs]
    scores = [error.speed_score for error in errors]
    is_wrong = np.degrees([error.rotation for error in errors]) > 15
    is_accepted = np.array([estimate.is_accepted for estimate in estimates])
    distances = [
        compute_squared_mahalanobis(
            compute_pose_offset(item.body_to_camera, truth, symmetry), item.covariance
        )
        for item, truth in pairs
        if item.is_accepted
    ]
    summary = {
        "frames": len(frames),
        "median_score": np.median(scores),
        "mean_score": np.mean(scores),
        "over_15_deg": is_wrong.sum(),
        "accepted": is_accepted.sum(),
        "accepted_over_15_deg": (is_accepted & is_wrong).sum(),
        "in_95_percent_region": np.less(distances, CONFIDENCE_REGION_CHI_SQUARED).sum(),
        "median_ms": 1000 * np.median(durations[1:]),
        "mean_ms": 1000 * np.mean(durations[1:]),
    }
    return {key: round(float(value), 4) for key, value in summary.items()}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Path)
    parser.add_argument("testset", type=Path)
    parser.add_argument("--true-boxes", action="store_true")
    parser.add_argument("--track", action="store_true", help="the images are one sequence")
    parser.add_argument("--scale", type=float, help="of a rendered dataset's images")
    options = parser.parse_args()
    target = earthshine.Predictor.load(options.run).target
    frames = load_frames(options.testset, target, options.scale)
    for refine in (False, True):
        predictor = earthshine.Predictor.load(options.run, refine=refine)
        results = estimate_frames(predictor, frames, options.true_boxes, options.track)
        summary = summarize_estimates(*results, frames, target.symmetry)
        print(json.dumps({"refine": refine} | summary))


if __name__ == "__main__":
    main()

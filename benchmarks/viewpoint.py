"""Score a viewpoint run on scenes of several classes, by the instances' visible fraction.

python benchmarks/viewpoint.py RUN TESTSET
"""

import sys
from dataclasses import replace
from pathlib import Path

import earthshine
from earthshine.evaluation.ground_truth import load_ground_truths
from earthshine.evaluation.predictions import Predictions
from earthshine.evaluation.result import score_predictions
from earthshine.inference.run_directory import RunDirectory

REPORTED_KEYS = ["n", "failed", "box_ap50", "acp"]
REPORTED_KEYS += ["azimuth_deg_median", "elevation_deg_median", "distance_share_median"]

run, testset = map(Path, sys.argv[1:])
frames = earthshine.evaluate(testset, run=earthshine.export(run), twins=0).frames
ground_truths = load_ground_truths(testset, RunDirectory(run).targets, None)
predictions = [
    Predictions.from_table(frames[frames["target"] == ground_truth.target.name])
    for ground_truth in ground_truths
]
for min_fraction in (0.5, 0):
    visible_ground_truths = [
        replace(
            ground_truth,
            annotations=[
                annotation
                for annotation in ground_truth.annotations
                if annotation.visible_fraction >= min_fraction
            ],
            ignored_annotations=[
                annotation
                for annotation in ground_truth.annotations
                if annotation.visible_fraction < min_fraction
            ],
        )
        for ground_truth in ground_truths
    ]
    summary = score_predictions("", visible_ground_truths, predictions, "detected").summary
    print(f"visible >= {min_fraction}:", {key: round(summary[key], 3) for key in REPORTED_KEYS})

"""The single-shot network: its labels, its settings, and a run trained on one viewpoint."""

import numpy as np
import pytest
import torch
from helpers import (
    CAMERAS,
    camera_strategy,
    make_ground_truth,
    make_translation_pose,
    rng_strategy,
    sample_random_pose,
    train_for_steps,
)
from hypothesis import given
from oracles import StubModel, list_detections, make_predictor, to_arrays
from safetensors.torch import load_file
from scipy.spatial.transform import Rotation
from synthetic_batches import make_batch

import earthshine
from earthshine.evaluation import result
from earthshine.evaluation.predictions import predict_annotations
from earthshine.geometry.pose_errors import compute_pose_error
from earthshine.methods.viewpoint.labels import ViewpointLabelEncoder
from earthshine.methods.viewpoint.network import ViewpointOutput

BOXSAT = earthshine.load_target("boxsat")


class ViewpointOracleModel(StubModel):
    """Outputs the training labels of `poses`."""

    name = "viewpoint"
    size = 416

    def __init__(self, poses, suppress=True):
        self.poses = poses
        self.settings = {"suppress": suppress}

    def predict_outputs(self, crops):
        batch = make_batch(BOXSAT, self.poses, crops)
        scores = torch.full(batch.is_valid.shape, 0.9)
        fields = scores, batch.boxes, *ViewpointLabelEncoder([BOXSAT])(batch)
        return to_arrays(ViewpointOutput(*(field[:, None] for field in fields))._asdict())


@given(rng_strategy, camera_strategy)
def test_viewpoint_labels_decode_to_true_pose(rng, camera):
    true_pose = sample_random_pose(rng, distance=rng.uniform(8, 40))
    (detection,) = list_detections(ViewpointOracleModel([true_pose]), BOXSAT, camera)
    error = compute_pose_error(detection.solution.body_to_camera, true_pose, BOXSAT.symmetry)
    assert error.speed_score < 0.005


@pytest.mark.parametrize(("suppress", "expected_count"), [(True, 2), (False, 3)])
def test_viewpoint_suppresses_overlapping_boxes_only_if_enabled(suppress, expected_count):
    poses = [make_translation_pose([x, 0, 20]) for x in (0, 0.1, 5)]
    detections = list_detections(ViewpointOracleModel(poses, suppress), BOXSAT, CAMERAS["plain"])
    assert len(detections) == expected_count


def test_acp_requires_correct_box_and_viewpoint():
    level = Rotation.from_euler("x", 90, degrees=True)
    rotated = level * Rotation.from_euler("z", 40, degrees=True)

    def make_pose(rotation, x):
        return earthshine.Pose(rotation.as_matrix(), np.array([x, 0, 30]))

    ground_truth = make_ground_truth(BOXSAT, make_pose(level, -6), make_pose(level, 6))
    model = ViewpointOracleModel([make_pose(level, -6), make_pose(rotated, 6)])
    predictors = [make_predictor(BOXSAT, [model])]
    (predictions,) = predict_annotations(predictors, [ground_truth.annotations], "detected")
    predictions.table["box_score"] = np.where(predictions.table["x"] < 0, 0.9, 0.8)  # no tie
    scored = result.score_predictions("", [ground_truth], [predictions], "detected")
    assert scored.frames["azimuth_deg"].tolist() == pytest.approx([0, 40], abs=1)
    assert scored.frames["elevation_deg"].max() < 1 and scored.frames["distance_share"].max() < 0.01
    assert (scored.summary["box_ap50"], scored.summary["acp"]) == pytest.approx((1, 51 / 101))


def test_viewpoint_run_estimates_pose_with_clustered_anchors(single_pose_dataset, tmp_path):
    overrides = ["batch=24", "viewpoint={crop: 128, early_scale: 1, width: 64, anchors: 2}"]
    run = train_for_steps(
        single_pose_dataset, out=tmp_path, steps=124, models=["viewpoint"], overrides=overrides
    )
    runs = [run, earthshine.export(run)]
    results = earthshine.evaluate(single_pose_dataset.folder, run=runs).results
    assert results[0].summary["acp"] == 1
    assert np.allclose(*(result.frames["speed_score"] for result in results), atol=1e-3)
    anchors = load_file(run / "viewpoint.safetensors")["anchors"]
    assert torch.allclose(anchors[0, :3], anchors[1, :3], atol=0.01)

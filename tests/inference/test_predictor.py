"""`Predictor` from an image to an estimate, with oracle networks."""

from dataclasses import replace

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
)
from hypothesis import given
from oracles import make_blank_image, make_oracle_predictor
from scipy.spatial.transform import Rotation

import earthshine
from earthshine import Pose, Status
from earthshine.evaluation import result
from earthshine.evaluation.predictions import predict_annotations
from earthshine.geometry.array_ops import compute_box_iou
from earthshine.geometry.pose_errors import compute_pose_error
from earthshine.networks.box_labels import compute_truncation_weight

BOXSAT = earthshine.load_target("boxsat")
CAMERA = CAMERAS["plain"]
BLANK_IMAGE = make_blank_image(CAMERA)
SCORE_TOLERANCE = 0.001
PLANAR_TARGET = replace(
    BOXSAT, keypoints=np.random.default_rng(0).uniform(-0.5, 0.5, (8, 3)) * [1, 1, 0]
)


def compute_score(estimate, true_pose):
    return compute_pose_error(estimate.body_to_camera, true_pose, BOXSAT.symmetry).speed_score


@pytest.mark.slow
@given(rng_strategy, camera_strategy)
def test_estimate_recovers_true_pose_with_oracle_networks(rng, camera):
    true_pose = sample_random_pose(rng, distance=np.exp(rng.uniform(np.log(5), np.log(100))))
    estimate = make_oracle_predictor(BOXSAT, true_pose).estimate(make_blank_image(camera), camera)
    assert (
        estimate.status is Status.ACCEPTED and compute_score(estimate, true_pose) < SCORE_TOLERANCE
    )
    assert (
        compute_box_iou(estimate.detection.box, BOXSAT.project_bounding_box(true_pose, camera))
        > 0.97
    )


def test_estimate_corrects_inaccurate_box_by_recropping():
    true_pose = sample_random_pose(np.random.default_rng(0))
    box = BOXSAT.project_bounding_box(true_pose, CAMERA)
    inaccurate_box = box + np.ptp(box, axis=0) * [[0.25], [0.1]]
    estimate = make_oracle_predictor(BOXSAT, true_pose).estimate(
        BLANK_IMAGE, CAMERA, inaccurate_box
    )
    assert compute_score(estimate, true_pose) < SCORE_TOLERANCE


def test_estimate_flags_pose_much_smaller_than_box():
    near_pose, far_pose = make_translation_pose([0, 0, 10]), make_translation_pose([0, 0, 20])
    estimate = make_oracle_predictor(BOXSAT, far_pose).estimate(
        BLANK_IMAGE, CAMERA, BOXSAT.project_bounding_box(near_pose, CAMERA)
    )
    assert estimate.status is Status.POOR_FIT and "smaller than its box" in estimate.reason
    assert compute_score(estimate, far_pose) < SCORE_TOLERANCE


def test_estimate_reports_no_target_for_empty_image_or_box():
    predictor = make_oracle_predictor(BOXSAT)
    for box in (None, [[700, 0], [800, 90]], [[9, 9], [9, 9]], np.full(4, np.nan)):
        estimate = predictor.estimate(BLANK_IMAGE, CAMERA, box)
        assert (estimate.status, estimate.body_to_camera) == (Status.NO_TARGET, None)
        assert estimate.reason and estimate.confidence == 0


def test_estimate_several_finds_each_instance_once_and_misses_are_scored():
    poses = [
        make_translation_pose([-5, -2, 20]),
        make_translation_pose([5, 3, 25]),
        make_translation_pose([0, 9, 40]),
    ]
    ground_truth = make_ground_truth(BOXSAT, *poses)
    predictor = make_oracle_predictor(BOXSAT, *poses)
    assert len(predictor.estimate_several(BLANK_IMAGE, CAMERA, 5)) == 3
    (predictions,) = predict_annotations(
        [make_oracle_predictor(BOXSAT, poses[2], poses[0])], [ground_truth.annotations], "detected"
    )
    scored = result.score_predictions("", [ground_truth], [predictions], "detected")
    frames, summary = scored.frames, scored.summary
    assert frames["speed_score"].tolist() == pytest.approx([0, np.pi + 1, 0], abs=SCORE_TOLERANCE)
    assert (summary["failed"], summary["accepted"], summary["accepted_in_region"]) == (1, 2, 2)
    assert (summary["bad"], summary["bad_flagged"], summary["good_flagged"]) == (1, 1, 0)
    assert (summary["box_ap50"], summary["box_iou"]) == pytest.approx((2 / 3, 2 / 3), abs=0.01)


@pytest.mark.parametrize(("distance", "status"), [(60, Status.AMBIGUOUS), (2, Status.ACCEPTED)])
def test_estimate_flags_planar_ambiguity_only_at_long_range(distance, status):
    tilted = Rotation.from_euler("x", 25, degrees=True).as_matrix()
    true_pose = Pose(tilted, np.array([0, 0, distance]))
    estimate = make_oracle_predictor(PLANAR_TARGET, true_pose).estimate(
        BLANK_IMAGE, CAMERA, PLANAR_TARGET.project_bounding_box(true_pose, CAMERA)
    )
    assert estimate.status is status and bool(estimate.reason) != estimate.is_accepted
    assert compute_score(estimate, true_pose) < 0.01


@pytest.mark.parametrize(
    "keypoints", [np.eye(3) / 2, np.outer(range(6), [0.1, 0.05, 0]), np.full((6, 3), np.nan)]
)
def test_estimate_reports_reason_for_degenerate_keypoints(keypoints):
    predictor = make_oracle_predictor(
        replace(BOXSAT, keypoints=keypoints), make_translation_pose([0, 0, 8])
    )
    estimate = predictor.estimate(BLANK_IMAGE, CAMERA)
    assert (estimate.status, estimate.body_to_camera) == (Status.TOO_FEW_KEYPOINTS, None)
    assert "keypoints" in estimate.reason and estimate.detection


def test_truncation_weight_is_zero_for_box_mostly_outside_crop():
    inside, half, sliver = [[9, 9], [50, 50]], [[-20.5, 9], [19.5, 50]], [[-90, 9], [5, 50]]
    boxes = torch.tensor([inside, half, sliver, [[-100, -100], [200, 200]]])
    assert compute_truncation_weight(boxes, 100).tolist() == pytest.approx([1, 1, 0, 0])

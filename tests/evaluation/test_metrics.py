"""Errors, matching and intervals."""

import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from helpers import (
    CAMERAS,
    make_ground_truth,
    make_translation_pose,
    rng_strategy,
    sample_random_pose,
)
from hypothesis import given
from scipy.spatial.transform import Rotation

import earthshine
from earthshine import Pose
from earthshine.dataset_tools.labels import to_pose_columns
from earthshine.evaluation.bootstrap import Bootstrap
from earthshine.evaluation.bop_metrics import compute_add, compute_add_s
from earthshine.evaluation.ground_truth import load_ground_truths
from earthshine.evaluation.label_arrays import LabelArrays
from earthshine.evaluation.prediction_readers import read_predictions
from earthshine.evaluation.predictions import Predictions
from earthshine.evaluation.result import score_predictions
from earthshine.geometry.pose_errors import PoseError

BOXSAT, HEXSAT, STAGE = map(earthshine.load_target, ("boxsat", "hexsat", "stage"))


def make_rotation_pose(axis, degrees):
    return Pose(Rotation.from_rotvec(np.radians(degrees) * np.array(axis)).as_matrix(), np.zeros(3))


def score_poses(ground_truth, *poses):
    """Score `poses` as predictions for one image, in order of falling confidence."""
    rows = [
        {"image": "image", "confidence": -rank} | to_pose_columns(pose)
        for rank, pose in enumerate(poses)
    ]
    return score_predictions(
        "", [ground_truth], [Predictions.from_table(pd.DataFrame(rows))], "unknown"
    )


@pytest.mark.slow
def test_errors_and_recalls_equal_bop_toolkit(run_cli, public_data, tmp_path):
    reference, lmo = public_data / "reference_scores", public_data / "lmo"
    file = reference / "perturbed_lmo-test.csv"
    summary = json.loads(
        run_cli("evaluate", lmo, "--predictions", file, "-o", tmp_path, "--json")[1]
    )
    expected = json.loads((reference / "summary.json").read_text())
    assert {key: summary[key] for key in expected} == pytest.approx(expected, abs=0.0005)
    frames = pd.read_csv(tmp_path / "frames.csv").dropna(subset="qw")
    frames = frames.assign(
        im_id=frames["image"].str[-6:].astype(int), obj_id=frames["target"].str[-6:].astype(int)
    )
    reference_errors = pd.read_csv(reference / "errors.csv")
    merged = frames.merge(reference_errors, on=["im_id", "obj_id"])
    assert len(merged) == len(frames) == len(reference_errors)
    add = merged["adi"].where(merged["obj_id"].isin([10, 11]), merged["add"])
    assert (1000 * merged["add_m"] - add).abs().max() < 0.001
    assert (1000 * merged["mssd_m"] - merged["mssd"]).abs().max() < 0.001
    assert (merged["mspd_px"] - merged["mspd"]).abs().max() < 0.001

    # The other one of ADD and ADD-S, which no recall uses.
    ground_truths = load_ground_truths(lmo, [], None)
    for ground_truth, predictions in zip(
        ground_truths, read_predictions(file, lmo, ground_truths), strict=True
    ):
        rows = merged[merged["obj_id"] == ground_truth.object_id]
        annotations = {annotation.name: annotation for annotation in ground_truth.annotations}
        poses = dict(zip(predictions.table["image"], predictions.poses, strict=True))
        truths = np.array([annotations[name].written_matrix for name in rows["image"]])
        name, compute_errors = (
            ("add", compute_add) if ground_truth.object_id in (10, 11) else ("adi", compute_add_s)
        )
        errors = compute_errors(
            ground_truth.model_points, np.array([poses[name] for name in rows["image"]]), truths
        )
        assert np.abs(1000 * errors - rows[name]).max() < 0.001


def test_position_error_splits_along_and_across_line_of_sight():
    row = score_poses(
        make_ground_truth(BOXSAT, make_translation_pose([0, 0, 10])),
        make_translation_pose([0.3, 0, 10.4]),
    ).frames.iloc[0]
    assert (row.along_m, row.across_m, row.position_m) == pytest.approx((0.4, 0.3, 0.5))
    assert (row.add_m, row.mssd_m, row.speed_score) == pytest.approx((0.5, 0.5, 0.05))
    assert row.keypoint_px == pytest.approx(800 * 0.3 / 10.4, rel=0.15)
    assert 0.05 < row.oks < 0.6 and 0.3 < row.box_iou < 0.8


@given(rng_strategy)
@pytest.mark.slow
def test_symmetric_pose_has_zero_error(rng):
    for target, degrees in ((HEXSAT, 60 * rng.integers(6)), (STAGE, rng.uniform(0, 360))):
        truth = sample_random_pose(rng, 20)
        symmetric_pose = truth @ make_rotation_pose(target.symmetry.main_axis, degrees)
        row = score_poses(make_ground_truth(target, truth), symmetric_pose).frames.iloc[0]
        assert max(row.rotation_deg, row.longitudinal_deg, row.lateral_deg) < 0.06
        assert (
            row.mssd_m < 0.01 * target.mesh.diameter and row.mspd_px < 1 and row.keypoint_px < 0.1
        )
        assert (row.add_recall, row.mssd_recall, row.mspd_recall) == (1, 1, 1)


@pytest.mark.parametrize(
    ("axis", "degrees", "longitudinal", "lateral"),
    [
        ((0, 0, 1), 70, 0, 10),
        ((1, 0, 0), 20, 20, 0),
        ((0, 1, 0), 20, 20, 20),
        ((1, 0, 0), 180, 180, 0),
    ],
)
def test_axis_errors_of_six_fold_target(axis, degrees, longitudinal, lateral):
    truth = sample_random_pose(np.random.default_rng(0))
    row = score_poses(
        make_ground_truth(HEXSAT, truth), truth @ make_rotation_pose(axis, degrees)
    ).frames.iloc[0]
    assert (row.longitudinal_deg, row.lateral_deg) == pytest.approx(
        (longitudinal, lateral), abs=1e-4
    )


def test_speed_score_ignores_errors_below_label_accuracy():
    ground_truth = make_ground_truth(BOXSAT, make_translation_pose([0, 0, 10]))
    ground_truth.annotations[0] = replace(
        ground_truth.annotations[0], label_accuracy=PoseError(0.003, 0.002)
    )
    row = score_poses(
        ground_truth, make_translation_pose([0, 0, 10.01]) @ make_rotation_pose((1, 0, 0), 1)
    ).frames.iloc[0]
    assert row.speed_score == pytest.approx(np.radians(1))
    assert row.speed_score_raw == pytest.approx(np.radians(1) + 0.001)


def test_recalls_average_thresholds_scaled_by_image_width():
    shifted = make_translation_pose([0.12 * BOXSAT.mesh.diameter, 0, 1000])
    row = score_poses(
        make_ground_truth(BOXSAT, make_translation_pose([0, 0, 1000])), shifted
    ).frames.iloc[0]
    assert (row.add_recall, row.mssd_recall) == (0, 0.8)
    for scale in (1, 3):
        ground_truth = make_ground_truth(
            BOXSAT,
            make_translation_pose([0, 0, 1000]),
            camera=CAMERAS["plain"].scale_resolution(scale),
        )
        row = score_poses(ground_truth, make_translation_pose([15, 0, 1000])).frames.iloc[0]
        assert (row.mspd_px, row.mspd_recall) == pytest.approx((12 * scale, 0.8), rel=0.01)


def test_matching_is_one_to_one_on_most_confident_predictions():
    near, far = make_translation_pose([-3, 0, 20]), make_translation_pose([3, 0, 20])
    ground_truth = make_ground_truth(BOXSAT, near, far)
    assert score_poses(ground_truth, far, near).summary["mssd_recall"] == 1
    with_duplicate = score_poses(ground_truth, far, make_translation_pose([3.01, 0, 20]), near)
    assert (
        with_duplicate.frames["mssd_recall"].tolist() == [0, 1]
        and with_duplicate.summary["failed"] == 0
    )
    with_miss = score_poses(ground_truth, far)
    assert with_miss.frames["speed_score"].tolist() == pytest.approx([np.pi + 1, 0], abs=1e-7)
    assert [with_miss.summary[key] for key in ("oks_ap", "box_ap", "box_iou")] == pytest.approx(
        [51 / 101, 51 / 101, 0.5]  # COCO samples the precision at 101 recalls
    )


def test_batched_boxes_equal_those_of_target():
    rng = np.random.default_rng(0)
    poses = [sample_random_pose(rng) for _ in range(20)]
    labels = LabelArrays.from_annotations(make_ground_truth(HEXSAT, *poses).annotations)
    expected = np.array([HEXSAT.project_bounding_box(pose, CAMERAS["plain"]) for pose in poses])
    assert labels.compute_boxes(HEXSAT.mesh.hull_vertices, labels.poses) == pytest.approx(expected)


@pytest.mark.parametrize("count", [100, 50_000])
def test_bootstrap_interval_of_mean_is_two_standard_errors(count):
    values = np.random.default_rng(1).normal(5, 2, count)
    mean, (low, high) = Bootstrap(count)(np.mean, values)
    half_width = 1.96 * values.std() / np.sqrt(count)
    assert (mean - low, high - mean) == pytest.approx((half_width, half_width), rel=0.15)

"""COCO's AP, ADD-S, the covariance verdict, and the memory that matching takes."""

import tracemalloc
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import trimesh
from helpers import (
    CAMERAS,
    make_ground_truth,
    make_target_from_shape,
    make_translation_pose,
    sample_random_pose,
)
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval
from scipy.spatial.transform import Rotation

import earthshine
from earthshine import Estimate, Status, Symmetry
from earthshine.evaluation import pairs
from earthshine.evaluation.bop_metrics import compute_add_s, compute_mspd, compute_mssd
from earthshine.evaluation.matching import score_target
from earthshine.evaluation.predictions import Predictions
from earthshine.evaluation.result import score_predictions
from earthshine.geometry.pose import stack_pose_matrices, transform_points
from earthshine.inference.prediction_writers import to_estimate_columns
from earthshine.targets.model_points import ModelPoints

BOXSAT = earthshine.load_target("boxsat")
CAMERA = CAMERAS["plain"]


def make_multi_image_ground_truth(poses_by_image, target=BOXSAT):
    names = [name for name, poses in poses_by_image.items() for _ in poses]
    ground_truth = make_ground_truth(
        target, *(pose for poses in poses_by_image.values() for pose in poses)
    )
    annotations = [
        replace(annotation, name=name)
        for annotation, name in zip(ground_truth.annotations, names, strict=True)
    ]
    return replace(ground_truth, annotations=annotations)


def make_predictions(entries, status=Status.ACCEPTED, covariance=None):
    """`entries` are an image's name, a pose and a confidence."""
    rows = [
        {"image": name} | to_estimate_columns(Estimate(status, "", pose, covariance, confidence))
        for name, pose, confidence in entries
    ]
    return Predictions.from_table(pd.DataFrame(rows))


def make_coco_annotation(image_id, pose, category_id):
    box = BOXSAT.project_bounding_box(pose, CAMERA)
    pixels = CAMERA.project(pose.apply(BOXSAT.keypoints))
    return {
        **{"image_id": image_id, "category_id": category_id, "iscrowd": 0},
        **{"bbox": [*box[0], *np.ptp(box, axis=0)], "area": np.ptp(box, axis=0).prod()},
        "keypoints": np.c_[pixels, np.full(len(pixels), 2)].ravel().tolist(),
        "num_keypoints": len(pixels),
    }


@pytest.mark.parametrize("has_false_positives", [True, False])
def test_box_and_keypoint_ap_equal_pycocotools(has_false_positives):
    """Without false positives, half of the images with instances take the memoized path."""
    rng = np.random.default_rng(0)
    ground_truths, predictions, instances, detections = [], [], [], []
    for category_id, image_count in ((1, 12), (2, 5)):
        truths = {
            image: [sample_random_pose(rng, 25) for _ in range(image % 3)]
            for image in range(image_count)
        }
        entries = [
            (image, make_translation_pose(rng.normal(0, 0.1, 3)) @ pose, rng.random())
            for image, poses in truths.items()
            for pose in (
                [*poses, *poses[:1], sample_random_pose(rng, 25)] if has_false_positives else poses
            )
        ]
        ground_truths.append(
            make_multi_image_ground_truth({str(image): poses for image, poses in truths.items()})
        )
        predictions.append(make_predictions((str(image), *rest) for image, *rest in entries))
        instances += [
            make_coco_annotation(image, pose, category_id)
            for image, poses in truths.items()
            for pose in poses
        ]
        detections += [
            make_coco_annotation(image, pose, category_id) | {"score": confidence}
            for image, pose, confidence in entries
        ]
    dataset = COCO()
    dataset.dataset = {
        "info": {},
        "images": [{"id": image} for image in range(12)],
        "categories": [{"id": 1}, {"id": 2}],
        "annotations": [entry | {"id": index} for index, entry in enumerate(instances, start=1)],
    }
    dataset.createIndex()
    expected = []
    for iou_type in ("bbox", "keypoints"):
        evaluator = COCOeval(dataset, dataset.loadRes(detections), iou_type)
        evaluator.params.kpt_oks_sigmas = np.full(len(BOXSAT.keypoints), 0.05)
        evaluator.evaluate(), evaluator.accumulate(), evaluator.summarize()
        expected += evaluator.stats[:2].tolist()
    summary = score_predictions("", ground_truths, predictions, "unknown").summary
    assert [summary[key] for key in ("box_ap", "box_ap50", "oks_ap")] == pytest.approx(expected[:3])
    low, high = summary["intervals"]["box_ap"]
    assert 0 < low < summary["box_ap"] < high < 1


def test_ap_counts_false_positives_ranked_above_true_detection():
    truth, wrong_pose = make_translation_pose([-3, 0, 20]), make_translation_pose([3, 0, 20])
    ground_truth = make_multi_image_ground_truth({"a": [truth], "b": [truth]})
    entries = [
        ("a", truth, 0.9),
        ("a", wrong_pose, 0.8),
        ("a", make_translation_pose([3, 3, 20]), 0.7),
    ]
    summary = score_predictions(
        "", [ground_truth], [make_predictions([*entries, ("b", truth, 0.1)])], ""
    ).summary
    assert summary["add_recall"] == 1
    for key in ("box_ap", "oks_ap", "acp"):  # precision 1 up to a recall of 0.5, then 2 of 4
        assert summary[key] == pytest.approx((51 + 50 / 2) / 101)


def test_add_s_of_a_plate_does_not_depend_on_its_vertices():
    """A square of side 1, shifted by d in its plane, leaves a strip d wide at a mean of d / 2."""
    corners = [[0, 0, 0], [1, 0, 0], [1, 1, 0], [0, 1, 0]]
    plate = replace(
        BOXSAT, mesh=make_target_from_shape(trimesh.Trimesh(corners, [[0, 1, 2], [0, 2, 3]])).mesh
    )
    truths = stack_pose_matrices([make_translation_pose([0, 0, 5])] * 3)
    estimates = stack_pose_matrices(
        [
            make_translation_pose([0, 0, 5]),
            make_translation_pose([0.3, 0, 5]),
            make_translation_pose([0, 0, 5.2]),
        ]
    )
    errors = compute_add_s(ModelPoints.from_target(plate), estimates, truths)
    assert errors == pytest.approx([0, 0.3**2 / 2, 0.2], abs=0.006)


def test_mssd_and_mspd_equal_an_exhaustive_search_over_symmetries():
    rng, symmetry = np.random.default_rng(0), Symmetry.from_n_fold_axis(12, (0, 0, 1))
    points = rng.normal(size=(200, 3))
    truths, estimates = (
        stack_pose_matrices([sample_random_pose(rng, 30) for _ in range(40)]) for _ in range(2)
    )
    estimated = transform_points(estimates, points)
    true = np.stack([transform_points(truths @ matrix, points) for matrix in symmetry.matrices])
    model_points = ModelPoints.from_vertices(points, 6, symmetry)
    for errors, offsets in (
        (compute_mssd(model_points, estimates, truths), true - estimated),
        (
            compute_mspd(model_points, estimates, truths, CAMERA.matrix),
            CAMERA.project(true) - CAMERA.project(estimated),
        ),
    ):
        assert errors == pytest.approx(np.linalg.norm(offsets, axis=-1).max(axis=2).min(axis=0))


@pytest.mark.slow
def test_matching_memory_is_independent_of_image_count(monkeypatch):
    monkeypatch.setattr(pairs, "_PAIR_BATCH_SIZE", 30**2)
    poses = [
        make_translation_pose([4 * (index % 6) - 10, 4 * (index // 6) - 8, 60])
        for index in range(30)
    ]
    peaks = []
    for image_count in (1, 4):
        images = dict.fromkeys(map(str, range(image_count)), poses)
        ground_truth = make_multi_image_ground_truth(images)
        predictions = make_predictions((name, pose, 1) for name in images for pose in poses[::-1])
        tracemalloc.start()
        frames, _ = score_target(ground_truth, predictions)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
        assert frames["mssd_recall"].tolist() == [1] * 30 * image_count
    assert peaks[1] < 1.5 * peaks[0]


@pytest.mark.parametrize(
    ("sigma_scale", "verdict"), [(1, "consistent"), (0.3, "too small"), (100, "too large")]
)
def test_covariance_verdict_follows_mahalanobis_distance(sigma_scale, verdict):
    rng, truth, sigma = np.random.default_rng(0), make_translation_pose([0, 0, 10]), 0.01
    offsets = rng.normal(0, sigma, (99, 6))
    entries = [
        (
            str(index),
            earthshine.Pose(
                Rotation.from_rotvec(offset[3:]).as_matrix(), truth.translation + offset[:3]
            ),
            1,
        )
        for index, offset in enumerate(offsets)
    ]
    ground_truth = make_multi_image_ground_truth({name: [truth] for name, _, _ in entries})
    predictions = make_predictions(entries, covariance=(sigma_scale * sigma) ** 2 * np.eye(6))
    result = score_predictions(
        "", [replace(ground_truth, target=None, model_points=None)], [predictions], "unknown"
    )
    expected = np.median((offsets**2).sum(axis=1)) / (sigma_scale * sigma) ** 2
    assert result.summary["accepted_squared_sigmas_median"] == pytest.approx(expected)
    assert result.summary["covariance_verdict"] == verdict and verdict in result.describe()
    assert ("95% region" in result.describe()) == (verdict != "too large")


@pytest.mark.parametrize(
    ("status", "covariance", "accepted_count"),
    [
        (Status.UNCALIBRATED, np.full((6, 6), np.nan), 0),
        (Status.POSITION_ONLY, np.eye(6), 1),
        (Status.ACCEPTED, None, 1),
    ],
)
def test_pose_without_covariance_is_scored_without_verdict(status, covariance, accepted_count):
    predictions = make_predictions(
        [("a", make_translation_pose([0, 0, 10.1]), 0)], status, covariance
    )
    result = score_predictions(
        "",
        [make_multi_image_ground_truth({"a": [make_translation_pose([0, 0, 10])]})],
        [predictions],
        "unknown",
    )
    assert result.summary["speed_score"] == pytest.approx(0.01)
    assert result.summary["accepted"] == accepted_count and "covariance" not in result.describe()

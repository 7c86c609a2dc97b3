"""Refinement in the pipeline, its calibration and the tracker, with a network of known error."""

import numpy as np
import pytest
from helpers import KNOWN_POSE, sample_random_pose
from oracles import make_oracle_predictor
from shaded_images import SMALL_CAMERA, apply_pose_offset, draw_clutter, draw_shaded_image

from earthshine import Estimate, Status, tracker_for
from earthshine.geometry.pnp import PoseSolution
from earthshine.geometry.pose_errors import compute_pose_error, compute_pose_offset
from earthshine.inference import refinement_stage
from earthshine.inference.tracking.edge_tracker import NETWORK_INTERVAL
from earthshine.methods.confidence_calibration import (
    CONFIDENCE_REGION_CHI_SQUARED,
    ConfidenceCalibration,
    RefinementCalibration,
    compute_squared_mahalanobis,
)
from earthshine.methods.search import CameraImage
from earthshine.refinement.refiner import RefinedPose
from earthshine.training.calibration_fit import fit_calibration
from earthshine.training.calibration_refinement import HeldOutInstance, add_refinement_calibration

NETWORK_STDS = np.array([0.02, 0.02, 0.1, 0.025, 0.025, 0.025])
NETWORK_POSE = apply_pose_offset(KNOWN_POSE, NETWORK_STDS)
# The oracle's keypoints are exact for `NETWORK_POSE`, so its own covariance is too small.
REFINING = ConfidenceCalibration(covariance_scale=300, refinement=RefinementCalibration())


def compute_score(estimate, target, truth=KNOWN_POSE):
    return compute_pose_error(estimate.body_to_camera, truth, target.symmetry).speed_score


@pytest.fixture(scope="module")
def image(boxsat):
    return draw_shaded_image(boxsat, KNOWN_POSE)


def test_predictor_refines_only_with_the_setting_and_a_calibration(boxsat, image):
    refined, switched_off, not_calibrated = (
        make_oracle_predictor(boxsat, NETWORK_POSE, **options).estimate(image, SMALL_CAMERA)
        for options in ({"calibration": REFINING}, {"calibration": REFINING, "refine": False}, {})
    )
    assert refined.is_accepted and compute_score(refined, boxsat) < 0.01
    assert np.trace(refined.covariance) < np.trace(switched_off.covariance)
    for estimate in (switched_off, not_calibrated):
        assert estimate.is_accepted and estimate.refinement is None
        assert compute_score(estimate, boxsat, NETWORK_POSE) < 0.005


@pytest.mark.parametrize(("fine_support", "expected_variance"), [(0, 104), (0.275, 54), (0.9, 4)])
def test_refined_covariance_includes_network_covariance_as_fine_support_falls(
    fine_support, expected_variance
):
    network_estimate = Estimate(Status.ACCEPTED, "", NETWORK_POSE, 100 * np.eye(6), 0.99)
    refined = RefinedPose(KNOWN_POSE, np.eye(6), 0.6, KNOWN_POSE.translation, fine_support)
    calibration = RefinementCalibration(covariance_scale=4)
    covariance = calibration.score_refined_pose(network_estimate, refined).covariance
    assert covariance == pytest.approx(expected_variance * np.eye(6))


def test_confident_network_is_not_accepted_without_edge_support(boxsat):
    predictor = make_oracle_predictor(boxsat, NETWORK_POSE, calibration=REFINING)
    box = boxsat.project_bounding_box(NETWORK_POSE, SMALL_CAMERA)
    estimate = predictor.estimate(draw_clutter(np.random.default_rng(0)), SMALL_CAMERA, box)
    assert estimate.status is Status.POOR_FIT and "support" in estimate.reason


def test_missing_embree_gives_the_network_pose_and_a_warning(boxsat, image, monkeypatch, caplog):
    monkeypatch.setattr(refinement_stage, "HAS_EMBREE", False)
    monkeypatch.setattr(refinement_stage, "check_embree", refinement_stage.check_embree.__wrapped__)
    predictor = make_oracle_predictor(boxsat, NETWORK_POSE, calibration=REFINING)
    estimate = predictor.estimate(image, SMALL_CAMERA)
    assert estimate.is_accepted and estimate.refinement is None
    assert "embreex is not installed" in caplog.text


def create_instances(target, rng, count, label_offset):
    """Return held-out instances whose image shows the target at `label_offset` from its label."""
    instances = []
    for _ in range(count):
        truth = sample_random_pose(rng)
        pixels = draw_shaded_image(target, apply_pose_offset(truth, label_offset))
        pose = apply_pose_offset(truth, rng.normal(0, NETWORK_STDS))
        solution = PoseSolution(pose, np.diag(NETWORK_STDS**2) / 9, rng.uniform(0.8, 0.9), 1)
        image = CameraImage(pixels, SMALL_CAMERA)
        instances.append(
            HeldOutInstance.create(target, image, solution, [truth], ConfidenceCalibration())
        )
    return instances


@pytest.mark.slow
@pytest.mark.parametrize("rotation_offset", [0, 0.07])
def test_calibration_keeps_refinement_only_if_it_lowers_the_error(boxsat, rotation_offset):
    label_offset = np.array([0, 0, 0, 0, 0, rotation_offset])
    instances = create_instances(boxsat, np.random.default_rng(0), 26, label_offset)
    calibration = fit_calibration([item.sample for item in instances], ConfidenceCalibration())
    assert not calibration.failure
    refinement = add_refinement_calibration(calibration, instances).refinement
    if rotation_offset:
        assert refinement is None
    else:
        assert refinement.frames == 26 and refinement.range_scale == pytest.approx(1, abs=0.005)


@pytest.mark.slow
def test_tracker_calls_the_network_periodically_and_when_support_is_lost(boxsat):
    predictor = make_oracle_predictor(boxsat, NETWORK_POSE, calibration=REFINING)
    network, tracker = predictor.solver, tracker_for(predictor)
    blank_index = NETWORK_INTERVAL + 5
    network_indices, distances = [], []
    for index in range(blank_index + 3):
        truth = apply_pose_offset(KNOWN_POSE, index * np.array([0.005, 0, 0.01, 0.01, 0, 0.015]))
        network.poses[:], network.calls[:] = [apply_pose_offset(truth, NETWORK_STDS)], []
        image = draw_shaded_image(boxsat, truth) * (index != blank_index)
        estimate = tracker.update(image, SMALL_CAMERA, index / 30)
        network_indices += [index] * bool(network.calls)
        assert compute_score(estimate, boxsat, truth) < 0.015
        offset = compute_pose_offset(estimate.body_to_camera, truth, boxsat.symmetry)
        distances.append(compute_squared_mahalanobis(offset, estimate.covariance))
    assert network_indices == [0, NETWORK_INTERVAL, blank_index, blank_index + 1]
    assert np.mean(np.array(distances) < CONFIDENCE_REGION_CHI_SQUARED) > 0.85

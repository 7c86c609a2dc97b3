"""Confidence and covariance, on correspondences with known noise."""

import json
import shutil
from dataclasses import replace

import numpy as np
import pytest
from helpers import CAMERAS, FORMAT_1, make_translation_pose, sample_random_pose
from oracles import make_blank_image, make_oracle_predictor
from scipy.spatial.transform import Rotation

from earthshine import Pose, Status, Symmetry, tracker_for
from earthshine.geometry.array_ops import normalize_vectors
from earthshine.geometry.pnp import Correspondences, PoseSolverError, solve_pnp
from earthshine.geometry.pose_errors import compute_pose_error, compute_pose_offset
from earthshine.inference.run_directory import RunDirectory
from earthshine.methods.confidence_calibration import (
    CONFIDENCE_REGION_CHI_SQUARED,
    ConfidenceCalibration,
    compute_squared_mahalanobis,
)
from earthshine.training.calibration_fit import MIN_SAMPLE_COUNT, CalibrationSample, fit_calibration

POINTS = np.random.default_rng(0).uniform(-1, 1, (12, 3)) + [3, 0, 0]  # far from the body's origin
NO_SYMMETRY = Symmetry()


def solve_noisy_trial(rng, noise, std=4e-3, observed_points=POINTS):
    truth = sample_random_pose(rng, distance=14)
    bearings = normalize_vectors(
        normalize_vectors(truth.apply(observed_points)) + rng.normal(0, noise, POINTS.shape)
    )
    return solve_pnp(Correspondences(POINTS, bearings, np.ones(12), np.full(12, std))), truth


def solve_mixed_trials(rng, count):
    """Return pairs of a solution and its true pose. One in five has gross keypoint noise."""
    results = []
    while len(results) < count:
        noise = 0.04 if rng.random() < 0.2 else rng.uniform(5e-4, 3e-3)
        try:
            results.append(solve_noisy_trial(rng, noise, max(4e-3, noise / 3)))
        except PoseSolverError:
            continue
    return results


def create_samples(solutions_and_truths):
    return [CalibrationSample.create(*pair, NO_SYMMETRY) for pair in solutions_and_truths]


def compute_distance(estimate, truth):
    """Return the squared Mahalanobis distance of `truth` under the estimate's covariance."""
    offset = compute_pose_offset(estimate.body_to_camera, truth, NO_SYMMETRY)
    return compute_squared_mahalanobis(offset, estimate.covariance)


def compute_median_distance(calibration, solutions_and_truths):
    solutions, truths = zip(*solutions_and_truths, strict=True)
    estimates = map(calibration.score_solution, solutions)
    return np.median(list(map(compute_distance, estimates, truths)))


@pytest.mark.slow
def test_fit_generalizes_to_unseen_trials():
    rng = np.random.default_rng(0)
    calibration = fit_calibration(
        create_samples(solve_mixed_trials(rng, 300)), ConfidenceCalibration()
    )
    solutions, truths = zip(*solve_mixed_trials(rng, 300), strict=True)
    estimates = list(map(calibration.score_solution, solutions))
    errors_deg = np.degrees(
        [
            compute_pose_error(estimate.body_to_camera, truth, NO_SYMMETRY).rotation
            for estimate, truth in zip(estimates, truths, strict=True)
        ]
    )
    is_accepted = np.array([estimate.is_accepted for estimate in estimates])
    assert (errors_deg > 15).sum() > 20 and is_accepted[errors_deg > 15].mean() < 0.1
    assert is_accepted[errors_deg < 5].mean() > 0.9
    distances = np.array(list(map(compute_distance, estimates, truths)))
    assert 0.9 < np.mean(distances[is_accepted] < CONFIDENCE_REGION_CHI_SQUARED) < 0.985


@pytest.mark.slow
def test_covariance_whitens_pose_errors():
    rng = np.random.default_rng(0)
    whitened = [
        np.linalg.solve(
            np.linalg.cholesky(solution.covariance),
            compute_pose_offset(solution.body_to_camera, truth, NO_SYMMETRY),
        )
        for solution, truth in (solve_noisy_trial(rng, 3e-4) for _ in range(200))
    ]
    variances = np.linalg.eigvalsh(np.cov(np.transpose(whitened)))
    assert variances.max() / variances.min() < 2.2


def test_confident_flips_do_not_inflate_the_covariance():
    rng = np.random.default_rng(0)
    fitted, unseen = ([solve_noisy_trial(rng, 1e-3) for _ in range(count)] for count in (36, 100))
    flip = Pose(np.diag([1.0, -1, -1]), np.zeros(3))
    fitted[:5] = [(solution, truth @ flip) for solution, truth in fitted[:5]]
    calibration = fit_calibration(create_samples(fitted), ConfidenceCalibration())
    assert not calibration.failure
    assert 2 < compute_median_distance(calibration, unseen) < 10


def test_fit_removes_the_range_bias_of_shrunken_keypoints():
    rng = np.random.default_rng(0)
    shrunken = POINTS.mean(axis=0) + 0.97 * (POINTS - POINTS.mean(axis=0))
    fitted, unseen = (
        [solve_noisy_trial(rng, 3e-4, observed_points=shrunken) for _ in range(40)]
        for _ in range(2)
    )
    calibration = fit_calibration(create_samples(fitted), ConfidenceCalibration())
    assert calibration.range_scale == pytest.approx(0.97, abs=0.002)
    poses = [
        (calibration.score_solution(solution).body_to_camera, truth) for solution, truth in unseen
    ]
    assert np.median([compute_pose_error(*pair, NO_SYMMETRY).position for pair in poses]) < 0.003
    assert 2 < compute_median_distance(calibration, unseen) < 10


@pytest.mark.parametrize("sample_count", [0, 1, MIN_SAMPLE_COUNT - 1])
def test_fit_to_too_few_samples_accepts_no_pose(boxsat, sample_count):
    rng = np.random.default_rng(0)
    camera, truth = CAMERAS["plain"], make_translation_pose([0, 0, 10])
    samples = create_samples(solve_noisy_trial(rng, 3e-4) for _ in range(sample_count))
    calibration = fit_calibration(samples, ConfidenceCalibration())
    predictor = make_oracle_predictor(boxsat, truth, calibration=calibration)
    for box in (None, boxsat.project_bounding_box(truth, camera)):
        estimate = predictor.estimate(make_blank_image(camera), camera, box)
        assert (estimate.status, estimate.confidence) == (Status.UNCALIBRATED, 0)
        assert f"gave {sample_count} correct poses" in estimate.reason
        assert np.isnan(estimate.covariance).all()
        assert compute_pose_error(estimate.body_to_camera, truth, NO_SYMMETRY).speed_score < 0.001
    assert not tracker_for(predictor).update(make_blank_image(camera), camera, 0).is_accepted


def test_assumed_attitude_has_the_covariance_of_a_uniform_rotation():
    solution, _ = solve_noisy_trial(np.random.default_rng(0), 3e-4)
    estimate = ConfidenceCalibration().score_solution(replace(solution, has_attitude=False))
    assert estimate.status is Status.POSITION_ONLY and estimate.is_accepted
    uniform = np.cov(Rotation.random(20_000, rng=0).as_rotvec().T)
    assert estimate.covariance[3:, 3:] == pytest.approx(uniform, abs=0.05)
    assert estimate.covariance[:3, :3] == pytest.approx(9 * solution.covariance[:3, :3])


@pytest.mark.parametrize(
    ("stored", "failure"),
    [({}, ""), ({"frames": 0}, "0 images"), ({"covariance_scale": 27735}, "27735")],
)
def test_unsound_format_1_calibration_loads_as_failed(tmp_path, stored, failure):
    run = RunDirectory(shutil.copytree(FORMAT_1 / "run", tmp_path / "run"))
    path = run.directory / "calibration.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | stored))
    assert failure in run.calibration.failure and bool(failure) == bool(run.calibration.failure)

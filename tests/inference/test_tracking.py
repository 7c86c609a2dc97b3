"""`PoseTracker` on a predictor stub with known noise, and `track` on videos of estimate view."""

from dataclasses import dataclass

import cv2
import numpy as np
import pandas as pd
import pytest
from helpers import CAMERAS, KNOWN_POSE, sample_random_pose
from scipy.spatial.transform import Rotation

import earthshine
from earthshine import Estimate, Pose, Status, Symmetry
from earthshine.dataset_tools.labels import parse_row_pose
from earthshine.geometry.pose_errors import compute_pose_error, compute_pose_offset
from earthshine.imaging.image_io import write_image
from earthshine.inference.tracking.pose_tracker import PoseTracker
from earthshine.methods.confidence_calibration import (
    CONFIDENCE_REGION_CHI_SQUARED,
    ConfidenceCalibration,
    compute_squared_mahalanobis,
)

CAMERA = CAMERAS["plain"]
TARGETS = {name: earthshine.load_target(name) for name in ("boxsat", "hexsat", "stage")}
NOISE_STDS = np.array([0.01, 0.01, 0.1, 0.02, 0.02, 0.02])
NO_TARGET = Estimate(Status.NO_TARGET, "nothing is there")


@dataclass
class NoisyPredictorStub:
    """Takes the true pose, or None, as its image. Returns a noisy symmetry-equivalent pose."""

    target: object
    rng: np.random.Generator
    noise: float = 1
    detection_count: int = 0
    refines_boxes: bool = True
    calibration = ConfidenceCalibration()

    def require_detector(self):
        pass

    def estimate(self, truth, camera, box=None):
        self.detection_count += box is None
        if truth is None:
            return NO_TARGET
        error = self.rng.normal(0, self.noise * NOISE_STDS)
        equivalent = truth @ Pose.from_matrix(self.rng.choice(self.target.symmetry.matrices))
        rotation = Rotation.from_rotvec(error[3:]).as_matrix() @ equivalent.rotation
        pose = Pose(rotation, equivalent.translation + error[:3])
        return Estimate(Status.ACCEPTED, "", pose, np.diag(NOISE_STDS**2), 0.99)


def sample_trajectory(rng, target, count, dt=0.5):
    """Return `count` poses of constant-velocity motion, and the center's rates (6,)."""
    start, center = sample_random_pose(rng, distance=20), Pose(np.eye(3), target.mesh.center)
    rates = rng.normal(0, [0.01] * 3 + [0.03] * 3) / dt
    steps = np.outer(np.arange(count) * dt, rates)
    rotations = Rotation.from_rotvec(steps[:, 3:]).as_matrix() @ start.rotation
    return [
        pose @ center.inverse() for pose in map(Pose, rotations, start.translation + steps[:, :3])
    ], rates


def run_tracker(predictor, images, dt=0.5):
    tracker = PoseTracker(predictor)
    return [tracker.update(image, CAMERA, step * dt) for step, image in enumerate(images)]


def compute_scores(estimates, truths, symmetry):
    pairs = zip(estimates, truths, strict=True)
    return np.array(
        [
            compute_pose_error(estimate.body_to_camera, truth, symmetry).speed_score
            for estimate, truth in pairs
        ]
    )


@pytest.mark.parametrize("name", TARGETS)
@pytest.mark.parametrize(("seed", "dt"), [(0, 0.01), (1, 5)])
def test_tracker_reduces_error_at_any_frame_rate_without_symmetry_jumps(name, seed, dt):
    rng = np.random.default_rng(seed)
    target, predictor = TARGETS[name], NoisyPredictorStub(TARGETS[name], rng)
    truths, rates = sample_trajectory(rng, target, 100, dt)
    tracked = run_tracker(predictor, truths, dt)
    assert predictor.detection_count <= 3
    untracked = [predictor.estimate(truth, CAMERA) for truth in truths]
    tracked_score, untracked_score = (
        compute_scores(estimates, truths, target.symmetry)[20:].mean()
        for estimates in (tracked, untracked)
    )
    assert tracked_score < 0.6 * untracked_score
    poses = [estimate.body_to_camera for estimate in tracked]
    assert (
        max(
            compute_pose_error(*pair, Symmetry()).rotation
            for pair in zip(poses, poses[1:], strict=False)
        )
        < 0.3
    )
    if not target.symmetry.continuous:
        assert np.abs(tracked[-1].rates - rates).max() * dt < 0.01
        offsets = [
            compute_pose_offset(*pair, target.symmetry) for pair in zip(poses, truths, strict=True)
        ]
        distances = compute_squared_mahalanobis(
            np.array(offsets), np.array([estimate.covariance for estimate in tracked])
        )
        assert (distances < CONFIDENCE_REGION_CHI_SQUARED).mean() > 0.85


def test_tracker_separates_view_dependent_bias_from_motion():
    rng, target = np.random.default_rng(3), TARGETS["boxsat"]
    truths, _ = sample_trajectory(rng, target, 200)
    biases = 1.5 * NOISE_STDS * np.sin(np.arange(200)[:, None] / 5 + np.arange(6))
    rotations = Rotation.from_rotvec(biases[:, 3:]).as_matrix()
    biased_poses = [
        Pose(rotation @ truth.rotation, truth.translation + shift)
        for truth, rotation, shift in zip(truths, rotations, biases[:, :3], strict=True)
    ]
    tracked = run_tracker(NoisyPredictorStub(target, rng, noise=0.3), biased_poses)
    assert compute_scores(tracked, truths, target.symmetry)[80:].mean() < 0.015


def test_tracker_coasts_over_outlier_and_missing_frames():
    rng, target = np.random.default_rng(0), TARGETS["boxsat"]
    truths, _ = sample_trajectory(rng, target, 50)
    flip = Pose(np.diag([1.0, -1, -1]), np.zeros(3))
    images = [*truths[:30], truths[30] @ flip, *truths[31:40], None, None, *truths[42:]]
    tracked = run_tracker(NoisyPredictorStub(target, rng), images)
    assert [step for step, estimate in enumerate(tracked) if not estimate.is_accepted] == [
        30,
        40,
        41,
    ]
    assert tracked[30].status is Status.CARRIED and "does not fit" in tracked[30].reason
    assert np.trace(tracked[41].covariance) > np.trace(tracked[39].covariance)
    assert compute_scores(tracked, truths, target.symmetry)[20:].max() < 0.06


def test_tracker_restarts_wrong_or_lost_track():
    rng, target = np.random.default_rng(1), TARGETS["hexsat"]
    (truths, _), (other_poses, _) = (sample_trajectory(rng, target, 20) for _ in range(2))
    tracked = run_tracker(
        NoisyPredictorStub(target, rng), [*other_poses[:5], *truths, *[None] * 22, truths[0]]
    )
    assert compute_scores(tracked[7:25], truths[2:], target.symmetry).max() < 0.1
    assert tracked[-2].body_to_camera is None and tracked[-1].is_accepted


def test_tracker_skips_predicted_box_for_box_dependent_method():
    predictor = NoisyPredictorStub(TARGETS["boxsat"], np.random.default_rng(0), refines_boxes=False)
    run_tracker(predictor, sample_trajectory(predictor.rng, predictor.target, 5)[0])
    assert predictor.detection_count == 5


def test_tracker_follows_step_in_angular_velocity():
    rng, target = np.random.default_rng(2), TARGETS["boxsat"]
    truths, _ = sample_trajectory(rng, target, 60)
    reversing_poses = [*truths, *truths[::-1]]
    tracked = run_tracker(NoisyPredictorStub(target, rng), reversing_poses)
    assert compute_scores(tracked, reversing_poses, target.symmetry)[75:].mean() < 0.03


@pytest.fixture(scope="module")
def image(single_pose_dataset):
    return earthshine.finish(single_pose_dataset, 0, scale=1).image


def test_track_keeps_rows_and_overlay_of_truncated_video(run, image, tmp_path, caplog):
    path, out = tmp_path / "pass.avi", tmp_path / "pass.csv"
    video = cv2.VideoWriter(str(path), cv2.VideoWriter.fourcc(*"MJPG"), 10, (640, 480))
    for _ in range(8):
        video.write(image[..., ::-1].copy())
    video.release()
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 5 // 8])
    earthshine.track(run, path, out=out, camera=CAMERA)
    table = pd.read_csv(out)
    assert 4 <= len(table) < 8 and "ends after" in caplog.text
    assert np.allclose(table["time_s"], np.arange(len(table)) / 10)
    assert (
        compute_pose_error(parse_row_pose(table.iloc[2]), KNOWN_POSE, Symmetry()).speed_score < 0.3
    )
    overlay = cv2.VideoCapture(str(tmp_path / "pass.overlay.mp4"))
    assert overlay.get(cv2.CAP_PROP_FRAME_COUNT) == len(table)
    assert overlay.get(cv2.CAP_PROP_FPS) == 10


def test_track_sorts_image_directory_numerically_and_requires_dt(
    run, image, tmp_path, run_cli, run_cli_expecting_error
):
    for name in ("a10.png", "a9.png"):
        write_image(tmp_path / name, image)
    (tmp_path / "a11.png").write_text("corrupt")
    (tmp_path / "camera.json").write_text(CAMERA.model_dump_json())
    arguments = "track", run, tmp_path, "-o", tmp_path / "poses.csv", "--no-overlay"
    assert run_cli(*arguments, "--dt", 2)[0] == 0
    assert "--dt" in run_cli_expecting_error(*arguments)
    assert "above 0" in run_cli_expecting_error(*arguments, "--dt", 0)
    table = pd.read_csv(tmp_path / "poses.csv")
    assert table["image"].tolist() == ["a9.png", "a10.png", "a11.png"]
    assert table["time_s"].tolist() == [0, 2, 4] and table["status"][2] == "unreadable"
    # A track starts at the single-frame estimate, whatever the network's accuracy.
    expected = earthshine.Predictor.load(run).estimate(image, CAMERA).body_to_camera
    error = compute_pose_error(parse_row_pose(table.iloc[0]), expected, Symmetry())
    assert error.speed_score < 1e-3


def test_track_writes_table_that_evaluate_scores(
    run, single_pose_dataset, tmp_path, run_cli_expecting_error
):
    earthshine.track(
        run, single_pose_dataset.folder, out=tmp_path / "poses.csv", dt=1, overlay=False
    )
    summary = earthshine.evaluate(
        single_pose_dataset.folder, predictions=tmp_path / "poses.csv"
    ).summary
    assert (summary["n"], summary["failed"]) == (2, 0) and summary["speed_score"] < 0.3
    (tmp_path / "other.overlay.mp4").write_text("mine")
    assert "not a recorded output" in run_cli_expecting_error(
        "track", run, single_pose_dataset.folder, "-o", tmp_path / "other.csv"
    )

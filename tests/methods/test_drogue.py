"""The drogue's stages on drawn images with exact ground truth, and end to end on renders."""

import cv2
import numpy as np
import pandas as pd
import pytest
from helpers import CAMERAS, camera_strategy, rng_strategy, train_for_steps
from hypothesis import given
from scipy.spatial.transform import Rotation

import earthshine
from earthshine import Pose
from earthshine.geometry.array_ops import normalize_vectors
from earthshine.geometry.viewpoint import compute_viewpoint_rotation
from earthshine.methods.drogue.blob_detection import Blob, detect_dark_blobs
from earthshine.methods.drogue.ellipse_fit import fit_port_ellipse
from earthshine.methods.drogue.kcf import CorrelationFilter
from earthshine.methods.drogue.port_geometry import find_port
from earthshine.methods.drogue.postprocess import solve_pose_from_ellipse

PORT = find_port(earthshine.load_target("drogue"), "port")


def draw_polygon(rng, rim, brightness=1.0, size=(480, 640)):
    """Return a float image (H, W, 1) of the dark polygon `rim` (N, 2) on noisy gray."""
    supersampled = np.full((4 * size[0], 4 * size[1]), 200, np.uint8)
    cv2.fillPoly(supersampled, [np.round((4 * rim + 1.5) * 16).astype(np.int32)], 20, shift=4)
    image = cv2.resize(supersampled, size[::-1], interpolation=cv2.INTER_AREA) + rng.normal(
        0, 3, size
    )
    return (brightness * image / 255).astype(np.float32)[..., None]


def sample_circle(center, radius):
    angles = np.linspace(0, 2 * np.pi, 90)
    return center + radius * np.c_[np.cos(angles), np.sin(angles)]


def test_find_port_measures_mesh_part():
    assert np.allclose([*PORT.center, *PORT.axis, PORT.radius], [0, 0, 0, 0, 0, 1, 0.11])


@pytest.mark.parametrize("brightness", [0.03, 1])
def test_detect_dark_blobs_keeps_only_circles_at_any_brightness(brightness):
    image = draw_polygon(np.random.default_rng(0), sample_circle([200.0, 150], 9), brightness)
    image[300:330, 100:130] = image[50:56, 300:400] = 0
    (blob,) = detect_dark_blobs(image)
    assert np.abs(blob.box - Blob(np.array([200, 150]), 9).box).max() < 1.5


@given(rng_strategy, camera_strategy)
@pytest.mark.slow
def test_solve_pose_from_ellipse_locates_tilted_port_from_coarse_blob(rng, camera):
    position = np.array([*rng.uniform(-0.2, 0.2, 2), 1]) * rng.uniform(2, 6)
    tilt = Rotation.from_rotvec(normalize_vectors(rng.normal(size=3)) * 0.3).as_matrix()
    truth = Pose(tilt @ compute_viewpoint_rotation(PORT.axis, 0, position), position)
    rim = camera.project(truth.apply(np.c_[sample_circle(0, PORT.radius), np.zeros(90)]))
    radius = np.ptp(rim, axis=0).max() / 2
    coarse_blob = Blob(
        rim.mean(axis=0) + radius * rng.uniform(-0.15, 0.15, 2), radius * rng.uniform(0.9, 1.1)
    )
    ellipse = fit_port_ellipse(
        draw_polygon(rng, rim, size=(camera.height, camera.width)), coarse_blob
    )
    estimated = solve_pose_from_ellipse(ellipse, PORT, camera).body_to_camera.translation
    assert np.linalg.norm(estimated - position) < 0.025 * np.linalg.norm(position)


def test_fit_port_ellipse_tolerates_occluder_and_rejects_background():
    image = draw_polygon(np.random.default_rng(0), sample_circle([300.0, 200], 20))
    blob = Blob(np.array([302.0, 199]), 21)
    image[:, 312:] = 0.5
    ellipse = fit_port_ellipse(image, blob)
    assert np.abs(ellipse.blob.box - Blob(np.array([300, 200]), 20).box).max() < 1
    assert fit_port_ellipse(image, Blob(np.array([100.0, 100]), 20)) is None


@given(rng_strategy)
def test_correlation_filter_finds_shift_after_scale_change(rng):
    start, shift = Blob(np.array([100.0, 100]), 10), rng.uniform(-15, 15, 2)
    correlation_filter = CorrelationFilter(
        draw_polygon(rng, sample_circle(*start), size=(200, 200)), start
    )
    moved = draw_polygon(rng, sample_circle(start.center + shift, 14), size=(200, 200))
    estimated = correlation_filter.locate_blob(moved, Blob(start.center, 14))
    assert np.linalg.norm(estimated.center - start.center - shift) < 0.3 * 14


@pytest.mark.slow
def test_track_follows_loses_and_redetects_rendered_drogue(tmp_path):
    options = {"recipe": "refuelling", "camera": CAMERAS["plain"].scale_resolution(0.5)}
    training_dataset = earthshine.render(
        "drogue", out=tmp_path / "frames", frames=12, window=64, **options
    )
    training_options = {"steps": 142, "overrides": ["learning_rate=0.04"]}
    run = train_for_steps(
        training_dataset, out=tmp_path / "run", models=["drogue"], **training_options
    )
    positions = [[0.02 * step + 9 * (step == 3), 0, 4 - 0.1 * step] for step in range(6)]
    poses = [Pose(np.diag([1.0, -1, -1]), np.array(position)) for position in positions]
    overrides = ["sequence.frames=6", "look=off", "sun=off", "trace.samples=4"]
    sequence = earthshine.render(
        "drogue", out=tmp_path / "film", poses=poses, overrides=overrides, **options
    )
    earthshine.track(earthshine.export(run), sequence.folder, out=tmp_path / "poses.csv")
    table = pd.read_csv(tmp_path / "poses.csv")
    assert table["status"][3] == "no_target" and table["time_s"][5] == 2.5
    position_errors = np.linalg.norm(table[["x", "y", "z"]].to_numpy() - positions, axis=1)
    assert (np.delete(position_errors, 3) < 0.25).all()
    assert earthshine.evaluate(sequence.folder, run=run).summary["failed"] == 1


def test_train_rejects_drogue_target_without_port(dataset, tmp_path, run_cli_expecting_error):
    assert "drogue.part" in run_cli_expecting_error(
        "train", dataset.folder, "-o", tmp_path, "--model", "drogue"
    )

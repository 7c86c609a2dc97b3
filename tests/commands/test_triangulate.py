"""Triangulation of 2D keypoint annotations."""

import numpy as np
import pandas as pd
import pytest
from helpers import CAMERAS, camera_strategy, rng_strategy, sample_random_pose
from hypothesis import given

import earthshine
from earthshine.dataset_tools.labels import to_pose_columns
from earthshine.geometry.triangulation import triangulate_point
from earthshine.targets.keypoint_selection import read_keypoints

CAMERA = CAMERAS["distorted"]


@given(rng_strategy, camera_strategy)
def test_triangulate_point_recovers_point_despite_outlier(rng, camera):
    point, poses = rng.uniform(-1, 1, 3), [sample_random_pose(rng) for _ in range(6)]
    pixels = camera.project(np.array([pose.apply(point) for pose in poses]))
    assert triangulate_point(pixels[:3], poses[:3], camera)[0] == pytest.approx(point, abs=1e-6)
    pixels[2] += [60, -80]
    estimated_point, residuals = triangulate_point(pixels, poses, camera)
    assert estimated_point == pytest.approx(point, abs=0.002)
    assert np.linalg.norm(residuals, axis=1) == pytest.approx([0, 0, 100, 0, 0, 0], abs=0.2)


@pytest.fixture
def arguments(boxsat, tmp_path):
    rng = np.random.default_rng(0)
    poses = {name: sample_random_pose(rng, 5) for name in ("a.png", "b.png", "c.png", "=d.png")}
    annotations = [
        {"Image": name, "keypoint": index + 1, "u": u, "v": v}
        for name, pose in poses.items()
        for index, (u, v) in enumerate(CAMERA.project(pose.apply(boxsat.keypoints)).round())
    ]
    pd.DataFrame(annotations).to_csv(tmp_path / "marks.csv", index=False, sep=";", decimal=",")
    rows = [{"image": name} | to_pose_columns(pose) for name, pose in poses.items()]
    pd.DataFrame(rows).to_csv(tmp_path / "poses.csv", index=False)
    (tmp_path / "camera.json").write_text(CAMERA.model_dump_json())
    inputs = ["--poses", tmp_path / "poses.csv", "--camera", tmp_path / "camera.json"]
    return ["triangulate", tmp_path / "marks.csv", *inputs, "-o", tmp_path / "points.csv"]


def test_triangulate_writes_keypoints_residuals_and_target(run_cli, arguments, boxsat, tmp_path):
    status, printed, _ = run_cli(*arguments, "--target", tmp_path / "hull.yaml")
    assert status == 0 and "Largest reprojection error" in printed
    assert read_keypoints(tmp_path / "points.csv") == pytest.approx(boxsat.keypoints, abs=0.006)
    residuals = pd.read_csv(tmp_path / "points.residuals.csv")
    assert 0.1 < residuals["residual_px"].max() < 1 and residuals["image"].iloc[-1] == "'=d.png"
    hull = earthshine.load_target(tmp_path / "hull.yaml")
    assert hull.mesh.size == pytest.approx(np.ptp(boxsat.keypoints, axis=0), abs=0.02)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("a.png;99;5;5", "keypoint 99 needs marks in two images"),
        ("e.png;1;5;5", "names e.png, which has no pose"),
        ("a.png;1;5;5", "a second time"),
        ("Average;1;5;5", "a row of sums or statistics"),
        ("a.png;1,5;5;5", "an integer keypoint"),
    ],
)
def test_triangulate_names_invalid_annotation(
    run_cli_expecting_error, arguments, tmp_path, line, message
):
    with (tmp_path / "marks.csv").open("a") as file:
        file.write(line)
    assert message in run_cli_expecting_error(*arguments) and not (tmp_path / "points.csv").exists()


@pytest.mark.parametrize("name", ["points.csv", "points.residuals.csv", "hull.yaml", "hull.npz"])
def test_triangulate_keeps_foreign_file(run_cli_expecting_error, arguments, tmp_path, name):
    (tmp_path / name).write_text("the user's")
    listing = set(tmp_path.iterdir())
    assert name in run_cli_expecting_error(*arguments, "--target", tmp_path / "hull.yaml")
    assert (tmp_path / name).read_text() == "the user's" and set(tmp_path.iterdir()) == listing


def test_triangulate_replaces_own_outputs_unless_edited(
    run_cli, run_cli_expecting_error, arguments, tmp_path
):
    arguments += ["--target", tmp_path / "hull.yaml"]
    assert run_cli(*arguments)[0] == run_cli(*arguments)[0] == 0
    with (tmp_path / "points.csv").open("a") as file:
        file.write("99,0,0,0,,\n")
    assert "points.csv" in run_cli_expecting_error(*arguments)


def test_triangulate_rejects_image_with_two_poses(run_cli_expecting_error, arguments, tmp_path):
    with (tmp_path / "poses.csv").open("a") as file:
        file.write("a.png,1,0,0,0,0,0,5\n")
    assert "a.png, which has several poses" in run_cli_expecting_error(*arguments)

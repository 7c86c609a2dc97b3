"""Detection of training frames in a test set, and validation of `evaluate`'s inputs."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import sample_random_pose
from scipy.spatial.transform import Rotation

import earthshine
from earthshine.data_pipeline.sources import open_readers, read_sources
from earthshine.dataset_tools.labels import POSE_COLUMNS, to_pose_columns
from earthshine.evaluation.ground_truth import load_ground_truths
from earthshine.evaluation.training_overlap import find_training_overlap
from earthshine.geometry.pose import build_pose_matrices, stack_pose_matrices
from earthshine.imaging.image_io import write_image
from earthshine.inference.run_directory import RunDirectory
from earthshine.inference.training_poses import TrainingPoses

pytestmark = pytest.mark.slow

STORED = Path(__file__).parents[1] / "data/format_1"
TARGET = STORED / "bracket.yaml"
CAMERA = earthshine.Camera(width=96, height=72, fx=130, fy=130, cx=47.5, cy=35.5)


def render_frames(directory, **options):
    return earthshine.render(TARGET, out=directory, camera=CAMERA, workers=1, **options)


def write_labeled_images(directory, poses):
    """Write blank images, and their poses rounded to four decimals."""
    rows = [{"image": f"{index}.png"} | to_pose_columns(pose) for index, pose in enumerate(poses)]
    for row in rows:
        write_image(directory / row["image"], np.zeros((CAMERA.height, CAMERA.width, 1)))
    pd.DataFrame(rows).round(4).to_csv(directory / "poses.csv", index=False)
    (directory / "camera.json").write_text(CAMERA.model_dump_json())
    return directory


def find_overlap(run_directory, testset):
    run = RunDirectory(run_directory)
    overlap = find_training_overlap(
        run, testset, load_ground_truths(testset, run.targets, None), None
    )
    return overlap.masks_by_target[0].tolist()


def copy_released_run(directory, **training):
    """Return a copy of the stored format-1 run, with other values under `training`."""
    path = shutil.copytree(STORED / "run", directory) / "run.json"
    record = json.loads(path.read_text())
    path.write_text(json.dumps(record | {"training": record["training"] | training}))
    return directory


@pytest.fixture(scope="module")
def training_set(tmp_path_factory):
    return render_frames(tmp_path_factory.mktemp("training"), frames=2, window=32)


@pytest.fixture(scope="module")
def same_seed_set(tmp_path_factory):
    """The same seed, with more frames and no window."""
    return render_frames(tmp_path_factory.mktemp("same_seed"), frames=3)


@pytest.fixture(scope="module")
def trained_run(training_set, tmp_path_factory):
    """The stored run, trained further."""
    options = {"start_from": STORED / "run", "overrides": ["batch=2", "calibration_samples=32"]}
    return earthshine.train(training_set, out=tmp_path_factory.mktemp("run"), steps=2, **options)


def test_evaluate_labels_training_frames_in_every_output(
    run_cli, trained_run, same_seed_set, tmp_path
):
    options = ["--run", trained_run, "--boxes", "true", "-o", tmp_path]
    status, out, _ = run_cli("evaluate", same_seed_set.folder, *options)
    label = "Training frames: 2 of the 3 instances"
    assert status == 0 and label in out and label in (tmp_path / "report.html").read_text()
    assert json.loads((tmp_path / "summary.json").read_text())["in_training"] == 2
    assert pd.read_csv(tmp_path / "frames.csv")["in_training"].tolist() == [1, 1, 0]


def test_overlap_is_found_in_a_rounded_copy_but_not_in_other_poses(
    trained_run, training_set, tmp_path
):
    matrices = build_pose_matrices(training_set.labels[list(POSE_COLUMNS)].to_numpy(float))
    poses = list(map(earthshine.Pose.from_matrix, matrices))
    farther = earthshine.Pose(poses[0].rotation, 1.01 * poses[0].translation)
    testset = write_labeled_images(tmp_path, [*poses, farther])
    assert find_overlap(trained_run, testset) == [True, True, False]


def test_overlap_includes_the_data_of_a_released_parent(trained_run):
    assert find_overlap(trained_run, STORED / "capped") == [True, True]
    assert find_overlap(trained_run, STORED / "whole") == [False]


def test_training_poses_are_inherited_and_allow_for_image_rotation(tmp_path):
    rng = np.random.default_rng(0)
    poses = stack_pose_matrices([sample_random_pose(rng) for _ in range(3000)])
    TrainingPoses.collect([poses[:1000]]).save(RunDirectory(tmp_path))
    training = TrainingPoses.collect([poses[1000:2000]], parent=RunDirectory(tmp_path))
    roll = np.eye(4)
    roll[:3, :3] = Rotation.from_euler("z", 33, degrees=True).as_matrix()
    assert training.contains(roll @ poses).tolist() == [True] * 2000 + [False] * 1000


def test_overlap_of_format_1_run_includes_other_window(training_set, same_seed_set, tmp_path):
    identity = f"2 frames of {training_set.manifest.compute_format_1_identity()}"
    run = copy_released_run(tmp_path / "run", datasets=[identity])
    assert find_overlap(run, same_seed_set.folder) == [True, True, False]
    assert find_overlap(STORED / "run", same_seed_set.folder) == [False] * 3


def test_overlap_of_format_1_run_includes_parent_images(tmp_path):
    rng = np.random.default_rng(0)
    trained_on, unseen = (
        write_labeled_images(tmp_path / name, [sample_random_pose(rng, 2)])
        for name in ("old", "new")
    )
    (source,) = read_sources(open_readers([trained_on]), RunDirectory(STORED / "run").targets, None)
    parent = copy_released_run(tmp_path / "parent", datasets=[source.identity])
    run = copy_released_run(tmp_path / "run", **{"from": str(parent)})
    assert (find_overlap(run, trained_on), find_overlap(run, unseen)) == ([True], [False])


def test_evaluate_refuses_a_dataset_with_a_missing_shard(
    run_cli_expecting_error, same_seed_set, tmp_path
):
    dataset = shutil.copytree(same_seed_set.folder, tmp_path / "frames")
    for path in dataset.glob("la*/000000001-*"):
        path.unlink()
    assert "lacks 1 frames" in run_cli_expecting_error(
        "evaluate", dataset, "--run", STORED / "run", "-o", tmp_path
    )
    assert len(load_ground_truths(dataset, [], None, incomplete=True)[0].annotations) == 2


def test_evaluate_names_all_missing_images_before_any_work(run_cli_expecting_error, tmp_path):
    rng = np.random.default_rng(0)
    testset = write_labeled_images(tmp_path / "set", [sample_random_pose(rng, 2) for _ in range(4)])
    (testset / "0.png").write_text("Reading this would be the first error.")
    for name in ("1.png", "3.png"):
        (testset / name).unlink()
    line = run_cli_expecting_error(
        "evaluate", testset, "--run", STORED / "run", "-o", tmp_path / "out"
    )
    assert "lacks 2 of the labelled images: 1.png, 3.png" in line
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("label_name", ["frames.csv", "poses.csv"])
def test_evaluate_never_writes_over_or_beside_the_labels(
    run_cli_expecting_error, tmp_path, label_name
):
    testset = write_labeled_images(
        tmp_path / "set", [sample_random_pose(np.random.default_rng(0), 2)]
    )
    labels = (testset / "poses.csv").rename(testset / label_name)
    before = {path: path.read_bytes() for path in testset.iterdir()}
    assert "is the test set" in run_cli_expecting_error(
        "evaluate", testset, "--run", STORED / "run", "-o", testset
    )
    if label_name == "frames.csv":
        assert "frames.csv" in run_cli_expecting_error(
            "evaluate", labels, "--run", STORED / "run", "-o", testset
        )
    assert {path: path.read_bytes() for path in testset.iterdir()} == before


def test_evaluate_replaces_only_its_own_files(run_cli_expecting_error, tmp_path):
    testset = write_labeled_images(
        tmp_path / "set", [sample_random_pose(np.random.default_rng(0), 2)]
    )
    out, options = tmp_path / "out", {"predictions": testset / "poses.csv"}
    earthshine.evaluate(testset, out=out, **options)
    for record in out.glob(".*"):  # as an earlier version left it
        record.unlink()
    earthshine.evaluate(testset, out=out, **options)
    (out / "summary.json").write_text("edited")
    line = run_cli_expecting_error(
        "evaluate", testset, "--predictions", testset / "poses.csv", "-o", out
    )
    assert "summary.json" in line and (out / "summary.json").read_text() == "edited"

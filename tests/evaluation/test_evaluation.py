"""The `evaluate` command and its report."""

import json
import os
import shutil
import subprocess

import numpy as np
import pandas as pd
import pytest
from helpers import CAMERAS, KNOWN_POSE, make_ground_truth, sample_random_pose
from oracles import make_oracle_predictor
from output_helpers import record_calls

import earthshine
from earthshine.dataset_tools.labels import POSE_COLUMNS
from earthshine.dataset_tools.readers import open_testset
from earthshine.evaluation.paired_renders import compare_with_paired_renders
from earthshine.geometry.array_ops import compute_bounds, compute_box_iou
from earthshine.geometry.pose import build_pose_matrices
from earthshine.imaging.image_io import write_image
from earthshine.imaging.overlay import draw_pose_overlay
from earthshine.inference.image_statistics import ReferenceImageStatistics
from earthshine.inference.run_directory import RunDirectory
from earthshine.inference.training_poses import TrainingPoses
from earthshine.methods.inference_settings import InferenceSettings

CAMERA = CAMERAS["distorted"]
NAMES = ["plain.png", "<script>.png", "=1+1.png"]


@pytest.fixture
def speed_directory(tmp_path):
    """A SPEED+ domain of three images. The last one's target is far outside it."""
    (tmp_path / "camera.json").write_text(CAMERA.model_dump_json())
    directory, labels = tmp_path / "lightbox", []
    for name, x in zip(NAMES, (0, 0.5, 40), strict=True):
        write_image(directory / "images" / name, np.random.default_rng(0).random((480, 640, 1)))
        labels.append(
            {"filename": name, "q_vbs2tango_true": [1, 0, 0, 0], "r_Vo2To_vbs_true": [x, 0, 8]}
        )
    (directory / "test.json").write_text(json.dumps(labels))
    return directory


def test_evaluate_counts_failed_estimate_in_score(run_cli, run, speed_directory, tmp_path):
    options = ["--run", run, "--boxes", "true", "--twins", 0, "--json", "-o", tmp_path / "e"]
    status, out, _ = run_cli("evaluate", speed_directory, *options)
    summary, frames = json.loads(out), pd.read_csv(tmp_path / "e/frames.csv")
    assert (status, summary["n"], summary["boxes"]) == (0, 3, "true")
    assert summary["failed"] == frames["qw"].isna().sum() >= 1
    assert frames["speed_score"].iloc[2] == pytest.approx(np.pi + 1)
    assert summary["speed_score"] == pytest.approx(frames["speed_score"].sum() / 3)
    assert summary["speed_score_median"] == pytest.approx(sorted(frames["speed_score"])[1])
    parts = summary["rotation_score"] + summary["position_score"]
    assert summary["speed_score"] == pytest.approx(parts)
    assert frames["image"].iloc[2] == "'=1+1.png"


def load_in_chromium(page, directory):
    """Return the DOM and the console's messages. The page's CSP makes any request an error."""
    disabled_features = ["background-networking", "component-update", "sync", "quic", "gpu"]
    browser = ["chromium", "--headless", "--no-first-run", f"--user-data-dir={directory}"]
    browser += [f"--disable-{feature}" for feature in disabled_features] + [
        "--enable-logging=stderr"
    ]
    browser += ["--no-sandbox"] * (os.geteuid() == 0) + ["--dump-dom", page.as_uri()]
    process = subprocess.run(browser, capture_output=True, text=True, timeout=90, check=True)
    return process.stdout, [line for line in process.stderr.splitlines() if ":CONSOLE" in line]


@pytest.mark.skipif(not shutil.which("chromium"), reason="chromium is not installed")
def test_report_loads_in_browser_with_escaped_names(run, speed_directory, tmp_path, monkeypatch):
    # The images are noise, and `evaluate`, unlike `predict`, is given that the target is present.
    monkeypatch.setattr(RunDirectory, "inference_settings", InferenceSettings(min_presence_score=0))
    earthshine.predict(run, speed_directory, out=tmp_path / "<i>.csv")
    options = {"run": run, "predictions": tmp_path / "<i>.csv", "twins": 2}
    evaluation = earthshine.evaluate(speed_directory, out=tmp_path / "e", **options)
    from_run, from_file = (result.frames for result in evaluation.results)
    assert from_file["speed_score"].tolist() == pytest.approx(from_run["speed_score"].tolist())
    assert evaluation.summary["twin"]["n"] == 2
    page, messages = load_in_chromium(evaluation.report, tmp_path / "user")
    assert "<b>&lt;script&gt;.png</b>" in page and "<script" not in page and "<i>" not in page
    assert page.count("<figure>") == 3 + 2 and page.count("<img ") == page.count('src="data:') > 11
    assert not messages
    (tmp_path / "leaky.html").write_text(f'{evaluation.report.read_text()}<img src="leak.png">')
    assert load_in_chromium(tmp_path / "leaky.html", tmp_path / "user")[1]


@pytest.mark.slow
def test_paired_render_shows_labeled_pose_and_gives_score_difference(boxsat, monkeypatch):
    rendered_frames = []

    def render_and_record(target, **options):
        rendered_frames.append(earthshine.finish(earthshine.render(target, **options), 0))

    monkeypatch.setattr("earthshine.evaluation.paired_renders.render", render_and_record)
    ground_truth = make_ground_truth(boxsat, KNOWN_POSE)
    predictor = make_oracle_predictor(boxsat, KNOWN_POSE)
    calls = record_calls(monkeypatch, predictor.pipeline, "predict")
    real_frames = pd.DataFrame({"speed_score": [0.25]})
    gap = compare_with_paired_renders(ground_truth, real_frames, predictor, "true", 50).gap["mean"]
    assert gap["photographs"] == 0.25 and gap["renders"] < 0.003
    assert gap["gap"] == gap["photographs"] - gap["renders"]

    ((query,),) = calls[0]
    assert np.array_equal(query.image.pixels, rendered_frames[0].image)
    target_pixels = np.argwhere(rendered_frames[0].instance_ids)[:, ::-1]
    expected_box = boxsat.project_bounding_box(KNOWN_POSE, query.image.camera)
    assert compute_box_iou(compute_bounds(target_pixels), expected_box) > 0.9


def test_evaluate_omits_paired_renders_without_blender(run, speed_directory, tmp_path, monkeypatch):
    (tmp_path / "bpy.py").write_text("raise ModuleNotFoundError(name='bpy')")
    monkeypatch.syspath_prepend(tmp_path)
    evaluation = earthshine.evaluate(speed_directory, run=run, out=tmp_path / "e")
    assert "rendering needs the bpy package" in evaluation.report.read_text()
    assert "twin" not in evaluation.summary


@pytest.mark.slow
def test_report_of_10000_frames_is_small(speed_directory, tmp_path):
    rng, image = np.random.default_rng(0), speed_directory / "images/plain.png"
    labels, rows = [], []
    for index in range(10_000):
        name, position = f"{index}.png", [0, 0, rng.uniform(5, 20)]
        image.with_name(name).symlink_to(image)
        labels.append({"filename": name, "q_vbs2tango": [1, 0, 0, 0], "r_Vo2To_vbs_true": position})
        rows.append(",".join(map(str, [name, 1, 0, 0, 0, *rng.normal(position, 0.1)])))
    (speed_directory / "test.json").write_text(json.dumps(labels))
    (tmp_path / "poses.csv").write_text("\n".join(rows))
    evaluation = earthshine.evaluate(
        speed_directory, predictions=tmp_path / "poses.csv", target="boxsat"
    )
    assert evaluation.summary["n"] == 10_000 and evaluation.report.stat().st_size < 3e6


def test_diagnose_accepts_unlabeled_images(run_cli, run, single_pose_dataset, tmp_path):
    copy = shutil.copytree(run, tmp_path / "run")
    labeled_image = earthshine.finish(single_pose_dataset, 0, scale=1)
    reference = ReferenceImageStatistics(
        samples=RunDirectory(run).reference_statistics.samples * 20
    )
    RunDirectory(copy).finish(RunDirectory(run).calibration, reference)
    for index in range(4):
        write_image(tmp_path / f"images/{index}.png", labeled_image.image // 2 + 100)
    (tmp_path / "camera.json").write_text(labeled_image.camera.model_dump_json())
    status, printed, _ = run_cli("diagnose", copy, tmp_path / "images")
    assert status == 0 and "widen look.black_level upwards" in printed


def test_pose_overlay_draws_edges_in_projected_box(boxsat):
    pose = sample_random_pose(np.random.default_rng(0))
    box = boxsat.project_bounding_box(pose, CAMERA)
    overlay = draw_pose_overlay(np.zeros((480, 640)), CAMERA, box, boxsat.mesh, [(pose, (1, 0, 0))])
    drawn_pixels = np.argwhere(overlay[..., 0] > 0.3)
    assert np.ptp(drawn_pixels, axis=0).max() / len(overlay) == pytest.approx(1 / 1.25, abs=0.03)
    assert not overlay[..., 1:].any()


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda directory: (directory / "test.json").unlink(), "not a dataset"),
        (lambda directory: (directory / "test.json").write_text("[{"), "test.json"),
        (lambda directory: (directory / "test.json").write_text("[{}]"), "q_vbs2tango_true"),
        (lambda directory: (directory.parent / "camera.json").unlink(), "camera.json"),
        (lambda directory: (directory / "images/plain.png").write_text("no image"), "plain.png"),
        (
            lambda directory: write_image(directory / "images/plain.png", np.zeros((48, 64, 1))),
            "plain.png is 64x48 but the camera is 640x480",
        ),
    ],
)
def test_evaluate_reports_invalid_testset_in_one_line(
    run_cli_expecting_error, run, speed_directory, tmp_path, damage, message
):
    damage(speed_directory)
    assert message in run_cli_expecting_error(
        "evaluate", speed_directory, "--run", run, "-o", tmp_path / "e"
    )


def test_open_testset_rejects_other_target(dataset):
    with pytest.raises(earthshine.UserError, match="boxsat"):
        open_testset(dataset.folder, earthshine.load_target("hexsat"), None)


def test_open_testset_gives_label_accuracy_only_to_real_speed_images(public_data, boxsat):
    real_annotations = open_testset(public_data / "speedplus/lightbox", boxsat, None)
    synthetic_annotations = open_testset(public_data / "speedplus/synthetic", boxsat, None)
    assert np.degrees(real_annotations[0].label_accuracy.rotation) == pytest.approx(0.169)
    assert synthetic_annotations[0].label_accuracy.speed_score == 0
    assert real_annotations[0].load()[0].shape[:2] == (1200, 1920)


@pytest.mark.slow
def test_demo_evaluates_its_run_on_held_out_frames(tmp_path, monkeypatch):
    def train_two_steps(dataset, *, out, minutes):
        assert minutes == 3
        overrides = ["batch=2", "weights=none", "calibration_samples=32"]
        return earthshine.train(dataset, out=out, steps=2, overrides=overrides)

    monkeypatch.setattr("earthshine.commands.demo.train", train_two_steps)
    evaluation = earthshine.demo(tmp_path, frames=2, test_frames=2, minutes=3)
    summary = evaluation.summary
    assert (summary["n"], summary["boxes"], summary["in_training"]) == (2, "detected", 0)
    training_poses = TrainingPoses.load(RunDirectory(tmp_path / "run"))
    training_labels = earthshine.Dataset(tmp_path / "frames").labels[list(POSE_COLUMNS)]
    assert training_poses.contains(build_pose_matrices(training_labels.to_numpy(float))).all()
    test_positions = earthshine.Dataset(tmp_path / "test").labels[["x", "y", "z"]]
    frames = pd.read_csv(tmp_path / "evaluation/frames.csv")
    assert frames["range_m"].tolist() == pytest.approx(np.linalg.norm(test_positions, axis=1))
    assert summary["speed_score"] == pytest.approx(frames["speed_score"].mean())
    assert str(evaluation.report) in evaluation.describe() and evaluation.report.exists()

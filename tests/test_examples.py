"""Each example runs to its end. Budgets are too small to calibrate, so accuracy is not checked."""

import ast
import re
import runpy
import subprocess
import sys
from collections import Counter
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import earthshine

EXAMPLES = Path(__file__).parents[1] / "examples"
TINY_BUDGET = ("0.005", "4")  # minutes and training frames, which gives one test frame

pytestmark = pytest.mark.slow


@pytest.fixture
def run_example(monkeypatch, capsys):
    """Return a function that runs an example, and returns its globals and its lines of stdout."""

    def call(name, *arguments):
        monkeypatch.setattr(sys, "argv", [name, *map(str, arguments)])
        capsys.readouterr()
        variables = runpy.run_path(str(EXAMPLES / f"{name}.py"))
        return variables, capsys.readouterr().out.splitlines()

    return call


def list_target_names(run):
    return [predictor.target.name for predictor in earthshine.Predictor.load_all(run)]


def list_models(run):
    return sorted(path.stem for path in run.glob("*.safetensors"))


def parse_numbers(line):
    return [float(number) for number in re.findall(r"-?\d+\.\d*(?:e[-+]\d+)?", line)]


def test_estimate_pose_prints_poses_and_sigmas_only_if_accepted(run, run_example):
    variables, lines = run_example("estimate_pose", run)
    estimate = variables["estimate"]
    for line, pose in zip(lines, (variables["true_pose"], estimate.body_to_camera), strict=False):
        expected = [*pose.quaternion.elements, *pose.translation]
        assert parse_numbers(line) == pytest.approx(expected, abs=1e-3)
    assert len(lines) == 3 + estimate.is_accepted
    assert lines[2].startswith("1 sigma") == estimate.is_accepted
    assert lines[-1].startswith(f"{estimate.status}, with confidence")


def test_own_randomizer_sets_the_sun_in_worker_processes(tmp_path):
    script = EXAMPLES / "own_randomizer.py"
    output = subprocess.check_output([sys.executable, script, tmp_path], text=True)
    assert "custom.phase_deg" in output and len(output.splitlines()) == 5
    labels = earthshine.Dataset(tmp_path).labels
    phases_deg = labels["custom.phase_deg"].to_numpy(float)
    assert len(set(phases_deg)) == 4 and ((phases_deg >= 0) & (phases_deg <= 20)).all()
    sun_directions = np.array(labels["sun.toward_light"].tolist())
    assert -sun_directions[:, 2] == pytest.approx(np.cos(np.radians(phases_deg)), abs=1e-6)


def test_own_target_trains_and_scores_a_mesh_in_millimeters(run_example, tmp_path):
    variables, lines = run_example("own_target", tmp_path, *TINY_BUDGET)
    mesh = earthshine.load_target(tmp_path / "bracket.yaml").mesh
    assert np.ptp(mesh.vertices, axis=0) == pytest.approx([0.6, 0.4, 0.5], abs=1e-6)
    assert len(earthshine.Dataset(tmp_path / "frames")) == 4
    assert list_target_names(tmp_path / "run") == ["bracket"]
    assert "detector" in list_models(tmp_path / "run")
    (report,) = (line.removeprefix("Report: ") for line in lines if line.startswith("Report: "))
    (score,) = pd.read_csv(Path(report).with_name("frames.csv"))["speed_score"]
    assert any(line.startswith("SPEED score") and f"{score:.4f}" in line for line in lines)
    assert any(line.startswith(f"{variables['estimate'].status} ") for line in lines)


def test_track_drogue_prints_the_status_counts_of_its_table(run_example, tmp_path):
    _, lines = run_example("track_drogue", tmp_path, *TINY_BUDGET)
    statuses = pd.read_csv(tmp_path / "positions.csv")["status"]
    assert len(statuses) == len(earthshine.Dataset(tmp_path / "approach")) == 1
    assert lines[-1] == str(Counter(map(earthshine.Status, statuses)))
    assert list_models(tmp_path / "run") == ["drogue"]
    assert (tmp_path / "positions.overlay.mp4").stat().st_size > 0


def test_add_a_target_classifies_among_three_targets(run_example, tmp_path):
    variables, lines = run_example("add_a_target", tmp_path, *TINY_BUDGET)
    assert list_target_names(tmp_path / "run") == ["boxsat", "hexsat"]
    assert list_target_names(tmp_path / "enrolled") == ["boxsat", "hexsat", "stage"]
    confusion = variables["confusion"]
    assert list(confusion.columns) == ["boxsat", "hexsat", "stage"]
    assert confusion.shape == (1, 3) and confusion.to_numpy().sum() == 1
    assert lines == str(confusion).splitlines()


def test_single_shot_scores_scenes_of_two_instances(run_example, tmp_path):
    variables, lines = run_example("single_shot", tmp_path, *TINY_BUDGET)
    assert list_models(tmp_path / "run") == ["viewpoint"]
    assert list_target_names(tmp_path / "run") == ["boxsat", "hexsat"]
    assert len(earthshine.Dataset(tmp_path / "test").labels) == 2
    assert 1 <= variables["summary"]["n"] <= 2  # an instance that is mostly hidden is not scored
    metrics = ast.literal_eval(lines[-1])
    assert list(metrics) == ["box_ap50", "acp", "azimuth_deg_median"]
    assert 0 <= metrics["box_ap50"] <= 1 and 0 <= metrics["acp"] <= 1
    assert 0 <= metrics["azimuth_deg_median"] <= 180


def test_track_tumble_scores_single_and_tracked_poses(run, run_example, tmp_path):
    _, lines = run_example("track_tumble", run, tmp_path, 2)
    assert len(pd.read_csv(tmp_path / "poses.csv")) == 2
    errors = pd.read_csv(tmp_path / "frames.csv").groupby("run", sort=False)["rotation_deg"]
    assert errors.size().tolist() == [2, 2]
    assert lines == [
        f"{name}: mean rotation error {mean:.1f}°" for name, mean in errors.mean().items()
    ]

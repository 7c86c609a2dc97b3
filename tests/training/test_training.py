"""The `train` command: settings, determinism, resuming, fine-tuning and provenance."""

import json
import os
import shlex
import signal
import subprocess
import sys
from datetime import UTC, datetime

import pandas as pd
import pytest
import torch
from helpers import FAST_TRAIN_ARGUMENTS, FORMAT_1, start_cli_process, train_for_steps

import earthshine
from earthshine.inference.run_directory import RunDirectory
from earthshine.inference.weights_io import load_network
from earthshine.methods.registry import METHOD_PACKAGES, get_method
from earthshine.training.schedule import Budget
from earthshine.training.training_job import split_budget

STORED_DATASET = FORMAT_1 / "capped"
SVM_OVERRIDES = ["drogue.part=base", "batch=2"]
KILL_AFTER_FIRST_CHECKPOINT = """
import os, signal
from earthshine import cli
from earthshine.training.callbacks import CheckpointCallback

save_checkpoint = CheckpointCallback.on_train_epoch_end

def save_and_kill(*arguments):
    save_checkpoint(*arguments)
    os.kill(os.getpid(), signal.SIGKILL)

CheckpointCallback.on_train_epoch_end = save_and_kill
cli.main()
"""


def read_weight_bytes(run, model):
    return RunDirectory(run).get_weights_path(model).read_bytes()


def read_provenance(run):
    return json.loads((run / "provenance.json").read_text())


def test_train_fits_and_calibrates_both_default_networks(run):
    log = pd.read_csv(run / "log.csv").groupby("model", sort=False)
    assert list(log.groups) == ["heatmap", "detector"]
    assert (log["loss"].last() < log["loss"].first()).all()
    assert log["samples"].last().tolist() == [137 * 8, 91 * 8]
    assert log["val_speed_score"].last()["heatmap"] < 0.3
    calibration = RunDirectory(run).calibration
    assert calibration.frames >= 32 and not calibration.failure


@pytest.mark.parametrize(("minutes", "expected"), [(10, [7.6, 1.9]), (204, [160, 40])])
def test_split_budget_reserves_up_to_four_minutes_for_calibration(minutes, expected):
    networks = {model: get_method(model).settings_type() for model in ("heatmap", "detector")}
    budgets = split_budget(Budget(minutes), networks)
    assert [budget.minutes for budget in budgets.values()] == pytest.approx(expected)


@pytest.mark.slow
def test_train_with_same_seed_and_steps_gives_identical_weights(run_cli, tmp_path):
    small_network = "{crop: 64, backbone: mobilenetv3_small_050}"
    overrides = [f"heatmap={small_network}", f"detector={small_network}", "batch=2", "weights=none"]

    def train_weights(name, seed):
        arguments = [f"--set={override}" for override in (*overrides, f"seed={seed}")]
        status, _, _ = run_cli(
            "train", STORED_DATASET, "-o", tmp_path / name, "--steps", 6, *arguments
        )
        assert status == 0
        return [read_weight_bytes(tmp_path / name, model) for model in ("heatmap", "detector")]

    first = train_weights("first", seed=3)
    assert set(train_weights("other seed", seed=4)).isdisjoint(first)
    assert train_weights("second", seed=3) == first


@pytest.mark.slow
def test_train_records_versions_date_and_first_command(run_cli, tmp_path):
    arguments = ["train", str(STORED_DATASET), "-o", str(tmp_path / "my run"), "--steps", "2"]
    arguments += ["--model=drogue", *(f"--set={override}" for override in SVM_OVERRIDES)]
    start_date = datetime.now(UTC).replace(microsecond=0)
    assert run_cli(*arguments)[0] == 0
    provenance = read_provenance(tmp_path / "my run")
    assert shlex.split(provenance["command"]) == ["earthshine", *arguments]
    assert start_date <= datetime.fromisoformat(provenance["date"]) <= datetime.now(UTC)
    assert torch.__version__.startswith(provenance["versions"]["torch"])
    assert {"earthshine", "python"} < provenance["versions"].keys()

    (tmp_path / "my run/drogue.safetensors").unlink()
    options = {"models": ["drogue"], "steps": 2, "overrides": SVM_OVERRIDES}
    earthshine.train(STORED_DATASET, out=tmp_path / "my run", **options)
    assert read_provenance(tmp_path / "my run") == provenance

    command = read_provenance(earthshine.train(STORED_DATASET, out=tmp_path / "api", **options))
    assert command["command"].startswith("earthshine.train(")
    assert "steps=2" in command["command"] and repr(str(STORED_DATASET)) in command["command"]


@pytest.mark.slow
def test_inference_settings_reach_export_and_fine_tuned_run(tmp_path):
    overrides = [*SVM_OVERRIDES, "inference.duplicate_iou=0.25"]
    run = train_for_steps(
        STORED_DATASET, out=tmp_path / "run", models=["drogue"], steps=2, overrides=overrides
    )
    fine_tuned = train_for_steps(
        STORED_DATASET, out=tmp_path / "fine-tuned", start_from=run, steps=2, overrides=["batch=2"]
    )
    for directory in (run, earthshine.export(run), fine_tuned):
        assert earthshine.Predictor.load(directory).pipeline.settings.duplicate_iou == 0.25


def test_train_saves_uncalibrated_run_with_warning(run_cli, dataset, tmp_path):
    status, _, stderr = run_cli(
        "train", dataset.folder, "-o", tmp_path, "--steps", 2, *FAST_TRAIN_ARGUMENTS
    )
    assert status == 0 and "not calibrated for boxsat, and will accept no pose" in stderr
    assert earthshine.Predictor.load(tmp_path).calibration.failure


def test_train_detector_only_keeps_calibration(dataset, run, tmp_path):
    options = {"models": ["detector"], "overrides": ["batch=2"]}
    earthshine.train(dataset, out=tmp_path, steps=2, start_from=run, **options)
    assert RunDirectory(tmp_path).calibration == RunDirectory(run).calibration


# `drogue` needs a target with a port.
@pytest.mark.parametrize("model", [name for name in METHOD_PACKAGES if name != "drogue"])
def test_train_each_method_alone_in_bf16(clutter_dataset, tmp_path, model):
    network_override = f"{model}={{crop: 64, color: true, backbone: mobilenetv3_small_050}}"
    overrides = [network_override, "batch=2", "weights=none", "precision=bf16"]
    run = earthshine.train(
        clutter_dataset, clutter_dataset, out=tmp_path, models=[model], steps=2, overrides=overrides
    )
    assert RunDirectory(run).is_finished and RunDirectory(run).models == [model]
    network = load_network(RunDirectory(run), model)
    assert all(parameter.isfinite().all() for parameter in network.parameters())


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        (["--model", "oracle"], "heatmap, segmentation, detector, faster_rcnn"),
        (["--model", "detector", "--model", "faster_rcnn"], "one detector"),
        (["--model", "heatmap", "--set", "detector.crop=64"], "unknown key 'detector'"),
        (["--set", "detector.backbone=nothing", "--set", "weights=none"], "no model 'nothing'"),
        (["--set", "inference.duplicate_iou=2"], "duplicate_iou"),
        (["--preset", "huge"], "small, large, xu"),
        (["--devices", 0], "--devices 0"),
    ],
)
def test_train_rejects_invalid_option_before_writing(
    run_cli_expecting_error, tmp_path, options, expected
):
    message = run_cli_expecting_error("train", STORED_DATASET, "-o", tmp_path / "run", *options)
    assert expected in message
    assert not (tmp_path / "run").exists()


@pytest.mark.slow
def test_train_resumes_after_sigkill(run_cli, tmp_path):
    arguments = ["train", STORED_DATASET, "-o", tmp_path, "--steps", 10, *FAST_TRAIN_ARGUMENTS]
    command = [sys.executable, "-c", KILL_AFTER_FIRST_CHECKPOINT, *map(str, arguments)]
    assert subprocess.run(command, timeout=300).returncode == -signal.SIGKILL
    with pytest.raises(earthshine.UserError, match="repeat its train"):
        earthshine.Predictor.load(tmp_path)
    status, _, stderr = run_cli(*arguments)
    assert status == 0 and "Resuming" in stderr
    log = pd.read_csv(tmp_path / "log.csv")
    assert log["samples"].tolist() == [4, 8, 12, 16, 20]
    assert (log["minutes"].diff()[1:] > 0).all()
    assert "already finished" in run_cli(*arguments)[2]


def test_train_rejects_directory_of_another_run(run_cli_expecting_error, single_pose_dataset, run):
    message = run_cli_expecting_error("train", single_pose_dataset.folder, "-o", run)
    assert "crop = 96, not 192" in message


def test_fine_tuning_starts_from_parent_and_retains_other_network(dataset, run, tmp_path):
    options = {"models": ["heatmap"], "overrides": ["learning_rate=1e-7", "batch=2"]}
    train_for_steps(dataset, out=tmp_path, steps=2, start_from=run, **options)
    parent_network = load_network(RunDirectory(run), "heatmap")
    network = load_network(RunDirectory(tmp_path), "heatmap")
    assert torch.allclose(parent_network.head.weight, network.head.weight, atol=1e-4)
    assert read_weight_bytes(tmp_path, "detector") == read_weight_bytes(run, "detector")


@pytest.mark.slow
def test_fine_tuning_names_parameter_of_another_shape(run_cli_expecting_error, tmp_path):
    options = ["--from", FORMAT_1 / "run", "--set", "heatmap.color=true"]
    message = run_cli_expecting_error("train", STORED_DATASET, "-o", tmp_path / "run", *options)
    assert "its heatmap network" in message and "conv_stem.weight" in message


def test_added_detector_starts_from_pose_backbone(
    run_cli, run_cli_expecting_error, dataset, tmp_path
):
    parent, child = tmp_path / "parent", tmp_path / "child"
    status, _, _ = run_cli(
        "train", dataset.folder, "-o", parent, "--steps", 2, *FAST_TRAIN_ARGUMENTS
    )
    assert status == 0
    assert "--boxes true" in run_cli_expecting_error("evaluate", dataset.folder, "--run", parent)
    options = {"models": ["detector"], "overrides": ["learning_rate=1e-7", "batch=2"]}
    train_for_steps(dataset, out=child, steps=2, start_from=parent, **options)
    pose_stem, detector_stem = (
        load_network(RunDirectory(child), model).backbone.model.conv_stem
        for model in ("heatmap", "detector")
    )
    assert torch.allclose(pose_stem.weight, detector_stem.weight, atol=1e-4)


@pytest.mark.slow
def test_train_offline_names_setting_for_local_weights(tmp_path):
    environment = os.environ | {"HF_HUB_OFFLINE": "1", "HF_HUB_CACHE": str(tmp_path / "empty")}
    options = {"env": environment, "stderr": subprocess.PIPE, "text": True}
    process = start_cli_process("train", STORED_DATASET, "-o", tmp_path / "run", **options)
    download_line, error_line = process.communicate(timeout=300)[1].splitlines()
    assert "huggingface.co/timm/" in download_line
    assert process.returncode == 2 and "--set weights=" in error_line
    assert not (tmp_path / "run").exists()

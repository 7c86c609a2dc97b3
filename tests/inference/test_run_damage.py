"""Damage to any file of a run or export is detected on loading, and the advice repairs it."""

import shutil
import zipfile
from functools import partial

import pytest
import torch
from damage import (
    delete_file,
    edit_last_digit,
    flip_bit,
    follow_advice,
    get_error_message,
    read_files,
    truncate_file,
    zero_block,
)
from helpers import FORMAT_1

import earthshine
from earthshine import Predictor
from earthshine.inference.run_directory import RunDirectory
from earthshine.inference.training_poses import TrainingPoses
from earthshine.training import callbacks

pytestmark = pytest.mark.slow

COMMON_FILES = ["run.json", "checksums.json", "calibration.json", "appearance.json"]
COMMON_FILES += ["training_poses.npz", "targets/0.yaml", "targets/0.npz"]


def train_run(directory, seed=0):
    """Train the smallest network for a fixed step count, so that the files are reproducible."""
    overrides = ["drogue.part=base", "batch=2", "calibration_samples=32", f"seed={seed}"]
    options = {"models": ["drogue"], "preset": "small", "steps": 2, "device": "cpu"}
    return earthshine.train(FORMAT_1 / "capped", out=directory, overrides=overrides, **options)


def load_run(directory):
    run = RunDirectory(directory)
    return Predictor.load(directory), run.reference_statistics, TrainingPoses.load(run)


@pytest.fixture(scope="module")
def originals(tmp_path_factory):
    """A directory with a finished `run`, its `export`, and a copy that was `interrupted`."""
    root = tmp_path_factory.mktemp("originals")
    save_checkpoint = callbacks.CheckpointCallback.on_train_epoch_end

    def save_and_copy(*arguments):
        save_checkpoint(*arguments)
        if not (root / "interrupted").exists():
            shutil.copytree(root / "run", root / "interrupted", ignore=shutil.ignore_patterns(".*"))

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(callbacks.CheckpointCallback, "on_train_epoch_end", save_and_copy)
        earthshine.export(train_run(root / "run"), out=root / "export")
    return root


@pytest.fixture
def copies(originals, tmp_path):
    return shutil.copytree(originals, tmp_path / "copies")


@pytest.mark.parametrize("damage", [flip_bit, zero_block, truncate_file, delete_file])
@pytest.mark.parametrize("name", [*COMMON_FILES, "drogue.safetensors"])
def test_run_damage_is_named_on_loading(copies, name, damage):
    damage(copies / "run" / name)
    assert get_error_message(load_run, copies / "run").startswith(str(copies / "run" / name))


@pytest.mark.parametrize("name", [*COMMON_FILES, "drogue.safetensors"])
def test_run_damage_is_repaired_by_following_the_advice(originals, copies, name):
    truncate_file(copies / "run" / name)
    follow_advice(get_error_message(load_run, copies / "run"), partial(train_run, copies / "run"))
    assert read_files(copies / "run") == read_files(originals / "run")


@pytest.mark.parametrize("damage", [zero_block, delete_file])
@pytest.mark.parametrize("name", [*COMMON_FILES, "drogue.onnx"])
def test_export_damage_is_named_and_repaired(originals, copies, name, damage):
    directory = copies / "export"
    damage(directory / name)
    message = get_error_message(load_run, directory)
    assert message.startswith(str(directory / name)) and "export command" in message
    follow_advice(message, partial(earthshine.export, copies / "run", out=directory))
    assert read_files(directory) == read_files(originals / "export")


@pytest.mark.parametrize("name", ["run.json", "calibration.json", "targets/0.yaml"])
def test_run_edit_that_still_parses_is_detected(copies, name):
    edit_last_digit(copies / "run" / name)
    assert "does not match its checksum" in get_error_message(load_run, copies / "run")


def test_train_names_damaged_weights_instead_of_reporting_a_finished_run(copies):
    truncate_file(copies / "run/drogue.safetensors")
    assert get_error_message(train_run, copies / "run") == get_error_message(
        load_run, copies / "run"
    )


def test_dataset_is_not_mistaken_for_a_damaged_run():
    assert "is not a run" in get_error_message(Predictor.load, FORMAT_1 / "capped")


def test_format_1_run_with_edited_keypoints_is_refused(tmp_path):
    directory = shutil.copytree(FORMAT_1 / "run", tmp_path / "run")
    path = directory / "targets/0.yaml"
    path.write_text(path.read_text().replace("- [0.3,", "- [0.29,", 1))
    assert get_error_message(Predictor.load, directory).startswith(f"{path}: its fingerprint is")


def test_format_1_run_with_truncated_weights_is_not_finished(tmp_path):
    run = RunDirectory(shutil.copytree(FORMAT_1 / "run", tmp_path / "run"))
    truncate_file(run.get_weights_path("heatmap"))
    assert "delete it" in get_error_message(Predictor.load, run.directory)
    message = get_error_message(run.check_job_matches, run.record)
    follow_advice(message, partial(run.initialize_directory, run.record, run.targets))
    assert not run.is_finished and not (run.directory / "calibration.json").exists()


def zero_largest_tensor(path):
    with zipfile.ZipFile(path) as archive:
        tensors = [archive.read(name) for name in archive.namelist() if "/data/" in name]
    tensor = max(tensors, key=len)
    path.write_bytes(path.read_bytes().replace(tensor, bytes(len(tensor))))
    torch.load(path, weights_only=True)  # torch does not detect the damage


def test_checkpoint_damage_is_named_and_repaired(originals, copies):
    directory = copies / "interrupted"
    zero_largest_tensor(directory / "drogue.ckpt")
    message = get_error_message(train_run, directory)
    assert message.startswith(str(directory / "drogue.ckpt"))
    follow_advice(message, partial(train_run, directory))
    assert read_files(directory) == read_files(originals / "run")


def test_checkpoint_of_another_run_is_refused(originals, tmp_path):
    directory = train_run(tmp_path / "other", seed=1)
    (directory / "drogue.safetensors").unlink()
    shutil.copy(originals / "interrupted/drogue.ckpt", directory)
    assert "it belongs to drogue of run" in get_error_message(train_run, directory, 1)

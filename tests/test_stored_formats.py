"""Files of an earlier format open completely. A later format is rejected, with its number."""

import json
import re
import shutil
from dataclasses import fields
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import FORMAT_1, train_for_steps

import earthshine
from earthshine.common.settings import Settings
from earthshine.dataset_tools import label_columns
from earthshine.geometry.array_ops import compute_box_iou
from earthshine.inference.run_directory import RunDirectory
from earthshine.methods.inference_settings import InferenceSettings
from earthshine.randomizers.distributions import Distribution, GatedDistribution
from earthshine.randomizers.frame import Environment, Light, Material
from earthshine.randomizers.photometric import SAMPLED_KEYS, PhotometricRandomizer

FORMAT_2 = Path(__file__).parent / "data/format_2"


@pytest.fixture
def stored(tmp_path):
    return shutil.copytree(FORMAT_1, tmp_path / "déplacé ici")


def test_format_1_target_copies_have_one_fingerprint(stored):
    target = earthshine.load_target(stored / "bracket.yaml")
    assert np.allclose(target.mesh.bounding_box, [[-0.46, -0.23, -0.05], [0.3, 0.2, 0.45]])
    assert (len(target.keypoints), target.parts[2].finish) == (12, "solar_cells")
    dataset = earthshine.Dataset(stored / "capped")
    copies = [*dataset.targets, earthshine.Predictor.load(stored / "run").target]
    assert {copy.fingerprint for copy in (target, *copies)} == set(dataset.manifest.targets)


@pytest.mark.parametrize(("name", "frame_count"), [("capped", 2), ("whole", 1)])
@pytest.mark.slow
def test_format_1_dataset_images_match_labels(stored, name, frame_count):
    dataset = earthshine.Dataset(stored / name)
    assert len(dataset) == len(pd.read_parquet(stored / name / "labels")) == frame_count
    inspection = earthshine.inspect(dataset)
    assert not (inspection.missing or inspection.damaged)
    frame = earthshine.finish(dataset, 0)
    (instance,) = frame.instances
    assert compute_box_iou(instance.box, instance.visible_box) > 0.7
    assert frame.image[instance.visible_mask].std() > 2
    points = frame.object_coordinates[instance.visible_mask]
    assert np.allclose(points, points.clip(*instance.target.mesh.bounding_box), atol=0.03)


@pytest.mark.slow
def test_format_1_dataset_can_be_extended(stored):
    manifest = earthshine.Dataset(stored / "whole").manifest
    options = {"recipe": manifest.recipe, "camera": manifest.camera, "out": stored / "whole"}
    assert len(earthshine.render(stored / "bracket.yaml", frames=2, **options)) == 2
    assert pd.read_parquet(stored / "whole/labels")["frame"].tolist() == [0, 1]
    assert earthshine.Dataset(stored / "whole").stored_manifest["format"] == 1


@pytest.mark.slow
def test_format_1_run_estimates_its_pose_and_can_be_fine_tuned(stored):
    frames = earthshine.evaluate(stored / "capped", run=stored / "run").frames
    # The stored networks are tiny, so these positions are up to 0.35 m from the labeled one.
    expected_positions = [[0.075, -0.013, 2.244], [0.037, -0.036, 2.091]]
    assert np.allclose(frames[["x", "y", "z"]], expected_positions, atol=0.02)
    assert frames["speed_score"].tolist() == pytest.approx([0.226, 0.110], abs=0.02)
    assert frames["box_iou"].tolist() == pytest.approx([0.720, 0.750], abs=0.02)
    options = {"start_from": stored / "run", "overrides": ["batch=2"], "out": stored / "more"}
    assert earthshine.Predictor.load(train_for_steps(stored / "capped", steps=2, **options)).solver


@pytest.mark.slow
def test_format_1_training_resumes_from_its_checkpoint(stored):
    overrides = ["drogue.part=base", "batch=2", "precision=fp32"]
    options = {"models": ["drogue"], "preset": "small", "overrides": overrides}
    before = pd.read_csv(stored / "interrupted/log.csv")
    run = earthshine.train(stored / "capped", minutes=0.02, out=stored / "interrupted", **options)
    after = pd.read_csv(run / "log.csv")
    assert (len(before), len(after)) == (3, 5) and after["samples"].is_monotonic_increasing
    assert RunDirectory(run).is_finished and earthshine.Predictor.load(run).solver


def test_format_1_export_opens_and_is_marked_uncalibrated(stored):
    predictor = earthshine.Predictor.load(stored / "export")
    assert predictor.solver.name == "drogue" and "0 images" in predictor.calibration.failure


def test_format_2_dataset_opens_with_the_identity_that_its_run_stored():
    dataset, run = earthshine.Dataset(FORMAT_2 / "dataset"), RunDirectory(FORMAT_2 / "run")
    assert not dataset.missing and dataset.labels["z"].tolist() == [1.9, 1.9]
    assert earthshine.finish(dataset, 1).instances[0].visible_mask.any()
    assert run.record["training"]["datasets"] == [f"2 frames of {dataset.identity}"]


@pytest.mark.parametrize("name", ["run", "export"])
def test_format_2_run_opens_with_its_target_and_calibration(name):
    predictor, run = earthshine.Predictor.load(FORMAT_2 / name), RunDirectory(FORMAT_2 / name)
    assert [predictor.target.fingerprint] == run.record["targets"]
    assert "0 correct poses" in predictor.calibration.failure and run.is_finished
    assert run.inference_settings == InferenceSettings()  # it stores none
    assert RunDirectory(FORMAT_1 / "run").inference_settings.pose_pass_budget == 144
    assert run.reference_statistics.ranges["look.exposure"] == (1, 1)


def test_dataset_identity_is_that_which_format_1_runs_stored(stored):
    dataset = earthshine.Dataset(stored / "capped")
    assert RunDirectory(stored / "run").record["training"]["datasets"] == [
        f"2 frames of {dataset.identity}"
    ]
    assert dataset.manifest.compute_format_1_identity() == dataset.identity


@pytest.mark.slow
def test_dataset_that_predates_a_setting_keeps_its_identity_and_job(stored):
    path = stored / "whole/manifest.json"
    document = json.loads(path.read_bytes())
    del document["recipe"]["trace"]["bounces"]
    path.write_text(json.dumps(document))
    dataset = earthshine.Dataset(path.parent)
    assert dataset.manifest.recipe.trace.bounces == 2 and dataset.stored_manifest == document
    options = {"recipe": dataset.manifest.recipe, "camera": dataset.manifest.camera, "frames": 1}
    reopened = earthshine.render(stored / "bracket.yaml", out=path.parent, **options)
    assert reopened.identity == dataset.identity


def test_run_that_predates_a_setting_resumes_only_at_its_default(stored):
    class Earlier(Settings):
        batch: int = 2

    class Later(Earlier):
        added: float = 0.5

    run, targets = RunDirectory(stored / "new"), RunDirectory(stored / "run").targets
    run.initialize_directory(
        RunDirectory.build_record(targets, {"heatmap": Earlier()}, {"settings": Earlier()}), targets
    )
    training = {"settings": Later(), "added_option": None}
    run.check_job_matches(RunDirectory.build_record(targets, {"heatmap": Later()}, training))
    with pytest.raises(earthshine.UserError, match="heatmap.added = 0.5, not 0.7"):
        run.check_job_matches(
            RunDirectory.build_record(targets, {"heatmap": Later(added=0.7)}, training)
        )


@pytest.mark.parametrize(
    ("record_type", "columns"),
    [
        (Material, label_columns.MATERIAL_COLUMNS),
        (Environment, label_columns.ENVIRONMENT_COLUMNS),
        (Light, label_columns.SUN_COLUMNS),
    ],
)
def test_label_schema_has_a_column_for_every_sampled_field(record_type, columns):
    stored_attributes = {column.attribute for column in columns.values()}
    assert stored_attributes == {field.name for field in fields(record_type)}


def test_sampled_keys_cover_every_photometric_distribution():
    assert set(SAMPLED_KEYS) == {
        key
        for key, value in PhotometricRandomizer()
        if isinstance(value, Distribution | GatedDistribution)
    }


@pytest.mark.parametrize(
    ("file", "kind", "arguments"),
    [
        ("bracket.yaml", "target", ["render", "bracket.yaml", "-o", "new"]),
        ("capped/manifest.json", "dataset", ["inspect", "capped"]),
        ("capped/manifest.json", "dataset", ["render", "bracket.yaml", "-o", "capped"]),
        ("run/run.json", "run", ["predict", "run", "image.png", "-o", "poses.csv"]),
        ("run/run.json", "run", ["train", "capped", "-o", "run"]),
    ],
)
def test_newer_format_is_rejected_with_its_number(
    stored, run_cli_expecting_error, monkeypatch, file, kind, arguments
):
    monkeypatch.chdir(stored)
    Path(file).write_text(re.sub(r'(format"?): 1', r"\1: 99", Path(file).read_text()))
    assert f"{kind} format 99 is newer" in run_cli_expecting_error(*arguments)

"""Study files, directory names and the comparison of variants."""

import numpy as np
import pandas as pd
import pytest

import earthshine
from earthshine.evaluation.studies.directory_names import compute_dataset_name, compute_run_name
from earthshine.evaluation.studies.report import STUDY_COLUMNS, compare_variants
from earthshine.evaluation.studies.runner import _StudyRunner
from earthshine.evaluation.studies.settings import (
    BUILTIN_STUDY_DIRECTORY,
    StudyTrainSettings,
    SyntheticTestSetSettings,
    merge_stage_settings,
    read_study,
)
from earthshine.geometry.camera import DEFAULT_CAMERA
from earthshine.randomizers.recipe import load_recipe

STUDY = """
target: boxsat
render: {frames: 2, window: 32}
train:
  steps: 1
  models: [heatmap]
  set: [batch=2, weights=none, heatmap.crop=64, calibration_samples=32]
boxes: true
variants:
  plain:
  "=<b>$not relit$": {train: {set: [relight=false]}}
"""


def read_modification_times(directory):
    return {path: path.stat().st_mtime_ns for path in directory.rglob("*.*")}


def test_study_shares_dataset_and_resumes(run_cli, dataset, tmp_path):
    (tmp_path / "study.yaml").write_text(STUDY)
    output = tmp_path / "out"
    arguments = ["study", tmp_path / "study.yaml", "-o", output, "--testset", dataset.folder]
    assert run_cli(*arguments)[0] == 0
    modification_times = read_modification_times(output / "runs")
    first_table = (output / "table.csv").read_text()
    assert run_cli(*arguments)[0] == 0
    assert read_modification_times(output / "runs") == modification_times
    assert (output / "table.csv").read_text() == first_table
    assert [len(list((output / name).iterdir())) for name in ("datasets", "runs")] == [1, 2]
    table = pd.read_csv(output / "table.csv")
    assert table["variant"].tolist() == ["plain", "'=<b>$not relit$"] and set(table["n"]) == {4}
    assert set(table["in_training"]) == {2}  # the test set has the training frames' seed
    assert "Training frames: 2 of the 4 instances" in (output / "report.html").read_text()
    assert "=&lt;b&gt;$not relit$" in (output / "report.html").read_text()


@pytest.mark.parametrize(
    ("addition", "message"),
    [
        ("  last: {train: {set: [heatmap.crops=1]}}\ntestsets: [{seed: 1}]", "variant 'last'"),
        ("  last: {train: {minutes: 2, steps: 3}}\ntestsets: [{seed: 1}]", "minutes 2 and steps 3"),
        ("testsets: [{frames: 5}]", "seed of the training frames"),
        ("testsets: [nowhere]", "nowhere is not a dataset"),
        ("", "--testset"),
    ],
)
def test_study_rejects_invalid_settings_before_any_work(
    run_cli_expecting_error, tmp_path, addition, message
):
    path = tmp_path / "study.yaml"
    path.write_text(STUDY + addition)
    assert message in run_cli_expecting_error("study", path, "-o", tmp_path / "out")
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("common", "variant", "overrides", "expected_budget"),
    [
        ("{}", "{}", [], (10, None)),
        ("{steps: 7}", "{models: []}", [], (None, 7)),
        ("{steps: 7}", "{minutes: 2}", [], (2, None)),
        ("{minutes: 2}", "{steps: 7}", [], (None, 7)),
        ("{steps: 7}", "{}", ["train.minutes=10"], (10, None)),
        ("{steps: 7}", "{}", ["train.preset=small"], (None, 7)),
        ("{}", "{}", ["train.steps=7"], (None, 7)),
    ],
)
def test_study_budget_is_that_of_last_layer(tmp_path, common, variant, overrides, expected_budget):
    path = tmp_path / "study.yaml"
    path.write_text(f"train: {common}\nvariants:\n  only:\n    train: {variant}")
    study, _ = read_study(path, overrides)
    training = merge_stage_settings(study.train, study.variants["only"].train)
    assert (training.minutes, training.steps) == expected_budget


def test_directory_names_are_stable():
    """A change to these names makes every unfinished study start again, as a new recipe must."""
    study, _ = read_study("symmetry", ["train.minutes=4"])
    name, variant = next(iter(study.variants.items()))
    recipe = load_recipe(study.render.recipe, study.render.set)
    target = earthshine.load_target("hexsat")
    dataset_name = compute_dataset_name(target, DEFAULT_CAMERA, recipe, study.render)
    training = merge_stage_settings(study.train, variant.train)
    assert dataset_name == "6ff7de4578"
    assert compute_run_name(name, "38db8c736e", training, 0) == "randomized-per-cell-ab1968018f"
    assert compute_run_name("a", "38db8c736e", StudyTrainSettings(), 0) == "a-a0eec2681b"


@pytest.mark.parametrize(
    ("name", "variant_count"), [("randomizers", 9), ("symmetry", 4), ("sim_to_real", 2), ("xu", 4)]
)
def test_builtin_study_has_valid_settings(name, variant_count, boxsat, tmp_path):
    study, base_directory = read_study(name)
    runner = _StudyRunner(study, base_directory, tmp_path, boxsat, DEFAULT_CAMERA)
    runner.check_settings([SyntheticTestSetSettings(seed=1), *study.testsets])
    assert base_directory == BUILTIN_STUDY_DIRECTORY
    assert len(study.variants) == variant_count and study.train.steps


def test_compare_variants_pairs_scores_by_frame():
    rng = np.random.default_rng(0)
    base_scores = rng.lognormal(-3, 1, 40)
    factors = {"base": 1, "same": 1, "worse": 1.3, "better": 0.7}
    frames = pd.concat(
        pd.DataFrame({"speed_score": base_scores * factor * rng.normal(1, 0.05, 40)}).assign(
            variant=name, seed=seed, **dict.fromkeys(STUDY_COLUMNS[1:], 1)
        )
        for name, factor in factors.items()
        for seed in range(2)
    )
    rows = compare_variants(frames)
    assert [row["mean_verdict"] for row in rows] == ["baseline", "within noise", "worse", "better"]
    assert rows[2]["mean_low"] < rows[0]["mean_high"]  # unpaired intervals overlap
    assert (rows[0]["n"], rows[0]["seeds"]) == (40, 2)

"""One run for two targets, from training to scores."""

import numpy as np
import pandas as pd
import pytest
import torch
from helpers import CAMERAS, train_for_steps

import earthshine
from earthshine import Predictor, UserError
from earthshine.imaging.image_io import write_image
from earthshine.inference.pipeline import InferencePipeline, Query
from earthshine.inference.run_directory import RunDirectory
from earthshine.methods.detector.network import Detector
from earthshine.methods.search import CameraImage
from earthshine.networks.heads import PerTargetHead
from earthshine.randomizers.recipe import load_recipe
from earthshine.targets.target_io import load_targets
from earthshine.training.presets import resolve_train_settings

NAMES = ["boxsat", "hexsat"]


@pytest.fixture(scope="module")
def two_target_run(tmp_path_factory):
    """A dataset of one frame with two targets, and a run that is fitted to it."""
    directory = tmp_path_factory.mktemp("two_targets")
    scene = ["scene.instances=2", "pose={apparent_size: 0.5, cut_off: 0}"]
    options = {"frames": 1, "recipe": "nominal", "camera": CAMERAS["plain"].scale_resolution(0.3)}
    dataset = earthshine.render(*NAMES, out=directory / "frames", overrides=scene, **options)
    overrides = ["batch=8", "segmentation={crop: 64, time_share: 0.88}", "detector.crop=64"]
    return dataset, train_for_steps(dataset, out=directory / "run", steps=376, overrides=overrides)


@pytest.mark.slow
def test_evaluate_scores_each_target_separately(two_target_run):
    dataset, run = two_target_run
    assert RunDirectory(run).models == ["segmentation", "detector"]
    evaluation = earthshine.evaluate(dataset.folder, run=run)
    scores = evaluation.frames.set_index("target")
    assert list(scores.index) == list(evaluation.summary["targets"]) == NAMES
    assert (scores["box_iou"] > 0.5).all() and (scores["speed_score"] < 0.5).all()
    hexsat_rows = earthshine.evaluate(dataset.folder, run=run, target="hexsat").frames
    # A batch of one target rounds differently in float32 than a batch of both.
    assert hexsat_rows["speed_score"].item() == pytest.approx(
        scores["speed_score"]["hexsat"], abs=1e-5
    )


@pytest.mark.slow
def test_predictions_name_their_target_and_match_run_scores(
    two_target_run, run_cli_expecting_error, tmp_path
):
    dataset, run = two_target_run
    frame, table = earthshine.finish(dataset, 0), tmp_path / "poses.csv"
    write_image(image := tmp_path / "000000.png", frame.image)
    earthshine.predict(run, image, camera=frame.camera, out=table, overlays=tmp_path)
    assert pd.read_csv(table)["target"].tolist() == NAMES
    results = earthshine.evaluate(dataset.folder, run=run, predictions=table).results
    assert np.allclose(*(result.frames["speed_score"] for result in results))
    table.write_text(table.read_text().replace("hexsat", "hexsta"))
    message = run_cli_expecting_error("evaluate", dataset.folder, "--predictions", table)
    assert "line 3 names the target 'hexsta'" in message
    pd.read_csv(table).drop(columns="target").to_csv(table, index=False)
    assert "column 'target'" in run_cli_expecting_error(
        "evaluate", dataset.folder, "--predictions", table
    )
    assert "several" in run_cli_expecting_error(
        "predict", run, image, "-o", tmp_path / "s.csv", "--format", "speed"
    )


@pytest.mark.slow
def test_targets_share_detector_passes(two_target_run, monkeypatch):
    dataset, run = two_target_run
    frame, passes, forward = earthshine.finish(dataset, 0), [], Detector.forward

    def record_forward(network, crops, target_indices):
        passes.append(tuple(crop.numpy().tobytes() for crop in crops))
        return forward(network, crops, target_indices)

    monkeypatch.setattr(Detector, "forward", record_forward)
    image = CameraImage(frame.image, frame.camera)
    results = InferencePipeline.load(run).predict([Query(image, 0), Query(image, 1)])
    first, second = (estimates[0].detection.box for estimates in results)
    assert len(set(passes)) == len(passes) >= 2 and not np.allclose(first, second, atol=5)
    first_tile = passes[0][0]
    assert sum(batch.count(first_tile) for batch in passes) == 1


@pytest.mark.slow
def test_predictor_load_requires_target_name(two_target_run):
    assert Predictor.load(two_target_run[1], "hexsat").target.symmetry
    with pytest.raises(UserError, match="boxsat, hexsat"):
        Predictor.load(two_target_run[1])


def test_per_target_head_selects_head_of_each_crop():
    head, features = PerTargetHead(4, 3, target_count=2), torch.rand(2, 4, 5, 5)
    all_heads = torch.nn.functional.conv2d(features, head.weight[..., None, None], head.bias)
    expected = torch.stack([all_heads[0, 3:], all_heads[1, :3]])
    assert torch.allclose(head(features, torch.tensor([1, 0])), expected, atol=1e-6)


def resolve_networks(sources, recipe, *changes):
    targets, recipe = load_targets(sources), load_recipe(recipe, changes)
    return resolve_train_settings([], None, None, targets, recipe, [], torch.device("cpu")).networks


@pytest.mark.parametrize(
    ("name", "model"),
    [("boxsat", "heatmap"), ("hexsat", "segmentation"), ("stage", "segmentation")],
)
def test_default_pose_model_depends_on_symmetry(name, model):
    networks = resolve_networks([name], "nominal")
    assert list(networks) == [model, "detector"] and not networks[model].color


@pytest.mark.slow
def test_color_is_default_for_textured_clutter_unless_mono(public_data):
    models = [public_data / "lmo/models"]
    assert resolve_networks(models, "clutter")["detector"].color
    assert not resolve_networks(models, "clutter", "look.mono=true")["detector"].color

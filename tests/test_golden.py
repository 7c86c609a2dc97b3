"""Names and values that users' stored files depend on. `data/golden/README.md` has their origin."""

import json
import shutil
from pathlib import Path

import numpy as np
import onnx
import pyarrow.parquet as pq
import pytest
from golden_adapter import sample_scene
from safetensors.numpy import save_file

import earthshine

GOLDEN = Path(__file__).parent / "data/golden"
FORMAT_1 = Path(__file__).parent / "data/format_1"


def read_golden(name):
    return json.loads((GOLDEN / f"{name}.json").read_bytes())


def flatten_values(value, path=""):
    """Return the scalars of nested lists and dictionaries, by their path."""
    if not isinstance(value, dict | list):
        return {path: value}
    children = value.items() if isinstance(value, dict) else enumerate(value)
    return {
        leaf_path: leaf
        for key, child in children
        for leaf_path, leaf in flatten_values(child, f"{path}/{key}").items()
    }


def assert_values_unchanged(actual, expected, **tolerance):
    """Every expected value must be present. New keys are allowed."""
    actual, expected = flatten_values(actual), flatten_values(expected)
    assert {path: actual[path] for path in expected} == pytest.approx(expected, **tolerance)


def write_format_1_run(directory, model, network):
    """Write a run with exactly the pinned weight keys and shapes, filled with constants."""
    shutil.copytree(FORMAT_1 / "run", directory, ignore=shutil.ignore_patterns("*.safetensors"))
    record = json.loads((directory / "run.json").read_bytes())
    record["networks"] = {model: network["settings"]}
    (directory / "run.json").write_text(json.dumps(record))
    specs = network["weights"] | {
        network["backbone_prefix"] + key: spec
        for key, spec in read_golden("backbone").items()
        if network["backbone_prefix"]
    }
    weights = {key: np.full(shape, 0.01, dtype) for key, (dtype, *shape) in specs.items()}
    save_file(weights, directory / f"{model}.safetensors")
    return directory


def estimate_stored_pose(use_true_box):
    """Return the stored run's `body_to_camera` (3, 4) for the first stored frame."""
    photograph = earthshine.finish(earthshine.Dataset(FORMAT_1 / "capped"), 0)
    box = photograph.instances[0].box if use_true_box else None
    predictor = earthshine.Predictor.load(FORMAT_1 / "run")
    return predictor.estimate(photograph.image, photograph.camera, box).body_to_camera.matrix[:3]


@pytest.fixture(scope="module")
def textured_dataset(tmp_path_factory):
    directory = tmp_path_factory.mktemp("golden")
    earthshine.render(GOLDEN / "textured.yaml", out=directory, frames=1, window=16, workers=1)
    return directory


@pytest.mark.parametrize("model", read_golden("networks"))
def test_network_loads_pinned_weight_keys_and_exports_pinned_names(tmp_path, model):
    network = read_golden("networks")[model]
    export_directory = earthshine.export(write_format_1_run(tmp_path / "run", model, network))
    graph = onnx.load(export_directory / f"{model}.onnx").graph
    assert [value.name for value in graph.input] == network["onnx_inputs"]
    assert [value.name for value in graph.output] == network["onnx_outputs"]


def test_label_file_has_pinned_columns_and_types(textured_dataset):
    (path,) = textured_dataset.glob("labels/*.parquet")
    types = {field.name: str(field.type) for field in pq.read_schema(path)}
    assert_values_unchanged(types, read_golden("dataset")["label_columns"])


def test_mesh_file_has_pinned_array_keys(textured_dataset):
    stored_path = textured_dataset / "targets/0.npz"
    with np.load(stored_path) as actual, np.load(GOLDEN / "textured.npz") as expected:
        assert sorted(expected) == read_golden("dataset")["mesh_keys"]
        for key in expected:
            np.testing.assert_array_equal(actual[key], expected[key], key, strict=True)


@pytest.mark.parametrize(("name", "expected"), read_golden("fingerprints").items())
def test_target_has_pinned_fingerprint(name, expected):
    source = GOLDEN / name if name.endswith(".yaml") else name
    assert earthshine.load_target(source).fingerprint == expected


@pytest.mark.parametrize("name", read_golden("scenes"))
def test_recipe_samples_pinned_scene(name):
    scene = read_golden("scenes")[name]
    assert_values_unchanged(list(sample_scene(**scene["arguments"])), scene["expected"], abs=1e-6)


@pytest.mark.parametrize("box_source", ["detected_box", "true_box"])
def test_stored_run_estimates_pinned_pose(box_source):
    actual = estimate_stored_pose(use_true_box=box_source == "true_box")
    assert actual == pytest.approx(np.array(read_golden("poses")[box_source]), abs=0.001)

"""A method is one package and one registry line, and shared code names none."""

import ast
import subprocess
import sys
from dataclasses import fields
from pathlib import Path
from pkgutil import resolve_name

import pandas as pd
import pytest
from helpers import FORMAT_1, train_for_steps

import earthshine
from earthshine.imaging.image_io import write_image
from earthshine.inference.run_directory import RunDirectory
from earthshine.methods.registry import METHOD_PACKAGES, get_method
from earthshine.methods.spec import LazyFunction, Role
from earthshine.networks.base import Network

PACKAGE_DIRECTORY = Path(earthshine.__file__).parent
ALLOWED_REFERENCES = {
    ("targets/builtin_targets.py", "drogue"),  # the name of a target
    ("dataset_tools/formats/coco.py", "segmentation"),  # a key of COCO's format
}


@pytest.mark.parametrize("name", METHOD_PACKAGES)
def test_spec_references_resolve(name):
    method = get_method(name)
    assert method.name == name and issubclass(method.import_network_type(), Network)
    assert method.find if method.role is Role.DETECTOR else method.solve
    values = [getattr(method, field.name) for field in fields(method)]
    paths = [value.path for value in values if isinstance(value, LazyFunction)]
    assert paths and all(callable(resolve_name(path)) for path in paths)


@pytest.mark.slow
def test_specs_and_postprocessing_do_not_import_torch():
    code = """
import pkgutil, sys
from earthshine.methods.registry import METHOD_PACKAGES, get_method
for method in map(get_method, METHOD_PACKAGES):
    for function in filter(None, (method.solve, method.find, method.create_tracker)):
        pkgutil.resolve_name(function.path)
print("torch" in sys.modules)
"""
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "False"


def list_method_references(source):
    """Return the methods whose name is a string literal, or whose package is imported."""
    references = set()
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Constant):
            references |= {name for name in METHOD_PACKAGES if node.value == name}
        elif isinstance(node, ast.Import | ast.ImportFrom):
            prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            references |= {
                name
                for name, package in METHOD_PACKAGES.items()
                for alias in node.names
                if f"{prefix}{alias.name}.".startswith(f"{package}.")
            }
    return references


@pytest.mark.parametrize(
    "source",
    [
        "is_special = model == 'heatmap'",
        "from earthshine.methods import heatmap",
        "from earthshine.methods.heatmap.network import HeatmapNetwork",
        "import earthshine.methods.heatmap.settings",
    ],
)
def test_list_method_references_finds_literals_and_imports(source):
    assert list_method_references(source) == {"heatmap"}


def test_shared_code_names_no_method():
    references = set()
    for path in PACKAGE_DIRECTORY.rglob("*.py"):
        relative_path = path.relative_to(PACKAGE_DIRECTORY).as_posix()
        if relative_path.startswith("methods/") or relative_path == "training/presets.py":
            continue
        source = path.read_text()
        if any(name in source for name in METHOD_PACKAGES):
            references |= {(relative_path, name) for name in list_method_references(source)}
    assert references - ALLOWED_REFERENCES == set()


@pytest.mark.slow
def test_toy_method_trains_exports_predicts_and_is_scored(monkeypatch, tmp_path):
    monkeypatch.setitem(METHOD_PACKAGES, "toy", "toy_method")  # the registry line
    dataset = earthshine.Dataset(FORMAT_1 / "capped")
    overrides = ["toy.loss_scale=2", "batch=2", "optimizer=adam", "learning_rate=0.2"]
    run = train_for_steps(
        dataset, out=tmp_path / "run", models=["toy"], steps=150, overrides=overrides
    )
    assert RunDirectory(run).get_model_settings("toy")["loss_scale"] == 2

    export = earthshine.export(run)
    frame = earthshine.finish(dataset, 0)
    write_image(tmp_path / "frame.png", frame.image)
    table_path = tmp_path / "poses.csv"
    earthshine.predict(export, tmp_path / "frame.png", camera=frame.camera, out=table_path)
    (translation,) = pd.read_csv(table_path)[["x", "y", "z"]].to_numpy()
    assert translation == pytest.approx(frame.instances[0].body_to_camera.translation, abs=0.25)

    evaluation = earthshine.evaluate(dataset.folder, run=export, out=tmp_path / "report")
    assert len(evaluation.frames) == 2 and evaluation.frames["speed_score"].max() < 0.3

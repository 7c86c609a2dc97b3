import subprocess
import sys

import pytest

import earthshine
from earthshine.methods.registry import METHOD_PACKAGES


@pytest.mark.parametrize("content", [None, b"", b"\x00\xff not this \x01", b"[1, 2]"])
@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        pytest.param("mesh.obj", ["init", "--units", "m"], marks=pytest.mark.slow),
        ("mesh.glb", ["init", "--units", "m"]),
        ("mesh.stl", ["init", "--units", "m"]),
        pytest.param("mesh.blend", ["init", "--units", "m"], marks=pytest.mark.slow),
        pytest.param("mesh.step", ["init"], marks=pytest.mark.slow),
        ("target.yaml", ["render"]),
        ("camera.json", ["render", "boxsat", "--camera"]),
        ("camera.yaml", ["render", "boxsat", "--camera"]),
        ("labels.json", ["render", "boxsat", "--poses"]),
        ("recipe.yaml", ["render", "boxsat", "--recipe"]),
        ("frames", ["train"]),
    ],
)
def test_cli_names_missing_or_unreadable_file(
    run_cli_expecting_error, tmp_path, name, arguments, content
):
    if content is not None:
        (tmp_path / name).write_bytes(content)
    assert name in run_cli_expecting_error(*arguments, tmp_path / name, "-o", tmp_path / "out.yaml")
    assert not (tmp_path / "out.yaml").exists()


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        (["init", "mesh.obj"], "--units"),
        (["init", "mesh.obj", "--units", "feet"], "m, cm, mm, in"),
        (["render", "boxsat", "-n", "0"], "-n 0"),
        (["render", "boxsat", "--window", "1"], "window"),
        (["render", "boxsat", "--set", "environment.photographs=nowhere"], "nowhere"),
        (["render", "boxsat", "--set", "environment.earth.day_map=no.jpg"], "no.jpg"),
        (["render", "boxsat", "--device", "abacus"], "optix"),
        (["inspect", "nowhere"], "nowhere is not a dataset"),
        (["train", "frames", "--minutes", "0"], "--minutes"),
        (["evaluate", "photos", "--run", "nowhere"], "nowhere is not a run"),
    ],
)
def test_cli_names_invalid_option(run_cli_expecting_error, tmp_path, arguments, expected):
    assert expected in run_cli_expecting_error(*arguments, "-o", tmp_path / "out.yaml")


def test_render_rejects_directory_with_other_files(run_cli_expecting_error, tmp_path):
    (tmp_path / "thesis.tex").write_text("years of work")
    assert "holds other files" in run_cli_expecting_error("render", "boxsat", "-o", tmp_path)
    assert [path.name for path in tmp_path.iterdir()] == ["thesis.tex"]


def test_train_help_lists_registered_methods(run_cli):
    status, stdout, _ = run_cli("train", "--help")
    assert status == 0 and ", ".join(METHOD_PACKAGES) in " ".join(stdout.split())


@pytest.mark.slow
def test_cli_import_loads_no_heavy_library():
    libraries = {"numpy", "pydantic", "torch", "bpy"}
    code = f"import sys, earthshine.cli; print({libraries} & sys.modules.keys())"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"


def test_public_names_resolve():
    assert [getattr(earthshine, name).__name__ for name in earthshine.__all__] == earthshine.__all__

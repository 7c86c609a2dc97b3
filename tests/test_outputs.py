"""Every command replaces only what it wrote, has one writer, and cleans up."""

import json
import shutil
import signal
import tempfile
from contextlib import chdir
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import trimesh
from helpers import FAST_TRAIN_ARGUMENTS, make_translation_pose, sample_random_pose
from output_helpers import (
    STORED,
    cache_estimates,
    cache_figures,
    export_stored_run,
    list_temporary_paths,
    read_tree,
    write_test_images,
)

import earthshine
from earthshine import Estimate, Pose, Status, cli
from earthshine.common.outputs import claim_directory, claim_files, get_side_path, lock_output
from earthshine.dataset_tools import convert
from earthshine.dataset_tools.labels import to_pose_columns
from earthshine.imaging.image_io import read_image, write_image
from earthshine.inference.pipeline import InferencePipeline
from earthshine.inference.prediction_writers import (
    ESTIMATE_COLUMNS,
    format_rows,
    to_estimate_columns,
)

pytestmark = pytest.mark.slow

# Each reads below ../in and writes below its working directory.
FILE_COMMANDS = {
    "init": "../in/box.stl --units m --symmetry none -o out/box.yaml",
    "triangulate": "../in/marks.csv --poses ../in/views.csv --camera ../in/images/camera.json"
    " -o out/points.csv --target out/hull.yaml",
    "inspect": "../in/whole -o out/sheet.png",
    "predict": "../in/onnx ../in/images -o out/poses.csv --overlays out/overlays",
    "track": "../in/onnx ../in/images --dt 1 -o out/poses.csv",
    "evaluate": "../in/capped --predictions ../in/predictions.csv -o out",
    "convert": "../in/capped out --to yolo --upscale",
}
DIRECTORY_COMMANDS = {
    "render": "boxsat -n 1 -o out",
    "train": f"../in/capped --steps 1 {' '.join(FAST_TRAIN_ARGUMENTS)} -o out",
    "export": "../in/run -o out",
    "convert": FILE_COMMANDS["convert"],
}
STUDY = "{target: boxsat, variants: {plain: }, testsets: [{seed: 1}]}"


def write_keypoint_annotations(directory, camera):
    rng = np.random.default_rng(0)
    points = rng.uniform(-0.5, 0.5, (6, 3))
    poses = {f"{index}.png": sample_random_pose(rng, 5) for index in range(3)}
    marks = [
        {"image": name, "keypoint": index, "u": u, "v": v}
        for name, pose in poses.items()
        for index, (u, v) in enumerate(camera.project(pose.apply(points)))
    ]
    pd.DataFrame(marks).to_csv(directory / "marks.csv", index=False)
    views = [{"image": name} | to_pose_columns(pose) for name, pose in poses.items()]
    pd.DataFrame(views).to_csv(directory / "views.csv", index=False)


@pytest.fixture(scope="module")
def inputs(tmp_path_factory):
    directory = shutil.copytree(STORED, tmp_path_factory.mktemp("outputs") / "in")
    write_test_images(directory / "images", 2)
    write_keypoint_annotations(directory, earthshine.load_camera(directory / "images/camera.json"))
    trimesh.creation.box((1, 2, 3)).export(directory / "box.stl")
    (directory / "study.yaml").write_text(STUDY)
    shutil.copytree(export_stored_run(tmp_path_factory), directory / "onnx")
    with cache_estimates(), cache_figures(), pytest.MonkeyPatch.context() as patch:
        patch.setattr(convert, "get_available_cpu_count", lambda: 1)
        options = {"out": directory / "predictions.csv", "dt": 1, "overlay": False}
        earthshine.track(directory / "onnx", directory / "capped", **options)
        yield directory


@pytest.fixture
def workspace(inputs):
    """An empty working directory beside `in`."""
    directory = Path(tempfile.mkdtemp(dir=inputs.parent))
    with chdir(directory):
        yield directory


@pytest.fixture(scope="module", params=FILE_COMMANDS)
def finished_command(request, inputs):
    """A command's arguments, and a working directory in which it has succeeded."""
    arguments = [request.param, *FILE_COMMANDS[request.param].split()]
    directory, input_files = inputs.parent / request.param, read_tree(inputs)
    directory.mkdir()
    with chdir(directory):
        cli.app(arguments, standalone_mode=False)
    assert read_tree(inputs) == input_files  # so inputs may be read-only
    return arguments, directory


@pytest.fixture
def arguments(finished_command, workspace):
    """A command's arguments, with a copy of its output in the working directory."""
    shutil.copytree(finished_command[1] / "out", workspace / "out")
    return finished_command[0]


def list_visible_files():
    files = sorted(path for path in Path("out").rglob("[!.]*") if path.is_file())
    assert files
    return files


def delete_ownership_records():
    for path in list(Path("out").rglob(".*.earthshine")):
        path.unlink()


def test_command_replaces_own_output_and_removes_stale_temporary_files(
    run_cli, arguments, workspace
):
    names = read_tree(workspace).keys()
    assert list_temporary_paths(workspace) == []
    for record in list(workspace.rglob(".*.earthshine")):
        Path(f"{record}.lock").touch()
        Path(f"{record}.tmp").mkdir()
        Path(f"{record}.tmp/partial").write_text("left by a killed process")
    assert run_cli(*arguments)[0] == 0
    assert read_tree(workspace).keys() == names


def test_command_refuses_each_edited_output_file(run_cli_expecting_error, arguments, workspace):
    for path in list_visible_files():
        content = path.read_bytes()
        path.write_bytes(content + b"# edited\n")
        before = read_tree(workspace)
        assert path.name in run_cli_expecting_error(*arguments)
        assert read_tree(workspace) == before
        path.write_bytes(content)


def test_command_refuses_user_file_at_each_output_path(
    run_cli_expecting_error, arguments, workspace
):
    for path in list_visible_files():
        shutil.rmtree("out")
        path.parent.mkdir(parents=True)
        path.write_text("the user's own\n")
        before = read_tree(workspace)
        assert "out" in run_cli_expecting_error(*arguments)
        assert read_tree(workspace) == before


def test_command_loses_no_output_that_has_no_record(run_cli, arguments):
    """Earlier versions kept no records. A refusal is right where the form proves too little."""
    delete_ownership_records()
    contents = {path.read_bytes() for path in list_visible_files()}
    assert run_cli(*arguments)[0] == (2 if arguments[0] in ("triangulate", "inspect") else 0)
    assert contents <= {path.read_bytes() for path in list_visible_files()}


def test_command_refuses_second_writer_of_file(run_cli_expecting_error, arguments):
    *_, record = sorted(Path("out").glob(".*.earthshine"))
    with lock_output(record, Path(f"{record}.lock")):
        assert "being written by another process" in run_cli_expecting_error(*arguments)


@pytest.mark.parametrize("name", DIRECTORY_COMMANDS)
def test_command_refuses_second_writer_of_directory(run_cli_expecting_error, workspace, name):
    with claim_directory(Path("out"), "marker"):
        assert "another process" in run_cli_expecting_error(name, *DIRECTORY_COMMANDS[name].split())
    assert read_tree(workspace) == {}


@pytest.mark.parametrize("name", DIRECTORY_COMMANDS)
def test_command_refuses_directory_of_other_files(run_cli_expecting_error, workspace, name):
    Path("out").mkdir()
    Path("out/thesis.tex").write_text("years of work")
    assert "holds other files" in run_cli_expecting_error(name, *DIRECTORY_COMMANDS[name].split())
    assert read_tree(workspace).keys() == {"out", "out/thesis.tex"}


def test_enrol_refuses_second_writer(run_cli_expecting_error, workspace, dataset):
    record_file = shutil.copytree("../in/run", workspace / "run") / "run.json"
    record = json.loads(record_file.read_text())
    record_file.write_text(json.dumps(record | {"networks": {"descriptor": {}}}))
    with claim_directory(Path("out"), "run.json"):
        assert "another process" in run_cli_expecting_error(
            "enrol", "run", dataset.folder, "-o", "out"
        )


def test_study_refuses_second_writer(run_cli_expecting_error, workspace):
    with claim_files("study", [Path("out/report.html")]):
        assert "another process" in run_cli_expecting_error(
            "study", "../in/study.yaml", "-o", "out"
        )


def test_demo_refuses_second_writer(run_cli_expecting_error, workspace):
    with lock_output(Path("out"), get_side_path(Path("out/demo"), ".lock")):
        assert "another process" in run_cli_expecting_error("demo", "-o", "out")


def test_evaluate_keeps_labels_named_like_its_output(run_cli_expecting_error, workspace):
    labels = shutil.copytree("../in/images", workspace / "set") / "frames.csv"
    labels.write_text("image,qw,qx,qy,qz,x,y,z\n0.png,1,0,0,0,0,0,2\n1.png,1,0,0,0,0,0,2\n")
    before = read_tree(workspace)
    assert "labels" in run_cli_expecting_error(
        "evaluate", "set", "--run", "../in/onnx", "-o", "set"
    )
    assert read_tree(workspace) == before


@pytest.mark.parametrize(
    ("form", "content"),
    [
        ("speed", "0.png,1,0,0,0,0,0,5.5\n"),
        ("table", "0.png,1,0,0,0,0,0,5.5\n"),
        ("table", "scene_id,im_id,obj_id,score,R,t,time\n"),
        ("table", f"image,time_s,target,{','.join(ESTIMATE_COLUMNS)}\n0.png,,a,,,,1,0,0,0,0,0,2\n"),
    ],
)
def test_predict_keeps_user_table_that_resembles_its_own(
    run_cli_expecting_error, workspace, form, content
):
    Path("truth.csv").write_text(content)
    arguments = "../in/onnx", "../in/images", "--format", form, "-o", "truth.csv"
    assert "truth.csv exists" in run_cli_expecting_error("predict", *arguments)
    assert read_tree(workspace) == {"truth.csv": content.encode()}


def test_predict_uses_bop_instance_count(inputs, tmp_path, monkeypatch):
    def predict_instances(pipeline, queries):
        (query,) = queries
        positions = ([index, 0, 9] for index in range(query.instance_count))
        return [[Estimate(Status.ACCEPTED, "", make_translation_pose(xyz)) for xyz in positions]]

    monkeypatch.setattr(InferencePipeline, "predict", predict_instances)
    scene = tmp_path / "test/000002"
    for name in ("000003.png", "000004.png"):
        write_image(scene / "rgb" / name, read_image(inputs / "images/0.png"))
    camera = {"cam_K": [130, 0, 47, 0, 128, 36, 0, 0, 1]}
    (scene / "scene_camera.json").write_text(json.dumps({3: camera, 4: camera}))
    listed = [
        {"scene_id": 2, "im_id": image_id, "obj_id": 1, "inst_count": count}
        for image_id, count in ((3, 3), (4, 1))
    ]
    (tmp_path / "test_targets_bop19.json").write_text(json.dumps(listed))
    earthshine.predict(inputs / "onnx", scene.parent, out=tmp_path / "bop.csv", form="bop")
    assert pd.read_csv(tmp_path / "bop.csv")["im_id"].tolist() == [3, 3, 3, 4]


@pytest.mark.parametrize("covariance", [None, np.full((6, 6), np.nan)])
def test_table_has_empty_cells_for_absent_covariance(covariance):
    estimate = Estimate(Status.UNCALIBRATED, "", Pose(np.eye(3), np.ones(3)), covariance)
    line = format_rows(ESTIMATE_COLUMNS, [to_estimate_columns(estimate)])
    assert line.endswith("," * 21 + "\n") and "nan" not in line


def test_python_api_installs_no_signal_handler(inputs, tmp_path, monkeypatch):
    with monkeypatch.context() as patch:  # pytest's own timeout sets a handler after the test
        patch.setattr(signal, "signal", lambda *_: pytest.fail("a handler was installed"))
        assert earthshine.predict(inputs / "onnx", inputs / "images", out=tmp_path / "poses.csv")

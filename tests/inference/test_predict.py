"""`predict` and `export`, with a run that is fitted to one view."""

import csv
import json
import pickle
import shutil
import subprocess
import sys

import cv2
import numpy as np
import pandas as pd
import pytest
from helpers import CAMERAS, FAST_TRAIN_ARGUMENTS, FAST_TRAIN_OVERRIDES, KNOWN_POSE

import earthshine
from earthshine import Predictor
from earthshine.dataset_tools.labels import parse_row_pose
from earthshine.geometry.pose_errors import compute_pose_error
from earthshine.imaging.image_io import read_image, write_image

CAMERA = CAMERAS["plain"]
EXISTING_ROW = "a.png,1,0,0,0,0,0,5.5\n"


def compute_angle_deg(first_pose, second_pose):
    return np.degrees(compute_pose_error(first_pose, second_pose, earthshine.Symmetry()).rotation)


@pytest.fixture(scope="module")
def image(single_pose_dataset):
    return earthshine.finish(single_pose_dataset, 0, scale=1).image


@pytest.fixture(scope="module")
def export_directory(run, tmp_path_factory):
    return earthshine.export(run, out=tmp_path_factory.mktemp("onnx"))


@pytest.fixture
def image_directory(tmp_path):
    (tmp_path / "camera.json").write_text(CAMERA.model_dump_json())
    (tmp_path / "images").mkdir()
    return tmp_path / "images"


def test_moved_run_estimates_pose_with_another_camera(run, image, tmp_path):
    camera = CAMERAS["distorted"].scale_resolution(0.8)
    pixels = np.indices((camera.height, camera.width))[::-1].transpose(1, 2, 0)
    source_pixels = CAMERA.project(camera.unproject_pixels(pixels)).astype(np.float32)
    warped_image = cv2.remap(
        image, source_pixels, None, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REFLECT
    )
    predictor = Predictor.load(shutil.copytree(run, tmp_path / "moved"))
    for estimate in (predictor.estimate(image, CAMERA), predictor.estimate(warped_image, camera)):
        error = compute_pose_error(estimate.body_to_camera, KNOWN_POSE, predictor.target.symmetry)
        assert np.degrees(error.rotation) < 5 and error.position < 0.05
        assert (np.linalg.eigvalsh(estimate.covariance) > 0).all()


def test_predict_gives_same_pose_for_each_image_encoding(export_directory, image, image_directory):
    gray = cv2.cvtColor(image, cv2.COLOR_RGB2GRAY)
    encodings = {
        "plain.png": gray,
        "deep.TIF": gray * np.uint16(257),
        "12bit.png": 16 * gray.astype(np.uint16),
    }
    encodings |= {"rgb.bmp": np.dstack([gray] * 3), "sub/rgba.png": np.dstack([gray] * 3 + [~gray])}
    (image_directory / "sub").mkdir()
    for name, pixels in (encodings | {"Été 1.JPG": gray}).items():
        (image_directory / name).write_bytes(cv2.imencode(name[-4:], pixels)[1].tobytes())
    jpeg = np.frombuffer((image_directory / "Été 1.JPG").read_bytes(), np.uint8)
    cv2.imwrite(str(image_directory / "decoded.png"), cv2.imdecode(jpeg, cv2.IMREAD_GRAYSCALE))
    earthshine.predict(export_directory, image_directory, out=image_directory / "poses.csv")
    rows = pd.read_csv(image_directory / "poses.csv", index_col="image").to_dict("index")
    expected_pose = parse_row_pose(rows["plain.png"])
    assert (
        max(compute_angle_deg(parse_row_pose(rows[name]), expected_pose) for name in encodings)
        < 0.02
    )
    assert (
        compute_angle_deg(parse_row_pose(rows["Été 1.JPG"]), parse_row_pose(rows["decoded.png"]))
        < 0.02
    )


def test_predict_reports_unreadable_images_and_continues(
    run_cli, export_directory, image, image_directory
):
    (image_directory / "a.png").write_text("no image")
    write_image(image_directory / "b.png", image[:100])
    write_image(image_directory / "=1+1.png", image)
    write_image(image_directory / "z.png", np.zeros_like(image))
    table_path = image_directory.parent / "poses.csv"
    for _ in range(2):  # the second call has the overlays among its inputs
        status, stdout, stderr = run_cli(
            "predict",
            export_directory,
            image_directory,
            "-o",
            table_path,
            "--overlays",
            image_directory,
        )
    table = pd.read_csv(table_path, index_col="image")
    assert status == 0 and "2 unreadable" in stdout and "a.png: it cannot be decoded" in stderr
    assert list(table.index) == ["'=1+1.png", "a.png", "b.png", "z.png"]
    assert "is 640x100 but the camera is 640x480" in table["reason"]["b.png"]
    assert table["status"]["z.png"] != "accepted"
    assert compute_angle_deg(parse_row_pose(table.iloc[0]), KNOWN_POSE) < 5
    assert table.iloc[0].filter(like="cov_").notna().sum() == 21
    assert read_image(image_directory / "=1+1.png.overlay.jpg").shape == (384, 512 + 384, 3)
    assert np.array_equal(read_image(image_directory / "=1+1.png"), image)


def test_predict_writes_row_for_each_video_frame(export_directory, image, image_directory):
    video = cv2.VideoWriter(
        str(image_directory / "a.avi"), cv2.VideoWriter_fourcc(*"MJPG"), 4, (640, 480)
    )
    for _ in range(3):
        video.write(image[..., ::-1])
    video.release()
    (image_directory / "b.mp4").write_text("no video")
    earthshine.predict(
        export_directory,
        image_directory / "a.avi",
        image_directory / "b.mp4",
        out=image_directory / "poses.csv",
    )
    table = pd.read_csv(image_directory / "poses.csv")
    assert table["image"].tolist() == ["a.avi#000000", "a.avi#000001", "a.avi#000002", "b.mp4"]
    assert table["time_s"][:3].tolist() == [0, 0.25, 0.5] and table["status"][3] == "unreadable"
    assert compute_angle_deg(parse_row_pose(table.iloc[2]), KNOWN_POSE) < 5


def test_predict_distinguishes_equal_names_and_confines_overlays(
    export_directory, image, image_directory
):
    for name in ("a/1.png", "b/1.png"):
        write_image(image_directory / name, image)
    inputs = [image_directory / "a", image_directory / "a/../b"]
    overlays = image_directory.parent / "overlays"
    earthshine.predict(
        export_directory, *inputs, out=image_directory / "p.csv", camera=CAMERA, overlays=overlays
    )
    assert pd.read_csv(image_directory / "p.csv")["image"].nunique() == 2
    assert len(list(overlays.rglob("*.jpg"))) == 2


def test_predict_writes_speed_and_bop_submissions(export_directory, image, tmp_path):
    scene = tmp_path / "test/000002"
    for name in ("rgb/000003.png", "depth/000003.png"):
        write_image(scene / name, image)
    (scene / "rgb/000004.png").write_text("no image")
    cameras = {number: {"cam_K": CAMERA.matrix.ravel().tolist()} for number in (3, 4)}
    (scene / "scene_camera.json").write_text(json.dumps(cameras))
    for form in ("speed", "bop"):
        earthshine.predict(export_directory, scene.parent, out=tmp_path / f"{form}.csv", form=form)
    estimated_row, missing_row = csv.reader((tmp_path / "speed.csv").read_text().splitlines())
    assert estimated_row[0] == "000003.png" and missing_row == ["000004.png", "1", *"000000"]
    pose = earthshine.Pose.from_quaternion(
        np.array(estimated_row[1:5], float), np.array(estimated_row[5:], float)
    )
    assert compute_angle_deg(pose, KNOWN_POSE) < 5
    header, row = csv.reader((tmp_path / "bop.csv").read_text().splitlines())
    assert ",".join(header) == "scene_id,im_id,obj_id,score,R,t,time" and row[:3] == ["2", "3", "1"]
    assert np.array(row[4].split(), float) == pytest.approx(pose.rotation.ravel())
    assert np.array(row[5].split(), float) == pytest.approx(1000 * pose.translation)


@pytest.mark.parametrize(
    ("options", "expected_text"),
    [
        (["nowhere.png"], "nowhere.png: no such file"),
        (["--format", "xml"], "table, speed, bop"),
        (["--format", "bop"], "000002/rgb/000003.png"),
        (["--instances", 0], "--instances"),
    ],
)
def test_predict_keeps_existing_table_on_invalid_options(
    run_cli_expecting_error, export_directory, image, image_directory, options, expected_text
):
    write_image(image_directory / "a.png", image)
    (image_directory / "poses.csv").write_text(EXISTING_ROW)
    assert expected_text in run_cli_expecting_error(
        "predict", export_directory, image_directory, "-o", image_directory / "poses.csv", *options
    )
    assert (image_directory / "poses.csv").read_text() == EXISTING_ROW


def test_predict_refuses_to_overwrite_labels(
    run_cli_expecting_error, export_directory, image, image_directory
):
    write_image(image_directory / "a.png", image)
    (image_directory / "poses.csv").write_text(f"image,qw,qx,qy,qz,x,y,z\n{EXISTING_ROW}")
    assert "not a recorded output" in run_cli_expecting_error(
        "predict", export_directory, image_directory, "-o", image_directory / "poses.csv"
    )


def test_export_matches_torch_pose_without_slow_imports(
    run, export_directory, image, image_directory
):
    write_image(image_directory / "a.png", image)
    slow_modules = {"torch", "trimesh", "pandas", "scipy.spatial", "scipy.special"}
    code = (
        "from earthshine.cli import *; app(standalone_mode=False); "
        f"sys.exit(' '.join({slow_modules} & set(sys.modules)) or 0)"
    )
    arguments = [
        "predict",
        export_directory,
        image_directory,
        "-o",
        image_directory / "poses.csv",
        "--overlays",
        image_directory,
    ]
    subprocess.run([sys.executable, "-c", code, *arguments], check=True)
    row = pd.read_csv(image_directory / "poses.csv").iloc[0]
    torch_estimate = Predictor.load(run).estimate(image, CAMERA)
    assert compute_angle_deg(parse_row_pose(row), torch_estimate.body_to_camera) < 0.05
    assert parse_row_pose(row).translation == pytest.approx(
        torch_estimate.body_to_camera.translation, abs=1e-3
    )
    assert row["status"] == torch_estimate.status


def test_export_cannot_replace_run_or_initialize_training(
    run_cli_expecting_error, run, export_directory, dataset, tmp_path
):
    assert "engine = torch, not onnx" in run_cli_expecting_error("export", run, "-o", run)
    assert "ONNX export" in run_cli_expecting_error(
        "train", dataset.folder, "--from", export_directory, "-o", tmp_path
    )


class PicklePayload:
    """Creates the file `path` when it is unpickled."""

    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return open, (str(self.path), "w")


@pytest.mark.parametrize(
    "name", ["heatmap.safetensors", "targets/0.npz", "targets/0.yaml", "calibration.json"]
)
def test_loading_run_executes_no_stored_code(run, tmp_path, name):
    copied_run = shutil.copytree(run, tmp_path / "run")
    marker_path = tmp_path / "marker"
    yaml_payload = f"!!python/object/apply:builtins.open [{marker_path}, w]".encode()
    (copied_run / name).write_bytes(
        yaml_payload if name[-4:] in ("yaml", "json") else pickle.dumps(PicklePayload(marker_path))
    )
    with pytest.raises(earthshine.UserError, match=name):
        Predictor.load(copied_run)
    assert not marker_path.exists()


def test_resuming_from_checkpoint_executes_no_stored_code(
    run_cli_expecting_error, dataset, tmp_path
):
    run_directory = tmp_path / "run"
    marker_path = tmp_path / "marker"
    arguments = ["train", dataset.folder, "-o", run_directory, "--steps", 2, *FAST_TRAIN_ARGUMENTS]
    earthshine.train(
        dataset, out=run_directory, steps=2, models=["heatmap"], overrides=FAST_TRAIN_OVERRIDES
    )
    for name in ("calibration.json", "heatmap.safetensors"):
        (run_directory / name).unlink()
    (run_directory / "heatmap.ckpt").write_bytes(
        pickle.dumps(PicklePayload(marker_path), protocol=2)
    )
    assert (
        "undamaged checkpoint" in run_cli_expecting_error(*arguments) and not marker_path.exists()
    )

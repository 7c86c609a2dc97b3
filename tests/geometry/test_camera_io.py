"""Each key of a calibration file is used, is known to be harmless, or is named in a message."""

import json

import cv2
import numpy as np
import pytest
import yaml

from earthshine import Camera, UserError, load_camera

SIZE = {"width": 1024, "height": 768}
PINHOLE = SIZE | {"fx": 700, "fy": 710, "cx": 500.5, "cy": 390}
MATRIX = [700, 0, 500.5, 0, 710, 390, 0, 0, 1]
COEFFICIENTS = [-0.2, 0.05, 0.001, -0.002, 0.01]
FISHEYE_COEFFICIENTS = [0.02, -0.04, 0.03, -0.008]
CAMERA = Camera(**PINHOLE, distortion=COEFFICIENTS)
KALIBR = {
    "camera_model": "pinhole",
    "intrinsics": [700, 710, 500.5, 390],
    "distortion_model": "radtan",
    "distortion_coeffs": COEFFICIENTS[:4],
    "resolution": [1024, 768],
    "rostopic": "/cam0/image_raw",
    "cam_overlaps": [1],
    "T_cam_imu": np.eye(4).tolist(),
    "timeshift_cam_imu": 0.004,
}
CAMERA_INFO = SIZE | {
    "header": {"stamp": {"sec": 17, "nanosec": 5}, "frame_id": "optical"},
    "distortion_model": "plumb_bob",
    "d": COEFFICIENTS,
    "k": MATRIX,
    "r": np.eye(3).ravel().tolist(),
    "p": [650, 0, 505, 0, 0, 660, 391, 0, 0, 0, 1, 0],
    "binning_x": 0,
    "binning_y": 1,
    "roi": {"x_offset": 0, "y_offset": 0, "height": 0, "width": 0, "do_rectify": False},
}


@pytest.fixture
def load_content(tmp_path):
    """Loads a mapping as JSON, or text as a file with that suffix."""

    def load(content, suffix=".json"):
        path = tmp_path / f"camera{suffix}"
        path.write_text(content if isinstance(content, str) else json.dumps(content))
        return load_camera(path)

    return load


@pytest.mark.parametrize(
    "content",
    [
        PINHOLE | {"model": "distortion.brown_conrady", "coeffs": COEFFICIENTS},
        SIZE | {"fx": 700, "fy": 710, "ppx": 500.5, "ppy": 390, "coeffs": COEFFICIENTS},
        PINHOLE | {"distortion_model": "radtan", "D": [COEFFICIENTS]},
        PINHOLE | {"kc": COEFFICIENTS, "alpha_c": 0, "fisheye": False},
        PINHOLE | {"K": MATRIX, "dist": COEFFICIENTS + [0] * 9, "k1": -0.2, "skew": 0},
        PINHOLE | {"distortion": COEFFICIENTS, "serial_number": 41, "rms": 0.2, "board_width": 9},
        PINHOLE | {"D": COEFFICIENTS, "focal_length": 4.2, "hfov": 72, "bit_depth": 12},
        {"image_size": [1024, 768], "mtx": MATRIX, "dist": list(map(str, COEFFICIENTS))},
        {f"Camera.{key}": value for key, value in PINHOLE.items()} | {"D": COEFFICIENTS},
        {
            "intrinsics": PINHOLE,
            "distortion": dict(zip(["k1", "k2", "p1", "p2", "k3"], COEFFICIENTS, strict=True)),
        },
    ],
)
def test_load_camera_reads_layout_without_warning(load_content, caplog, content):
    camera = load_content(content)
    assert camera.to_pinhole() == CAMERA.to_pinhole() and camera.distortion[:5] == CAMERA.distortion
    assert not any(camera.distortion[5:]) and not caplog.text


@pytest.mark.parametrize("suffix", [".xml", ".yaml", ".json"])
@pytest.mark.parametrize("shape", [(5,), (5, 1)])
def test_load_camera_reads_opencv_file_storage(tmp_path, caplog, suffix, shape):
    path = tmp_path / f"camera{suffix}"
    storage = cv2.FileStorage(str(path), cv2.FILE_STORAGE_WRITE)
    entries = {"calibration_time": "Mon 4 May", "image_width": 1024, "image_height": 768}
    entries |= {"nr_of_frames": 25, "square_size": 0.03, "flags": 14, "fisheye_model": 0}
    entries |= {"camera_matrix": CAMERA.matrix, "avg_reprojection_error": 0.3}
    entries |= {"distortion_coefficients": np.reshape(COEFFICIENTS, shape)}
    entries |= {"extrinsic_parameters": np.ones((2, 6)), "image_points": np.ones((2, 4, 2))}
    for key, value in entries.items():
        storage.write(key, value)
    storage.release()
    assert load_camera(path) == CAMERA and not caplog.text


@pytest.mark.parametrize("message_count", [1, 3])
def test_load_camera_reads_ros_topic_echo(load_content, caplog, message_count):
    text = (yaml.safe_dump(CAMERA_INFO) + "---\n") * message_count
    assert load_content(text, ".yaml") == CAMERA and not caplog.text


def test_load_camera_reads_kalibr_camchain(load_content, caplog):
    camera = load_content(yaml.safe_dump({"cam0": KALIBR}), ".yaml")
    assert camera == Camera(**PINHOLE, distortion=COEFFICIENTS[:4]) and not caplog.text


def test_load_camera_reads_zero_padded_integer_as_decimal(load_content):
    text = "{width: 01024, height: 0770, fx: 700, fy: 7e2, cx: 0500, cy: 390}"
    assert load_content(text, ".yaml") == Camera(**PINHOLE | {"height": 770, "fy": 700, "cx": 500})


@pytest.mark.parametrize(
    ("entries", "named"),
    [
        ({"model": "KannalaBrandt8"}, "KannalaBrandt8"),
        ({"camera_model": "OPENCV_FISHEYE"}, "OPENCV_FISHEYE"),
        ({"model_name": "FISHEYE624"}, "FISHEYE624"),
        ({"Camera.type": "KannalaBrandt8"}, "Camera.type"),
        ({"camera_model": "pinhole", "distortion_model": "equidistant"}, "equidistant"),
        ({"camera_model": "omni", "distortion_model": "radtan"}, "omni"),
        ({"model_type": "MEI"}, "MEI"),
        ({"model": {"name": "eucm"}}, "model.name = eucm"),
        ({"model": "ds"}, "model = ds"),
        ({"projection": "equirectangular"}, "equirectangular"),
        ({"lens": "Fish-eye"}, "lens"),
        ({"fisheye": True}, "fisheye = True"),
        ({"isFisheye": "yes"}, "isFisheye"),
        ({"fisheye_model": 1}, "fisheye_model"),
        ({"k1": 0.02, "k2": -0.04, "k3": 0.03, "k4": -0.008}, "k4"),
        ({"D": FISHEYE_COEFFICIENTS}, "four coefficients"),
        ({"D": [0.02, 0, 0, 0], "comment": "from cv2.fisheye.calibrate"}, "its text"),
    ],
)
def test_load_camera_rejects_non_pinhole_model(load_content, entries, named):
    with pytest.raises(UserError, match="fisheye") as error:
        load_content(PINHOLE | entries)
    assert named in str(error.value)


def test_load_camera_trusts_declared_model(load_content):
    content = PINHOLE | {"D": FISHEYE_COEFFICIENTS, "distortion_model": "plumb_bob"}
    assert load_content(content).distortion == tuple(FISHEYE_COEFFICIENTS)
    realsense = PINHOLE | {"model": "distortion.inverse_brown_conrady", "coeffs": [0] * 5}
    assert load_content(realsense) == CAMERA.to_pinhole()


@pytest.mark.parametrize(
    ("content", "named"),
    [
        (PINHOLE | {"skew": 2, "s1": 0.02}, "skew = 2.*s1 = 0.02"),
        (PINHOLE | {"radial": [-0.2, 0.05]}, "radial"),
        (PINHOLE | {"fov": 190}, "fov = 190"),
        (PINHOLE | {"radial": "[-0.2, 0.05]"}, "radial"),
        (PINHOLE | {"xi": 0.9}, "xi"),
        (PINHOLE | {"lens": {"warp": ["1e-3"]}}, "lens.warp"),
        (PINHOLE | {"mirrored": True}, "mirrored"),
        (PINHOLE | {"D": [0.1] * 12}, "thin-prism"),
        (PINHOLE | {"model": "inverse_brown_conrady", "coeffs": COEFFICIENTS}, "inverse_brown"),
        (PINHOLE | {"distortion_model": "none", "k1": 0.1}, "zero coefficients"),
        (PINHOLE | {"D": COEFFICIENTS, "k1": 0.3}, "k1 is -0.2 in D but 0.3 in k1"),
        (PINHOLE | {"K": MATRIX, "fx": 350}, "fx is 700 in K but 350 in fx"),
        (PINHOLE | {"FX": 350}, "700 in fx but 350 in FX"),
        (SIZE | {"K": [700, 3, 500, 0, 710, 390, 0, 0, 1]}, "skew 3"),
        (CAMERA_INFO | {"binning_x": 2}, "binning_x"),
        (CAMERA_INFO | {"roi": {"x_offset": 64}}, "roi.x_offset"),
        (CAMERA_INFO | {"roi": {"width": 512}}, "roi.width"),
        ({"cam0": KALIBR, "cam1": KALIBR | {"intrinsics": [690, 690, 512, 384]}}, "cam1"),
        (SIZE | {"f": 700}, r"lacks fx, fy, cx, cy \(unknown keys: f\)"),
        (json.dumps(PINHOLE)[:-1] + ', "fx": 350}', "the key 'fx' occurs 2 times"),
        (PINHOLE | {"fx": 0.012, "fy": 0.012}, "fx = 0.012 .* in pixels"),
        (PINHOLE | {"fx": 25, "fy": 25}, "fx = 25 .* in pixels"),
        (SIZE | {"fx": 0.7, "fy": 0.9, "cx": 0.5, "cy": 0.5}, "normalized"),
        (PINHOLE | {"cx": 0.49, "cy": 0.51}, "principal point"),
    ],
)
def test_load_camera_rejects_unusable_key_by_name(load_content, content, named):
    with pytest.raises(UserError, match=named):
        load_content(content)


@pytest.mark.parametrize(
    "text",
    [
        "{width: 1024, height: 768, fx: 700,5, fy: 710, cx: 500, cy: 390}",
        yaml.safe_dump(PINHOLE | {"fx": "700,5"}),
        yaml.safe_dump(PINHOLE) + "distortion: [-0,2, 0,5, 0, 0, 0,1]",
    ],
)
def test_load_camera_rejects_decimal_comma(load_content, text):
    with pytest.raises(UserError, match="decimal point"):
        load_content(text, ".yaml")


def test_load_camera_rejects_metric_focal_length_of_instance():
    with pytest.raises(UserError, match="fx = 0.012"):
        load_camera(Camera(**PINHOLE | {"fx": 0.012}))


def test_load_camera_warns_of_unknown_keys_without_effect(load_content, caplog):
    assert load_content(PINHOLE | {"operator": "Ada", "model": "IMX477"}) == CAMERA.to_pinhole()
    assert "not used: operator, model" in caplog.text


def test_load_camera_warns_of_principal_point_outside_image(load_content, caplog):
    assert load_content(PINHOLE | {"cx": 2000}).cx == 2000 and "outside" in caplog.text


def test_load_camera_reads_published_files_without_warning(public_data, caplog):
    widths = {load_camera(path).width for path in public_data.glob("*/camera.json")}
    assert widths >= {640, 1920} and not caplog.text

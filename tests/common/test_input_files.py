"""Camera, keypoint, pose and recipe files, in the dialects that common tools write."""

import json

import cv2
import numpy as np
import pytest
import scipy.io
import trimesh
import yaml
from helpers import CAMERAS

from earthshine import UserError, load_camera, load_target
from earthshine.dataset_tools.formats.pose_csv import read_poses
from earthshine.imaging.image_io import read_image, to_float_image
from earthshine.randomizers.recipe import load_recipe
from earthshine.targets.keypoint_selection import read_keypoints

CAMERA = CAMERAS["distorted"]
MATRIX, DISTORTION = CAMERA.matrix.tolist(), list(CAMERA.distortion)
ROS = {
    "image_width": 640,
    "image_height": 480,
    "camera_matrix": {"rows": 3, "cols": 3, "data": sum(MATRIX, [])},
    "distortion_model": "plumb_bob",
    "distortion_coefficients": {"rows": 1, "cols": 5, "data": DISTORTION},
}
SPEED = {
    "Nu": 640,
    "Nv": 480,
    "fx": 0.017,
    "fy": 0.017,
    "cameraMatrix": MATRIX,
    "distCoeffs": DISTORTION,
}


def write_file(directory, name, text, encoding="utf-8"):
    (directory / name).write_bytes(text.encode(encoding))
    return directory / name


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("speed.JSON", json.dumps(SPEED)),
        ("ros.yaml", yaml.safe_dump(ROS).replace("\n", "\r\n")),
        ("own.json", CAMERA.model_dump_json()),
    ],
)
def test_load_camera_reads_each_layout_and_encoding(tmp_path, name, text, encoding):
    assert load_camera(write_file(tmp_path, name, text, encoding)) == CAMERA


@pytest.mark.parametrize("name", ["camera.yml", "camera.json"])
def test_load_camera_reads_file_written_by_opencv(tmp_path, name):
    storage = cv2.FileStorage(str(tmp_path / name), cv2.FILE_STORAGE_WRITE)
    storage.write("image_width", 640)
    storage.write("image_height", 480)
    storage.write("camera_matrix", CAMERA.matrix)
    storage.write("distortion_coefficients", np.array([DISTORTION]))
    storage.release()
    assert load_camera(tmp_path / name) == CAMERA


def test_load_camera_reads_bop_layout(tmp_path):
    bop = {"cx": 319.5, "cy": 239.5, "depth_scale": 1, "fx": 800, "fy": 800}
    path = write_file(tmp_path, "camera.json", json.dumps(bop | {"height": 480, "width": 640}))
    assert load_camera(path) == CAMERAS["plain"]


@pytest.mark.parametrize(
    ("change", "expected_error"),
    [
        ({"distortion_model": "equidistant"}, "fisheye"),
        ({"image_width": 10**6}, "width"),
        ({"camera_matrix": CAMERA.matrix.T.tolist()}, "camera matrix"),
        ({"distortion_coefficients": [0.1]}, "4, 5 or 8"),
        ({"distortion_coefficients": None, "lens_distortion": DISTORTION}, "distortion"),
    ],
)
def test_load_camera_rejects_unsupported_calibration(tmp_path, change, expected_error):
    with pytest.raises(UserError, match=expected_error):
        load_camera(write_file(tmp_path, "camera.yaml", yaml.safe_dump(ROS | change)))


def test_load_camera_reads_named_distortion_coefficients(tmp_path):
    coefficients = dict(zip(["k1", "k2", "p1", "p2", "k3"], DISTORTION, strict=True))
    content = CAMERA.model_dump(exclude={"distortion"}) | coefficients
    assert load_camera(write_file(tmp_path, "camera.json", json.dumps(content))) == CAMERA


@pytest.mark.parametrize(
    "text",
    [
        "0.5,1,2\n-3,0.004,5\n",
        "0.5 1  2\n\n-3\t4e-3\t5",
        "\ufeffPoints, rev 2\r\n\r\nName;X (m);Y (m);Z (m)\r\ntip a;0,5;1;2\r\n;;;\r\n;-3;0,004;5",
        "# measured\nz,y,x\n2,1,0.5\n5,0.004,-3\n",
        "# x y z\n0.5,1,2\n\N{MINUS SIGN}3,0.004,5\n",
        'note,x,y,z\n"on two\nlines","0,5",1,2\n,-3,"0,004",5\n',
        ",x,y,z\n0,0.5,1,2\n1,-3,0.004,5\n",
    ],
)
def test_read_keypoints_reads_table_dialects(tmp_path, text):
    points = read_keypoints(write_file(tmp_path, "points.csv", text))
    assert points.tolist() == [[0.5, 1, 2], [-3, 0.004, 5]]


@pytest.mark.parametrize(
    ("text", "encoding", "expected_error"),
    [
        ("x,y,z\n0,5,1,2\n", "utf-8", "line 2 has more cells than the header"),
        ('x,y,z\n0.5,"1,200",2\n', "utf-8", "line 2 has 1,200"),
        ("x (mm),y (mm),z (mm)\n500,1,2\n", "utf-8", "line 1 has a header"),
        ("name;x;y;z\ntip;1;2;3\nTotal;1;2;3\n", "utf-8", "line 3 is a row of sums"),
        ("x,y,z\n1,n/a,3\n", "utf-8", "line 2 has 'n/a'"),
        ("x,y,z\n1,2,3\n", "utf-16", "not UTF-8"),
    ],
)
def test_read_keypoints_rejects_ambiguous_table(tmp_path, text, encoding, expected_error):
    with pytest.raises(UserError, match=expected_error):
        read_keypoints(write_file(tmp_path, "points.csv", text, encoding))


def test_load_recipe_accepts_bom_crlf_and_mixed_case(tmp_path):
    text = "Base: Nominal\r\n\r\nLOOK:\r\n  Read_Noise: 1e-3\r\n  gamma: {uniform: [4e-1, 1]}\r\n"
    clean = load_recipe("nominal", ["look={read_noise: 0.001, gamma: {uniform: [0.4, 1.0]}}"])
    assert load_recipe(write_file(tmp_path, "ma recette é.YAML", text, "utf-8-sig")) == clean


@pytest.mark.parametrize(
    ("text", "expected_error"),
    [
        ("look: {stars: off}\nsun: off\nlook: {gamma: 1}\n", "line 3 has the key 'look'"),
        ("sun:\n  soft: 0,5\n", "write 0,5 with a decimal point"),
    ],
)
def test_load_recipe_rejects_ambiguous_yaml(tmp_path, text, expected_error):
    with pytest.raises(UserError, match=expected_error):
        load_recipe(write_file(tmp_path, "recipe.yaml", text))


def test_load_target_accepts_bom_crlf_and_mixed_case(tmp_path):
    (directory := tmp_path / "mon modèle").mkdir()
    trimesh.creation.box().export(directory / "boîte 1.STL")
    text = "mesh: boîte 1.STL\nUnits: m\nName: 2024\nkeypoints:\n"
    text += "- [5e-1, 0, 0]\n\n- [0, .5, 0]\n- [0, 0, 0.5]\n- [-0.5, 0, 1e-3]\n"
    target = load_target(
        write_file(directory, "cible.yaml", text.replace("\n", "\r\n"), "utf-8-sig")
    )
    assert target.name == "2024" and len(target.mesh.faces) == 12
    assert target.keypoints.tolist() == [[0.5, 0, 0], [0, 0.5, 0], [0, 0, 0.5], [-0.5, 0, 0.001]]


def test_read_keypoints_transposes_matlab_columns(tmp_path):
    points = np.arange(15.0).reshape(5, 3)
    scipy.io.savemat(tmp_path / "points.mat", {"corners": points.T})
    assert np.array_equal(read_keypoints(tmp_path / "points.mat"), points)


@pytest.mark.parametrize(
    "text",
    [
        "qw,qx,qy,qz,x,y,z\n0,1,0,0,0.5,0,7\n1,0,0,0,0,0,3\n",
        "Approach\n\nX;Y;Z;QX;QY;QZ;QW\n0,5;0;7;1;0;0;0\n;;;;;;\n0;0;3;0;0;0;1\n",
    ],
)
def test_read_poses_keeps_row_order(tmp_path, text):
    first, second = read_poses(write_file(tmp_path, "poses.csv", text))
    assert np.allclose(first.matrix[:3], [[1, 0, 0, 0.5], [0, -1, 0, 0], [0, 0, -1, 7]])
    assert second.translation.tolist() == [0, 0, 3]


@pytest.mark.parametrize(
    ("text", "expected_error"),
    [
        ("1,0,0,0,0,0,3\n", "header"),
        ("q1,q2,q3,q4,x,y,z\n1,0,0,0,0,0,3\n", "in doubt"),
        ("qw,qx,qy,qz,x,y,z\n2,0,0,0,0,0,3\n", "line 2"),
    ],
)
def test_read_poses_rejects_ambiguous_table(tmp_path, text, expected_error):
    with pytest.raises(UserError, match=expected_error):
        read_poses(write_file(tmp_path, "poses.csv", text))


def test_to_float_image_is_equal_across_bit_depths_and_channels(tmp_path):
    gray = np.random.default_rng(0).integers(256, size=(6, 8), dtype=np.uint8)
    images = {
        "gray.png": gray,
        "deep.TIF": gray.astype(np.uint16) * 257,
        "rgba.png": np.dstack([gray, gray, gray, np.full_like(gray, 255)]),
    }
    for name, pixels in images.items():
        cv2.imwrite(str(tmp_path / name), pixels)
        assert np.allclose(
            to_float_image(read_image(tmp_path / name), 1)[..., 0], gray / 255, atol=1e-6
        )

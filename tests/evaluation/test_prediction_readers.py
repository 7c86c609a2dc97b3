"""Reading files of predictions, and the errors for invalid rows."""

import json

import numpy as np
import pytest
from helpers import CAMERAS

import earthshine
from earthshine.evaluation.ground_truth import load_ground_truths
from earthshine.evaluation.prediction_readers import read_predictions
from earthshine.imaging.image_io import write_image

HEADER = "image,qw,qx,qy,qz,x,y,z\n"
ROWS = "a.jpg,0.6,0.8,0,0,0.5,0,8\nb.jpg,1,0,0,0,0,0,9\n"
BOP_ROW = "2,3,1,0.9,1 0 0 0 1 0 0 0 1,0 0 8000,-1\n"


@pytest.fixture
def speed_directory(tmp_path):
    """A SPEED dataset with labels and no images."""
    pose = {"q_vbs2tango_true": [1, 0, 0, 0], "r_Vo2To_vbs_true": [0, 0, 9]}
    (tmp_path / "test.json").write_text(
        json.dumps([{"filename": f"{n}.jpg"} | pose for n in "abc"])
    )
    (tmp_path / "camera.json").write_text(CAMERAS["plain"].model_dump_json())
    return tmp_path


@pytest.fixture
def bop_directory(tmp_path):
    scene = tmp_path / "test/000002"
    write_image(scene / "rgb/000003.png", np.zeros((480, 640)))
    truth = {"obj_id": 1, "cam_R_m2c": np.eye(3).ravel().tolist(), "cam_t_m2c": [0, 0, 8000]}
    (scene / "scene_gt.json").write_text(json.dumps({3: [truth]}))
    camera = {"cam_K": CAMERAS["plain"].matrix.ravel().tolist()}
    (scene / "scene_camera.json").write_text(json.dumps({3: camera}))
    return tmp_path


def read_text_predictions(directory, text, target=None):
    (directory / "p.csv").write_bytes(text.encode())
    return read_predictions(
        directory / "p.csv",
        directory,
        load_ground_truths(directory, [target] if target else [], None),
    )[0]


@pytest.mark.parametrize(
    "text",
    [
        ROWS,
        ROWS + "c.jpg,1,0,0,0,0,0,0\n",
        HEADER + ROWS + "c.jpg,,,,,,,\n",
        HEADER + ROWS.replace("a.jpg", "images\\a.png"),
        "\ufeffRun 7, final\r\n\r\nZ (m);Y;X;QZ;QY;QX;QW;File\r\n"
        "8;0;0,5;0;0;0,8;0,6;a.jpg\r\n;;;;;;;\r\n9;0;0;0;0;0;1;b.jpg\r\n",
    ],
)
def test_read_predictions_accepts_equivalent_tables(speed_directory, text):
    expected, predictions = (
        read_text_predictions(speed_directory, HEADER + ROWS),
        read_text_predictions(speed_directory, text),
    )
    assert predictions.table["image"][:2].tolist() == ["a.jpg", "b.jpg"]
    assert np.array_equal(predictions.poses[predictions.has_pose], expected.poses)
    assert expected.poses[0, 1] == pytest.approx([0, -0.28, -0.96, 0])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (ROWS + "z.jpg,1,0,0,0,0,0,9", "line 3 names z.jpg, which is not in the test set"),
        (HEADER + ROWS + "\na.jpg,1,0,0,0,0,0,9", "line 5 is a duplicate"),
        (HEADER + ROWS + "c.jpg,1,0,0,0,NaN,0,9", "line 4 has 'NaN'"),
        (HEADER + ROWS + "c.jpg,1,0,0,0,,0,9", "line 4 has only part of a pose"),
        (ROWS + "c.jpg,1,1,0,0,0,0,9", "line 3 does not have a unit quaternion"),
        (ROWS + "c.jpg,1,0,0,0,9", "line 3 has another number of cells"),
        ("a.jpg,1,0,0,0,0,0,9000", r"line 1 is at 1e\+03 times the true range.*in metres"),
        (
            "name,q1,q2,q3,q4,tx,ty,tz\n" + ROWS,
            "line 1 has a header that leaves the columns in doubt",
        ),
        (HEADER, "no rows"),
        ("x," + HEADER + "1,a.jpg,1,0,0,0,0,0,9", "the column x 2 times"),
        (HEADER + "#c.jpg,1,0,0,0,0,0,9\n" + ROWS, "line 2 names #c.jpg"),
        (HEADER.replace(",qz", ",q3") + ROWS, "names the column qz"),
        (BOP_ROW, "not a BOP dataset"),
    ],
)
def test_read_predictions_names_invalid_row(speed_directory, text, message):
    with pytest.raises(earthshine.UserError, match=message):
        read_text_predictions(speed_directory, text)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (BOP_ROW * 2, "line 2 is a duplicate"),
        (BOP_ROW.replace("2,3", "2,4"), "line 1 names a scene and image that are not"),
        (BOP_ROW.replace("3,1", "3,7"), "line 1 names the unknown object 7"),
        (BOP_ROW.replace(",1 0", ",2 0"), "line 1 has an R that is not a rotation"),
        (BOP_ROW.replace("0 0 8000", "0 nan 8000"), "line 1 has 'nan'"),
        (BOP_ROW.replace("0 0 8000", "8000"), "line 1 does not have 3 numbers"),
        (BOP_ROW.replace("8000", "8"), "line 1 is at 0.001 times the true range.*millimetres"),
    ],
)
def test_read_predictions_names_invalid_bop_row(bop_directory, boxsat, text, message):
    assert read_text_predictions(bop_directory, BOP_ROW, boxsat).poses[0, 2, 3] == 8
    with pytest.raises(earthshine.UserError, match=message):
        read_text_predictions(bop_directory, text, boxsat)


def test_read_predictions_names_unused_columns(speed_directory, caplog):
    text = HEADER.replace("\n", ",time_s,score\n") + "a.jpg,1,0,0,0,0,0,9,0.1,0.7\n"
    assert (
        len(read_text_predictions(speed_directory, text).poses) == 1
        and "not used: score" in caplog.text
    )


def test_read_predictions_skips_other_target(bop_directory, boxsat, monkeypatch):
    targets = [boxsat, earthshine.load_target("hexsat")]
    monkeypatch.setattr(
        "earthshine.evaluation.prediction_readers.read_dataset_targets", lambda _: targets
    )
    text = HEADER.replace("\n", ",target\n") + "000002/rgb/000003.png,1,0,0,0,0,0,8,"
    assert len(read_text_predictions(bop_directory, text + "boxsat", boxsat).poses) == 1
    with pytest.raises(earthshine.UserError, match="which poses are of boxsat"):
        read_text_predictions(bop_directory, text + "hexsat", boxsat)


@pytest.mark.slow
def test_evaluate_compares_files_without_images(run_cli, speed_directory):
    (speed_directory / "one.csv").write_text(ROWS)
    (speed_directory / "two.csv").write_text(
        ROWS + "c.jpg,1,0,0,0,0,0,900"
    )  # a single outlier is scored
    files = [
        "--predictions",
        speed_directory / "one.csv",
        "--predictions",
        speed_directory / "two.csv",
    ]
    summary = json.loads(run_cli("evaluate", speed_directory, *files, "--json")[1])
    assert (summary["n"], summary["failed"], summary["runs"]["two.csv"]["failed"]) == (3, 1, 0)
    first_score = 2 * np.arccos(0.6) + np.hypot(0.5, 1) / 9
    assert summary["speed_score"] == pytest.approx((first_score + 0 + np.pi + 1) / 3)
    assert "add_recall" not in summary and (speed_directory / "one.evaluation/report.html").exists()

"""Each row and column of a table or a SPEED label file is used, or is named in a message."""

import json
from pathlib import Path

import numpy as np
import pytest
from helpers import CAMERAS

import earthshine
from earthshine import UserError
from earthshine.dataset_tools.formats import pose_csv
from earthshine.dataset_tools.formats.pose_csv import read_named_poses, read_poses
from earthshine.dataset_tools.readers import open_reader
from earthshine.imaging.image_io import write_image
from earthshine.methods.results import Status
from earthshine.targets.keypoint_selection import read_keypoints

CAMERA = CAMERAS["plain"].scale_resolution(0.05)
STORED_RUN = Path(__file__).parents[1] / "data/format_1/run"
HEADER = "image,qw,qx,qy,qz,x,y,z"


def read_samples(path, target, camera, purpose):
    return open_reader(path).read_samples([target] if target else [], purpose, camera)


def format_row(name, distance=4, extra=None):
    return f"{name},0,1,0,0,0,0,{distance}" + ("" if extra is None else f",{extra}")


def write_table(directory, *lines):
    (path := directory / "labels.csv").write_text("\n".join(lines) + "\n")
    return path


def write_images(directory, *names):
    for name in names:
        write_image(directory / name, np.zeros((CAMERA.height, CAMERA.width)))


def write_domain(directory, image_names=(), **names_by_split):
    """Write a SPEED domain with a label file for each keyword."""
    (directory / "images").mkdir(parents=True)
    write_images(directory / "images", *image_names)
    (directory / "camera.json").write_text(CAMERA.model_dump_json())
    pose = {"q_vbs2tango_true": [0, 1, 0, 0], "r_Vo2To_vbs_true": [0, 0, 4]}
    for split, names in names_by_split.items():
        labels = [{"filename": name} | pose for name in names]
        (directory / f"{split}.json").write_text(json.dumps(labels))
    return directory


@pytest.mark.parametrize("separator", [",", ";", "\t"])
@pytest.mark.parametrize(
    ("notes", "line"),
    [(["dark", '"', '"', ""], 3), (["", "", '"glare', ""], 4), (['"a', "", 'b"', ""], 2)],
)
def test_read_table_rejects_quote_that_merges_rows(tmp_path, separator, notes, line):
    rows = [format_row(f"{index}.png", extra=note) for index, note in enumerate(notes)]
    lines = [text.replace(",", separator) for text in (f"{HEADER},note", *rows)]
    with pytest.raises(UserError, match=f"line {line} has .* a quote"):
        read_poses(write_table(tmp_path, *lines))


def test_read_table_keeps_names_that_start_with_hash(tmp_path, caplog):
    names = ["#1.png", "#2", "form\ffeed.png"]
    path = write_table(tmp_path, HEADER, "#day 2, camera 1", *map(format_row, names))
    assert [name for name, _ in read_named_poses(path)] == names and not caplog.text
    with pytest.raises(UserError, match="line 3 starts with '#1.png'"):
        read_poses(path)


@pytest.mark.parametrize(
    ("lines", "skipped_line"),
    [
        (["x,y,z", "#9,9,9", "1,2,3"], 2),
        (["x,y,z", "1,2,3", "# 9,9,9"], 3),
        (["#9 9 9", "1 2 3"], 1),
        (["9,9,9", "x,y,z", "1,2,3"], 1),
    ],
)
def test_read_table_names_skipped_rows(tmp_path, caplog, lines, skipped_line):
    assert read_keypoints(write_table(tmp_path, *lines)).tolist() == [[1, 2, 3]]
    assert f"on line {skipped_line}" in caplog.text


@pytest.mark.parametrize(
    ("lines", "cause"),
    [
        (["x,y,z", "1,2,3", "#N/A,5,6"], "line 3 has '#N/A'"),
        (["x;y;z", "1;2;3", "#DIV/0!;#REF!;#N/A"], "line 3 has '#DIV/0!'"),
        (["1,2,3", "#N/A,5,6"], "line 2 has '#N/A'"),
        (["#N/A,5,6", "1,2,3"], "line 1 has '#N/A'"),
        (["name,x,y,z", "tip,1,2,3", "#N/A,4,5,6"], "line 3 starts with '#N/A'"),
        (["x,y,z,X (m)", "1,2,3,4"], "the column x 2 times"),
        (["name,x,y,z", "tip,1,2,3", "Average,1,2,3"], "line 3 .*'Average'"),
        (["x;y;z;name", "1;2;3;tip", "1;2;3;Mittelwert:"], "line 3 .*'Mittelwert:'"),
        (["x,y,z,unit", "1,2,3,m", "4,5,6,cm"], "line 3 has the unit 'cm'"),
        (["x;y;z", "0,5;1.200;2"], "line 2 has 1.200"),
        (["x,y,z", "1_0,2,3"], "line 2 has '1_0'"),
    ],
)
def test_read_table_rejects_ambiguous_row(tmp_path, lines, cause):
    with pytest.raises(UserError, match=cause):
        read_keypoints(write_table(tmp_path, *lines))


@pytest.mark.parametrize("number", ["1,200.5", "1.200,5", "1\xa0200,5", "1'200.5", "１２００．５"])
def test_read_table_reads_unambiguous_thousands(tmp_path, number):
    path = write_table(tmp_path, "x;y;z", f"{number};0;1")
    assert read_keypoints(path).tolist() == [[1200.5, 0, 1]]


def test_read_poses_names_unused_columns(tmp_path, caplog):
    path = write_table(tmp_path, "qw,qx,qy,qz,x,y,z,Sun_X,time,", "0,1,0,0,0,0,4,1,0.5,7")
    assert len(read_poses(path)) == 1 and "not used: sun_x, time, number 10" in caplog.text


@pytest.mark.parametrize(
    ("lines", "cause"),
    [
        ([f"x,y,z,{HEADER}", "7,7,7," + format_row("a.png")], "the column x 2 times"),
        ([HEADER, format_row("a.png"), format_row("a.png")], "line 3 is a duplicate of line 2"),
        ([HEADER, format_row("")], "line 2 has no image"),
        ([f"{HEADER},status", format_row("a.png", extra="poor_fit")], "none has the status"),
    ],
)
def test_read_named_poses_rejects_ambiguous_labels(tmp_path, lines, cause):
    with pytest.raises(UserError, match=cause):
        read_named_poses(write_table(tmp_path, *lines))


@pytest.mark.parametrize("purpose", ["train", "test"])
def test_pose_csv_reader_skips_flagged_estimates(tmp_path, caplog, purpose):
    rows = [format_row(f"'={status}.png", extra=status) for status in Status]
    path = write_table(tmp_path, f"{HEADER},status", *rows, "empty.png,,,,,,,,no_target")
    write_images(tmp_path, "=accepted.png")
    (sample,) = read_samples(path, None, CAMERA, purpose)
    assert len(sample.annotations) == 1
    assert sample.path == tmp_path / "=accepted.png"
    assert "not ground truth" in caplog.text and "(poor_fit)" in caplog.text
    assert len(read_poses(path)) == 1


def test_flagged_statuses_match_predictor():
    assert set(Status) - {Status.ACCEPTED} == pose_csv.FLAGGED_STATUSES


def test_read_poses_keeps_rows_with_user_status(tmp_path):
    rows = [format_row("a.png", extra="checked"), format_row("b.png", extra="new")]
    assert len(read_poses(write_table(tmp_path, f"{HEADER},status", *rows))) == 2


def test_pose_csv_reader_selects_rows_of_target(tmp_path, boxsat):
    rows = [format_row("a.png", 4, "hexsat"), format_row("a.png", 6, "boxsat")]
    path = write_table(tmp_path, f"{HEADER},target", *rows)
    (sample,) = read_samples(path, boxsat, CAMERA, "train")
    assert [annotation.body_to_camera.translation[2] for annotation in sample.annotations] == [6]
    with pytest.raises(UserError, match="boxsat, hexsat"):
        read_samples(path, None, CAMERA, "test")


def test_pose_csv_reader_names_unlabeled_images(tmp_path, caplog):
    write_images(tmp_path, "a.png", "images/b.png")
    write_table(tmp_path, HEADER, format_row("a.png"))
    assert len(read_samples(tmp_path, None, CAMERA, "test")) == 1
    assert "no label for these images: b.png" in caplog.text


def test_speed_labels_match_images_without_extension(tmp_path, caplog):
    write_domain(tmp_path, ["img1.png", "img1.5.JPG"], train=["img1", "img1.5"])
    samples = read_samples(tmp_path, None, None, "train")
    assert [sample.load()[0].shape for sample in samples] == [(CAMERA.height, CAMERA.width, 1)] * 2
    assert [sample.path.name for sample in samples] == ["img1.png", "img1.5.JPG"]
    assert not caplog.text
    write_images(tmp_path, "images/img1.bmp")
    with pytest.raises(UserError, match="img1.bmp, .*img1.png"):
        read_samples(tmp_path, None, None, "train")


@pytest.mark.parametrize("layout", ["speed", "table"])
@pytest.mark.parametrize("command_name", ["train", "evaluate"])
@pytest.mark.slow
def test_missing_images_are_named_before_work(tmp_path, layout, command_name):
    names, directory = ["a.png", "b.png", "c.png", "d.png"], tmp_path / "labeled"
    write_domain(directory, names[::2], **({"validation": names} if layout == "speed" else {}))
    if layout == "table":
        write_table(directory, HEADER, *map(format_row, names))
    options = {"run": STORED_RUN} if command_name == "evaluate" else {"target": "boxsat"}
    with pytest.raises(UserError, match=r"b\.png.*d\.png"):
        getattr(earthshine, command_name)(directory, out=tmp_path / "output", **options)
    assert not (tmp_path / "output").exists()


def test_speed_trains_on_test_labels_only_if_named(tmp_path):
    write_domain(tmp_path / "sunlamp", test=["a.png"])
    for directory in (tmp_path, tmp_path / "sunlamp"):
        with pytest.raises(UserError, match="only test labels.*test.json"):
            read_samples(directory, None, None, "train")
    assert len(read_samples(tmp_path / "sunlamp/test.json", None, None, "train")) == 1


@pytest.mark.parametrize(
    ("name", "tolerance_deg"), [("lightbox", 0.169), ("sunlamp", 0.169), ("trajectory", 0)]
)
def test_speed_label_tolerance_applies_only_to_real_domains(tmp_path, name, tolerance_deg):
    (sample,) = read_samples(write_domain(tmp_path / name, test=["a.png"]), None, None, "test")
    assert np.degrees(sample.annotations[0].label_accuracy.rotation) == pytest.approx(tolerance_deg)


def test_speed_labels_name_unused_and_repeated_entries(tmp_path, caplog):
    write_domain(tmp_path, ["a.png", "b.png"], train=["a.png"], validation=["a"])
    with pytest.raises(UserError, match="several labels for a.png"):
        read_samples(tmp_path, None, None, "test")
    assert "no label for these images: b.png" in caplog.text
    path = tmp_path / "train.json"
    path.write_text(path.read_text().replace('"filename"', '"sun_direction"'))
    assert len(read_poses(path)) == 1 and "not used: sun_direction" in caplog.text
    with pytest.raises(UserError, match="entry 1 has no filename"):
        read_named_poses(path)

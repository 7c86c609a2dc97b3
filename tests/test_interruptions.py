"""`predict`, `track` and `convert` keep what they have finished, however they are stopped."""

import json
import shutil
import signal
import subprocess
import sys
from contextlib import contextmanager

import cv2
import numpy as np
import pandas as pd
import psutil
import pytest
from output_helpers import (
    STORED,
    STORED_RUN,
    cache_estimates,
    export_stored_run,
    limit_file_size,
    list_temporary_paths,
    read_tree,
    record_calls,
    write_test_images,
)

import earthshine
from earthshine import UserError
from earthshine.common.outputs import claim_files
from earthshine.dataset_tools import convert, frame_compositing
from earthshine.imaging.image_io import read_image, write_image
from earthshine.inference.pipeline import InferencePipeline
from earthshine.inference.tracking.overlay_video import open_overlay_video

pytestmark = pytest.mark.slow

IMAGE_COUNT = 3


@pytest.fixture(scope="module", autouse=True)
def cached_estimates():
    with cache_estimates():
        yield


@pytest.fixture(scope="module")
def exported_run(tmp_path_factory):
    return export_stored_run(tmp_path_factory)


@pytest.fixture(scope="module")
def images(tmp_path_factory):
    return write_test_images(tmp_path_factory.mktemp("images"), IMAGE_COUNT)


@pytest.fixture(scope="module")
def expected_table(exported_run, images, tmp_path_factory):
    path = tmp_path_factory.mktemp("expected") / "poses.csv"
    earthshine.predict(exported_run, images, out=path)
    assert pd.read_csv(path)["z"].nunique() == IMAGE_COUNT
    return path.read_bytes()


@contextmanager
def start_blocked_command(setup_code, *arguments):
    """Yield a command's process once it has called `block()`, which `setup_code` arranges."""
    code = (
        "import sys\nfrom earthshine import cli\n"
        "def block():\n    print('blocked', flush=True)\n    sys.stdin.read()\n"
        f"{setup_code}\ncli.main()"
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", code, *map(str, arguments)], **pipes) as process:
        try:
            assert process.stdout.readline() == b"blocked\n"
            yield process
        finally:
            process.kill()


BLOCK_AT_SECOND_IMAGE = """
from earthshine import Predictor
from earthshine.inference.pipeline import InferencePipeline
predict = InferencePipeline.predict
def predict_once(*arguments):
    InferencePipeline.predict = lambda *_: block()
    return predict(*arguments)
InferencePipeline.predict = predict_once
Predictor.refines_boxes = False
"""


@pytest.mark.parametrize("error", [KeyboardInterrupt, MemoryError])
def test_predict_resumes_after_exception(
    exported_run, images, expected_table, tmp_path, monkeypatch, error
):
    options = {"out": tmp_path / "poses.csv", "overlays": tmp_path / "overlays"}
    calls = record_calls(monkeypatch, InferencePipeline, "predict", fail_at=2, error=error)
    with pytest.raises(error):
        earthshine.predict(exported_run, images, **options)
    assert not options["out"].exists()
    (tmp_path / "overlays/0.png.overlay.jpg").unlink()
    counts = earthshine.predict(exported_run, images, **options)
    assert len(calls) == IMAGE_COUNT + 1  # the image whose overlay was deleted is repeated
    assert counts.total() == len(list(tmp_path.glob("overlays/*.jpg"))) == IMAGE_COUNT
    assert options["out"].read_bytes() == expected_table
    assert list_temporary_paths(tmp_path) == []


@pytest.mark.parametrize("signal_number", [signal.SIGTERM, signal.SIGKILL])
def test_predict_resumes_after_signal(
    exported_run, images, expected_table, tmp_path, monkeypatch, signal_number
):
    out = tmp_path / "poses.csv"
    arguments = "predict", exported_run, images, "-o", out
    with start_blocked_command(BLOCK_AT_SECOND_IMAGE, *arguments) as process:
        process.send_signal(signal_number)
        assert process.wait(timeout=120) != 0
    if signal_number == signal.SIGTERM:
        assert [path.suffix for path in tmp_path.iterdir()] == [".journal"]
    calls = record_calls(monkeypatch, InferencePipeline, "predict")
    earthshine.predict(exported_run, images, out=out)
    assert len(calls) == IMAGE_COUNT - 1 and out.read_bytes() == expected_table
    assert list_temporary_paths(tmp_path) == []


def test_predict_resumes_after_write_error(
    exported_run, images, expected_table, tmp_path, monkeypatch
):
    out = tmp_path / "poses.csv"
    calls = record_calls(monkeypatch, InferencePipeline, "predict")
    with limit_file_size(len(expected_table) * 2 // 3), pytest.raises(UserError, match="poses.csv"):
        earthshine.predict(exported_run, images, out=out)
    earthshine.predict(exported_run, images, out=out)
    assert len(calls) == IMAGE_COUNT + 1 and out.read_bytes() == expected_table


@pytest.mark.parametrize(
    ("change", "reused_count"),
    [("image", 1), ("camera", 0), ("run", 0), ("instances", 0), ("form", 0)],
)
def test_predict_reuses_no_row_whose_input_changed(
    exported_run, images, tmp_path, monkeypatch, change, reused_count
):
    images, run = shutil.copytree(images, tmp_path / "images"), exported_run
    calls = record_calls(monkeypatch, InferencePipeline, "predict", fail_at=2)
    with pytest.raises(KeyboardInterrupt):
        earthshine.predict(run, images, out=tmp_path / "poses.csv")
    if change == "image":
        write_image(images / "0.png", read_image(images / "2.png"))
    if change == "camera":
        camera = json.loads((images / "camera.json").read_text())
        (images / "camera.json").write_text(json.dumps(camera | {"fx": camera["fx"] + 1}))
    if change == "run":
        run = STORED_RUN
    options = {"instances": {"instances": 2}, "form": {"form": "speed"}}.get(change, {})
    earthshine.predict(run, images, out=tmp_path / "poses.csv", **options)
    assert len(calls) == 2 + IMAGE_COUNT - reused_count


@pytest.mark.parametrize(
    ("form", "last_image", "message"),
    [
        ("table", "z/a/b/c/1.png", "camera"),
        ("bop", "000001/rgb/last.png", "last.png is not named like"),
        ("bop", "000001/z/000001.png", "the same name"),
        ("speed", "000001/z/000001.png", "the same name"),
    ],
)
def test_predict_checks_cameras_and_names_before_any_work(
    exported_run, images, tmp_path, monkeypatch, form, last_image, message
):
    for name in ("000001/rgb/000001.png", last_image):
        write_image(tmp_path / name, read_image(images / "0.png"))
    shutil.copy(images / "camera.json", tmp_path / "000001")
    calls = record_calls(monkeypatch, InferencePipeline, "predict")
    with pytest.raises(UserError, match=message):
        earthshine.predict(exported_run, tmp_path, out=tmp_path / "poses.csv", form=form)
    assert calls == []


def count_decoded_frames(path):
    video, frame_count = cv2.VideoCapture(str(path)), 0
    while video.read()[0]:
        frame_count += 1
    return frame_count


def test_track_keeps_rows_and_playable_overlay_on_interrupt(
    exported_run, images, tmp_path, monkeypatch
):
    out = tmp_path / "poses.csv"
    record_calls(monkeypatch, InferencePipeline, "predict", fail_at=2)
    with pytest.raises(KeyboardInterrupt):
        earthshine.track(exported_run, images, out=out, dt=1)
    assert len(pd.read_csv(out)) == count_decoded_frames(tmp_path / "poses.overlay.mp4") == 2
    assert list_temporary_paths(tmp_path) == []


def test_track_refuses_second_process_and_reruns_after_kill(exported_run, images, tmp_path):
    out = tmp_path / "poses.csv"
    arguments = "track", exported_run, images, "-o", out, "--dt", 1
    with (
        start_blocked_command(BLOCK_AT_SECOND_IMAGE, *arguments),
        pytest.raises(UserError, match="another process"),
    ):
        earthshine.track(exported_run, images, out=out, dt=1)
    assert len(pd.read_csv(out)) == 1 and not (tmp_path / "poses.overlay.mp4").exists()
    earthshine.track(exported_run, images, out=out, dt=1)
    assert len(pd.read_csv(out)) == IMAGE_COUNT and list_temporary_paths(tmp_path) == []


@pytest.fixture(scope="module")
def tracked_files(exported_run, images, tmp_path_factory):
    directory = tmp_path_factory.mktemp("tracked")
    earthshine.track(exported_run, images, out=directory / "poses.csv", dt=1)
    return read_tree(directory)


def test_track_keeps_earlier_output_if_first_frame_fails(
    exported_run, images, tracked_files, tmp_path
):
    for name, content in tracked_files.items():
        (tmp_path / name).write_bytes(content)
    with pytest.raises(UserError, match="--dt"):
        earthshine.track(exported_run, images, out=tmp_path / "poses.csv")
    assert read_tree(tmp_path) == tracked_files


def test_overlay_video_scales_frames_to_one_even_size(tmp_path):
    path = tmp_path / "overlay.mp4"
    with claim_files("track", [path]) as claim, open_overlay_video(claim, path) as video:
        for index, width in enumerate((65, 97)):
            video.add_frame(np.zeros((33, width, 3), np.uint8), index * 1001 / 30000)
    capture = cv2.VideoCapture(str(path))
    assert [capture.read()[1].shape for _ in range(2)] == [(32, 64, 3)] * 2
    assert capture.get(cv2.CAP_PROP_FPS) == pytest.approx(30000 / 1001)


@pytest.mark.parametrize(
    ("name", "size_fraction"),
    [
        ("poses.csv", 0),
        ("poses.csv", 0.8),
        ("poses.overlay.mp4", 0.5),
        ("poses.overlay.mp4", 0.999),
    ],
)
def test_track_reports_write_error_and_leaves_no_damaged_file(
    exported_run, images, tracked_files, tmp_path, name, size_fraction
):
    options = {"out": tmp_path / "poses.csv", "dt": 1}
    with (
        limit_file_size(int(size_fraction * len(tracked_files[name]))),
        pytest.raises(UserError, match=f"{name}: File too large"),
    ):
        earthshine.track(
            exported_run, images, overlay=name != "poses.csv" or not size_fraction, **options
        )
    remaining = read_tree(tmp_path)
    assert "poses.overlay.mp4" not in remaining and list_temporary_paths(tmp_path) == []
    if size_fraction:
        table = remaining["poses.csv"]
        assert table.endswith(b"\n") and tracked_files["poses.csv"].startswith(table)
    else:
        assert remaining == {}
    earthshine.track(exported_run, images, **options)
    assert read_tree(tmp_path) == tracked_files


@pytest.mark.parametrize("to", ["bop", "coco", "speed", "yolo"])
def test_convert_resumes_after_interrupt(tmp_path, monkeypatch, to):
    monkeypatch.setattr(convert, "get_available_cpu_count", lambda: 1)
    options = {"to": to, "upscale": True}
    expected = earthshine.convert(STORED / "capped", tmp_path / "expected", **options)
    calls = record_calls(monkeypatch, frame_compositing, "finish", fail_at=1)
    with pytest.raises(KeyboardInterrupt):
        earthshine.convert(STORED / "capped", tmp_path / "out", **options)
    earthshine.convert(STORED / "capped", tmp_path / "out", **options)
    assert len(calls) == 2 and read_tree(tmp_path / "out") == read_tree(expected)


def test_convert_writes_same_files_in_threads(tmp_path, monkeypatch):
    for cpu_count in (1, 2):
        monkeypatch.setattr(convert, "get_available_cpu_count", lambda count=cpu_count: count)
        earthshine.convert(STORED / "capped", tmp_path / str(cpu_count), to="bop", upscale=True)
    assert read_tree(tmp_path / "1") == read_tree(tmp_path / "2")


def test_convert_workers_exit_when_parent_is_killed(tmp_path):
    setup_code = """
from earthshine.dataset_tools import convert
convert._MAX_THREADED_FRAMES = 0
convert.get_available_cpu_count = lambda: 2
convert.get_available_memory_bytes = lambda: 2**40
convert._write_frames = lambda directory, frames, *_: [(frame, None) for frame in frames]
convert.TreeClaim.publish_directory = lambda *_: block()
"""
    arguments = "convert", STORED / "capped", tmp_path, "--to", "coco", "--upscale"
    with start_blocked_command(setup_code, *arguments) as process:
        assert len(psutil.Process(process.pid).children()) >= 2
        process.kill()
        # The workers inherit stdout, so it reaches its end only when all have exited.
        process.communicate(timeout=120)

"""The dataset on disk, and renders that are interrupted, repeated or extended."""

import os
import resource
import shutil
import signal
import subprocess
from dataclasses import replace

import numpy as np
import pandas as pd
import psutil
import pytest
from frame_gate import PROCESS_TIMEOUT_S, FrameGate
from helpers import (
    CAMERAS,
    FAST_TRAIN_ARGUMENTS,
    read_shard_bytes,
    rng_strategy,
    start_cli_process,
    wait_until,
)
from hypothesis import given, strategies

import earthshine
from earthshine import Dataset, UserError
from earthshine.common.provenance import PROVENANCE_FILE_NAME
from earthshine.dataset_tools import label_cache, shards
from earthshine.dataset_tools.pass_codec import decode_render_passes, encode_render_passes
from earthshine.imaging.render_passes import RenderPasses

SMALL_SHARDS = ["boxsat", "-n", 24, "--window", 96, "--set", "trace.shard_size=3"]


@pytest.fixture(scope="module")
def expected_shards(tmp_path_factory):
    directory = tmp_path_factory.mktemp("uninterrupted")
    assert (
        start_cli_process("render", *SMALL_SHARDS, "--workers", 1, "-o", directory).wait(
            PROCESS_TIMEOUT_S
        )
        == 0
    )
    return read_shard_bytes(directory)


@pytest.mark.slow
def test_killed_render_resumes_to_identical_shards(expected_shards, tmp_path):
    gate, directory = FrameGate(tmp_path, first_blocked_frame=13), tmp_path / "frames"
    arguments = ["render", *SMALL_SHARDS, "--workers", 2, "-o", directory]
    process = gate.start_command(*arguments)
    wait_until(
        lambda: gate.count_blocked_workers() and shards.list_complete_shards(directory), process
    )
    os.killpg(process.pid, signal.SIGKILL)
    process.wait(PROCESS_TIMEOUT_S)
    modification_times = {path: path.stat().st_mtime_ns for path in directory.glob("labels/[0-9]*")}
    assert len(modification_times) < 8
    (directory / "layers" / f".{'0' * 32}.000000021-000000024.zip").write_text("partial")
    gate.open()
    assert gate.start_command(*arguments).wait(PROCESS_TIMEOUT_S) == 0
    assert read_shard_bytes(directory) == expected_shards
    assert modification_times == {path: path.stat().st_mtime_ns for path in modification_times}
    assert not list(directory.glob("layers/.*"))


@pytest.mark.slow
def test_render_replaces_crashed_worker(expected_shards, tmp_path):
    gate, directory = FrameGate(tmp_path, first_blocked_frame=13), tmp_path / "frames"
    process = gate.start_command("render", *SMALL_SHARDS, "--workers", 1, "-o", directory)
    wait_until(gate.count_blocked_workers, process)
    (marker,) = tmp_path.glob("blocked.*")
    os.kill(int(marker.suffix[1:]), signal.SIGKILL)
    gate.open()
    assert process.wait(PROCESS_TIMEOUT_S) == 0
    assert read_shard_bytes(directory) == expected_shards


@pytest.mark.slow
@pytest.mark.parametrize(
    ("bpy_source", "expected_text"),
    [
        ("raise ImportError('libXi.so.6: cannot open shared object file')", "libXi.so.6; run"),
        ("raise ModuleNotFoundError(name='bpy')", "Python 3.13"),
        ("import os; os.abort()", "Blender stopped 2 times"),
    ],
)
def test_render_explains_broken_blender(tmp_path, bpy_source, expected_text):
    (tmp_path / "bpy.py").write_text(bpy_source)
    options = {"env": os.environ | {"PYTHONPATH": str(tmp_path)}, "stderr": subprocess.PIPE}
    process = start_cli_process("render", "boxsat", "-n", 1, "-o", tmp_path / "frames", **options)
    stderr = process.communicate(timeout=PROCESS_TIMEOUT_S)[1].decode()
    assert (
        process.returncode == 2
        and expected_text in stderr.splitlines()[-1]
        and "Traceback" not in stderr
    )


def test_moved_dataset_extends_and_opens_in_pandas(dataset, tmp_path):
    moved = shutil.copytree(dataset.folder, tmp_path / "moved")
    provenance = (moved / PROVENANCE_FILE_NAME).read_bytes()
    extended = earthshine.render("boxsat", out=moved, frames=6, window=128)
    labels = pd.read_parquet(moved / "labels")
    assert labels["frame"].tolist() == list(range(6))
    pd.testing.assert_frame_equal(labels[:4], pd.read_parquet(dataset.folder / "labels"))
    assert extended.layers(5).alpha.any()
    assert b"frames=4" in provenance and (moved / PROVENANCE_FILE_NAME).read_bytes() == provenance


@pytest.mark.parametrize(
    ("change", "expected_text"),
    [
        (["--seed", 1], "seed = 0, not 1"),
        (["--set", "sun.soft=0"], "recipe.sun.soft"),
        (["hexsat"], "targets"),
    ],
)
def test_render_rejects_other_job_in_same_directory(
    dataset, run_cli_expecting_error, change, expected_text
):
    before = read_shard_bytes(dataset.folder)
    assert expected_text in run_cli_expecting_error(
        "render", "boxsat", "--window", 128, "-o", dataset.folder, *change
    )
    assert read_shard_bytes(dataset.folder) == before


@pytest.mark.slow
def test_render_resumes_after_full_disk(expected_shards, run_cli, tmp_path):
    def limit_file_size():
        resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, 20_000))

    assert run_cli("render", *SMALL_SHARDS, "-n", 6, "-o", tmp_path)[0] == 0
    before = read_shard_bytes(tmp_path)
    options = {"preexec_fn": limit_file_size, "stderr": subprocess.PIPE, "text": True}
    process = start_cli_process("render", *SMALL_SHARDS, "-o", tmp_path, **options)
    assert (
        "Traceback" not in process.communicate(timeout=PROCESS_TIMEOUT_S)[1]
        and process.returncode == 2
    )
    assert read_shard_bytes(tmp_path) == before
    assert run_cli("render", *SMALL_SHARDS, "-o", tmp_path)[0] == 0
    assert read_shard_bytes(tmp_path) == expected_shards


@pytest.mark.slow
def test_render_reports_frame_that_crashes_twice(tmp_path):
    def crash(frame, rng):
        if frame.index == 3:
            (tmp_path / f"tried by {os.getpid()}").touch()
            os.abort()
        return frame

    options = {"frames": 4, "window": 16, "workers": 1, "overrides": ["trace.shard_size=2"]}
    with pytest.raises(UserError, match="stopped 2 times, last at frame 3"):
        earthshine.render("boxsat", out=tmp_path / "frames", randomizers=[crash], **options)
    assert len(list(tmp_path.glob("tried*"))) == len(Dataset(tmp_path / "frames")) == 2


@pytest.mark.slow
def test_worker_memory_does_not_grow(tmp_path):
    def record_memory(frame, rng):
        import bpy

        blocks = sum(len(getattr(bpy.data, kind)) for kind in ("objects", "materials", "images"))
        memory = psutil.Process().memory_info()
        private_mb = (memory.rss - memory.shared) / 1e6  # mapped files depend on the page cache
        return replace(frame, custom={"mb": private_mb, "blocks": blocks})

    options = {"frames": 400, "window": 16, "workers": 1, "randomizers": [record_memory]}
    early, late = (
        earthshine.render("boxsat", out=tmp_path, **options)
        .labels.iloc[[200, 399]]
        .to_dict("records")
    )
    assert late["custom.blocks"] == early["custom.blocks"]
    assert late["custom.mb"] < early["custom.mb"] + 20


@pytest.mark.parametrize(("kind", "offset"), [("layers", 200), ("layers", -5), ("labels", 40)])
def test_damaged_shard_is_reported_and_rendered_again_after_deletion(
    dataset, tmp_path, kind, offset
):
    copy = shutil.copytree(dataset.folder, tmp_path / "copy")
    (path,) = copy.glob(f"{kind}/0*")
    damaged = bytearray(path.read_bytes())
    damaged[offset] ^= 0xFF
    path.write_bytes(damaged)
    with pytest.raises(UserError, match=path.name):
        earthshine.finish(Dataset(copy), 0)
    inspection = earthshine.inspect(copy)
    assert inspection.damaged == [path] and path.name in inspection.describe()
    path.unlink()
    earthshine.render("boxsat", out=copy, frames=4, window=128)
    assert read_shard_bytes(copy) == read_shard_bytes(dataset.folder)


@pytest.mark.slow
def test_incomplete_dataset_requires_flag(run_cli, run_cli_expecting_error, tmp_path):
    directory = tmp_path / "frames"
    assert run_cli("render", *SMALL_SHARDS, "-n", 9, "--shard", "0/2", "-o", directory)[0] == 0
    assert "Missing: frames 3-5." in run_cli("inspect", directory)[1]
    train = ["train", directory, "-o", tmp_path / "run", "--steps", 2, *FAST_TRAIN_ARGUMENTS]
    for arguments in (
        train,
        ["convert", directory, tmp_path / "yolo", "--to", "yolo", "--upscale"],
    ):
        assert "lacks 3 frames" in run_cli_expecting_error(*arguments)
        assert run_cli(*arguments, "--incomplete")[0] == 0
    assert len(list(tmp_path.glob("yolo/images/*/*"))) == 6


@pytest.mark.slow
def test_label_cache_holds_same_labels_of_complete_blocks(monkeypatch, tmp_path):
    monkeypatch.setattr(label_cache, "_SHARDS_PER_CACHE_FILE", 2)
    options = {"frames": 9, "window": 16, "overrides": ["trace.shard_size=2"]}
    cached_labels = earthshine.render("boxsat", out=tmp_path, **options).labels
    assert len(list(tmp_path.glob("packs/*"))) == 2
    shards.get_labels_path(tmp_path, range(2, 4)).rename(tmp_path / "aside")
    assert Dataset(tmp_path).labels["frame"].tolist() == [0, 1, 4, 5, 6, 7, 8]
    (tmp_path / "aside").rename(shards.get_labels_path(tmp_path, range(2, 4)))
    shutil.rmtree(tmp_path / "packs")
    pd.testing.assert_frame_equal(cached_labels, Dataset(tmp_path).labels)


def test_list_complete_shards_drops_overlapping_shard(tmp_path):
    for shard in (range(0, 64), range(64, 100), range(64, 128)):
        for path in (
            shards.get_labels_path(tmp_path, shard),
            shards.get_passes_path(tmp_path, shard),
        ):
            path.parent.mkdir(exist_ok=True)
            path.touch()
    assert shards.list_complete_shards(tmp_path) == [range(0, 64), range(64, 128)]


@given(strategies.lists(strategies.integers(1, 200), max_size=4), strategies.integers(1, 64))
def test_list_missing_shards_covers_each_frame_once(tmp_path_factory, counts, shard_size):
    directory = tmp_path_factory.mktemp("plan")
    for count in counts:
        for shard in shards.list_missing_shards(
            shards.list_complete_shards(directory), count, shard_size
        ):
            assert len(shard) <= shard_size
            for path in (
                shards.get_labels_path(directory, shard),
                shards.get_passes_path(directory, shard),
            ):
                path.parent.mkdir(exist_ok=True)
                path.touch(exist_ok=False)
    frames = [frame for shard in shards.list_complete_shards(directory) for frame in shard]
    assert frames == list(range(max(counts, default=0)))


@given(rng_strategy)
def test_lossless_pass_codec_round_trips(rng):
    region_camera = CAMERAS["plain"].scale_resolution(0.025)
    shape = (region_camera.height, region_camera.width)
    radiance = np.exp(rng.normal(0, 2, (3, *shape, 3))).astype(np.float32)
    ids = rng.integers(256, size=shape, dtype=np.uint8)
    depth = np.exp(rng.uniform(np.log(0.5), np.log(5e4), shape)) * (ids > 50)
    passes = RenderPasses(
        region_camera, radiance, rng.uniform(0.01, 1, shape), ids, 255 - ids, depth
    )
    decoded = decode_render_passes(encode_render_passes(passes, lossy=False).__getitem__)
    assert decoded.window == region_camera
    assert np.allclose(decoded.radiance, radiance, rtol=2e-4, atol=1e-4)
    assert np.allclose(decoded.depth, depth, rtol=1e-4, atol=0)
    assert np.allclose(decoded.alpha, passes.alpha, atol=0.002)
    assert (decoded.parts == ids).all() and (decoded.instances == 255 - ids).all()

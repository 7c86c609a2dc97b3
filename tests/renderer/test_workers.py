"""A worker's frames do not depend on its history, and no worker hangs or outlives its command."""

import os
import shutil
import signal
import tempfile
import time
from contextlib import closing
from queue import SimpleQueue

import psutil
import pytest
from frame_gate import PROCESS_TIMEOUT_S, FrameGate
from helpers import CAMERAS, make_sphere_target, make_translation_pose, read_shard_bytes, wait_until

import earthshine
from earthshine.common import system_resources
from earthshine.common.processes import ChildProcess
from earthshine.common.system_resources import CyclesDevice
from earthshine.renderer import watchdog
from earthshine.renderer.backends import local
from earthshine.renderer.job import RenderJob
from earthshine.renderer.watchdog import Watchdog
from earthshine.renderer.worker_launch import acquire_worker, prelaunch_worker
from earthshine.renderer.worker_process import WorkerProcess


@pytest.mark.slow
def test_frame_is_independent_of_earlier_sample_counts(tmp_path):
    poses = [make_translation_pose([0, 0, 60]), make_translation_pose([0, 0, 2])]
    camera = CAMERAS["plain"].scale_resolution(0.55)
    options = {"poses": poses, "camera": camera, "workers": 1, "recipe": "nominal"}
    options["overrides"] = ["trace={denoise: false, bounces: 0, sky_rows: 4}"]
    dataset = earthshine.render(make_sphere_target(1), out=tmp_path / "both", **options)
    settings = dataset.manifest.recipe.trace
    assert settings.get_sample_count(dataset.layers(0).window) > settings.get_sample_count(
        dataset.layers(1).window
    )
    second_only = earthshine.render(
        make_sphere_target(1), out=tmp_path / "second", shard="1/2", **options
    )
    expected, actual = read_shard_bytes(dataset.folder), read_shard_bytes(second_only.folder)
    assert len(actual) == 2 and all(actual[name] == expected[name] for name in actual)


@pytest.mark.slow
def test_render_replaces_hung_worker(tmp_path, caplog):
    marker = str(tmp_path / "hung")

    def stop_once(frame, rng):
        if not os.path.exists(marker):  # noqa: PTH110
            os.mkdir(marker)  # noqa: PTH102
            os.kill(os.getpid(), signal.SIGSTOP)
        return frame

    options = {"frames": 1, "window": 16, "randomizers": [stop_once], "timeout_s": 3}
    assert len(earthshine.render("boxsat", out=tmp_path / "frames", **options)) == 1
    assert "Killed a hung Blender: it was idle for 3 s" in caplog.text


@pytest.mark.parametrize(
    ("cpu_fraction", "report_interval_s", "expected_hang_s"),
    [
        pytest.param(0, None, 120, id="deadlock"),
        pytest.param(0.001, None, 120, id="polling loop"),
        pytest.param(1, None, 308, id="endless loop"),
        pytest.param(1, 280, None, id="slow frame"),
        pytest.param(64, 280, None, id="many threads"),
        pytest.param(0.01, 20_000, None, id="starved machine"),
        pytest.param(0, 100, None, id="waiting for a GPU"),
    ],
)
def test_watchdog_separates_hung_from_slow(
    monkeypatch, cpu_fraction, report_interval_s, expected_hang_s
):
    monkeypatch.setattr(watchdog, "measure_cpu_seconds", lambda pid: cpu_fraction * elapsed_s)
    guard, hang_s = Watchdog(0, idle_timeout_s=120, busy_timeout_s=300), None
    for elapsed_s in range(4, 50_000, 4):
        if report_interval_s and elapsed_s % report_interval_s == 0:
            guard.record_progress()
        elif guard.poll():
            hang_s = elapsed_s
            break
    assert (guard.poll_interval_s, hang_s) == (4, expected_hang_s)


def test_worker_skips_finished_shard(dataset):
    job, frame_counts = RenderJob(dataset.folder, 4, 64, worker_bytes=2**30), []
    modification_times = [path.stat().st_mtime_ns for path in dataset.folder.glob("la*/*")]
    with closing(WorkerProcess(job, slot=0, thread_count=1)) as worker:
        worker.render_shard(range(4), frame_counts.append)
    assert frame_counts == [4]
    assert modification_times == [path.stat().st_mtime_ns for path in dataset.folder.glob("la*/*")]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("send_signal", "signal_number"),
    [(os.kill, signal.SIGTERM), (os.kill, signal.SIGKILL), (os.killpg, signal.SIGKILL)],
)
def test_killed_render_leaves_no_worker_or_temporary_file(tmp_path, send_signal, signal_number):
    gate, temporary_directory = FrameGate(tmp_path, first_blocked_frame=0), tmp_path / "tmp"
    temporary_directory.mkdir()
    arguments = ["render", "boxsat", "-n", 1, "--window", 16, "-o", tmp_path / "frames"]
    process = gate.start_command(*arguments, env=os.environ | {"TMPDIR": str(temporary_directory)})
    wait_until(gate.count_blocked_workers, process)
    children = psutil.Process(process.pid).children(recursive=True)
    assert children and list(temporary_directory.iterdir())
    send_signal(process.pid, signal_number)
    assert process.wait(PROCESS_TIMEOUT_S) != 0
    while any(map(is_running, children)):  # bounded by the test's timeout
        time.sleep(0.02)
    assert not list(temporary_directory.iterdir())


@pytest.mark.slow
def test_child_process_deletes_only_stale_directories(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    arguments = "earthshine.common.processes", None, SimpleQueue(), {}
    with closing(ChildProcess(*arguments)) as live:
        shutil.copytree(live.directory, f"{live.directory}-copy")  # with no lock holder
        ChildProcess(*arguments).close()
        assert list(tmp_path.iterdir()) == [live.directory]


def test_prelaunched_worker_is_acquired_or_killed():
    def list_children():
        return set(psutil.Process().children())

    other_children = list_children()
    with prelaunch_worker():
        prelaunched_pids = {child.pid for child in list_children() - other_children}
        with closing(acquire_worker()) as worker:
            assert worker.process.pid in prelaunched_pids
    with prelaunch_worker():
        assert list_children() - other_children
    assert not list_children() - other_children


def is_running(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


@pytest.mark.parametrize(
    ("omp_num_threads", "workers", "threads", "gpu_count", "expected"),
    [
        ("", None, None, 0, [1] * 8),
        ("", 1, None, 0, [8]),
        ("1", 1, None, 0, [1]),
        ("3,1", 2, None, 0, [3, 3]),
        ("1", None, 4, 0, [4, 4]),
        ("", None, None, 2, [1] * 4),
    ],
)
def test_pool_thread_counts(
    monkeypatch, tmp_path, omp_num_threads, workers, threads, gpu_count, expected
):
    thread_counts = []

    class FakeWorker:
        def __init__(self, job, slot, thread_count):
            thread_counts.append(thread_count)

        def wait_until_ready(self):
            return CyclesDevice("stub", gpu_count)

        render_shard = close = lambda *_: None

    monkeypatch.setattr(local, "WorkerProcess", FakeWorker)
    monkeypatch.setattr(system_resources.joblib, "cpu_count", lambda: 8)
    monkeypatch.setenv("SLURM_CPUS_PER_TASK", "8")
    monkeypatch.setenv("OMP_NUM_THREADS", omp_num_threads)
    local.render_locally(
        RenderJob(tmp_path, 100, 1, worker_bytes=1, thread_count=threads), workers, print
    )
    assert thread_counts == expected

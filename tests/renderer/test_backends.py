"""Every backend writes identical shards, also after processes are killed."""

import os
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil
import pytest
from distributed import Client
from frame_gate import PROCESS_TIMEOUT_S, FrameGate
from helpers import read_shard_bytes, start_cli_process, wait_until

import earthshine
from earthshine import Dataset
from earthshine.common import system_resources
from earthshine.common.errors import UserError
from earthshine.renderer.backends import local
from earthshine.renderer.backends.settings import split_overrides
from earthshine.renderer.backends.slurm_queue import check_jobs_can_start, list_queued_jobs
from earthshine.renderer.job import RenderJob

RENDER_ARGUMENTS = ["boxsat", "-n", 60, "--window", 128, "--set", "trace.shard_size=4"]


@pytest.fixture(scope="module")
def local_shards(tmp_path_factory):
    directory = tmp_path_factory.mktemp("local")
    assert (
        start_cli_process("render", *RENDER_ARGUMENTS, "-o", directory).wait(PROCESS_TIMEOUT_S) == 0
    )
    return read_shard_bytes(directory)


@pytest.fixture
def slurm(monkeypatch):
    """Runs Slurm's commands on the tests' own cluster, and never on one that the machine has."""
    if not shutil.which("sbatch"):
        pytest.skip("Slurm is not installed; Debian's packages are slurm-wlm and munge")
    configuration = Path(tempfile.gettempdir(), f"earthshine-slurm-{os.getuid()}", "slurm.conf")
    monkeypatch.setenv("SLURM_CONF", str(configuration))
    if (
        not configuration.exists()
        or b"UP"
        not in subprocess.run(["scontrol", "ping"], stdout=subprocess.PIPE, timeout=60).stdout
    ):
        pytest.skip("the tests' Slurm is not running; start it with `.ci/slurm start`")
    yield lambda *command: subprocess.check_output(
        command, text=True, timeout=PROCESS_TIMEOUT_S
    ).split()
    subprocess.run(["scancel", "--me"], check=True, timeout=PROCESS_TIMEOUT_S)


@pytest.fixture
def gate(tmp_path_factory):
    return FrameGate(tmp_path_factory.mktemp("gate"), first_blocked_frame=8)


@pytest.mark.slow
def test_concurrent_partitions_form_one_dataset(local_shards, run_cli, tmp_path):
    processes = [
        start_cli_process(
            "render", *RENDER_ARGUMENTS, "--shard", f"{i}/3", "--workers", 1, "-o", tmp_path
        )
        for i in (0, 2)
    ]
    assert [process.wait(PROCESS_TIMEOUT_S) for process in processes] == [0, 0]
    assert [shard.start for shard in Dataset(tmp_path).missing] == [4, 16, 28, 40, 52]
    assert run_cli("render", *RENDER_ARGUMENTS, "--shard", "99/100", "-o", tmp_path)[0] == 0
    assert run_cli("render", *RENDER_ARGUMENTS, "--shard", "1/3", "-o", tmp_path)[0] == 0
    assert read_shard_bytes(tmp_path) == local_shards


@pytest.mark.slow
def test_slurm_resumes_after_cancelled_jobs_and_logout(
    local_shards, slurm, gate, tmp_path, monkeypatch
):
    monkeypatch.setenv("SBATCH_PARTITION", "nowhere")
    monkeypatch.setenv("SBATCH_JOB_NAME", "other")
    monkeypatch.setenv("SBATCH_WAIT", "1")
    monkeypatch.setenv("TMPDIR", str(gate.directory))
    output_directory = tmp_path / "my frames; é"
    arguments = ["render", *RENDER_ARGUMENTS, "-o", output_directory, "--on", "slurm"]
    arguments += ["--set", "slurm={jobs: 3, cpus: 1, partition: test, time_min: 10, memory_gb: 2}"]
    first = gate.start_command(*arguments)
    wait_until(lambda: gate.count_blocked_workers() == 2, first)
    os.killpg(first.pid, signal.SIGHUP)
    first.wait(PROCESS_TIMEOUT_S)
    (pending_job,) = slurm("squeue", "-h", "--array", "-t", "PD", "-o", "%i")
    running_job, _ = slurm("squeue", "-h", "--array", "-t", "R", "-o", "%i")
    slurm("scancel", pending_job)  # first, or it would start on the free core
    slurm("scancel", running_job)
    monkeypatch.setenv("SQUEUE_PARTITION", "short")
    second = gate.start_command(*arguments, stderr=subprocess.PIPE, text=True)
    assert "scancel" in second.stderr.readline()
    gate.open()
    stderr = second.communicate(timeout=PROCESS_TIMEOUT_S)[1]
    assert second.returncode == 0 and read_shard_bytes(output_directory) == local_shards
    assert not list(gate.directory.glob("earthshine-*"))
    # It waited for the surviving job, and then submitted only the other partitions.
    assert stderr.count("Submitted") == 1 and "in 3 partitions" not in stderr
    logs = "".join(path.read_text() for path in output_directory.glob("slurm/*/*.out"))
    assert "(workers: 1, threads in each: 1)" in logs and "workers: 2" not in logs


@pytest.mark.slow
def test_slurm_job_requeues_at_time_limit(local_shards, slurm, gate, tmp_path):
    settings = "slurm={jobs: 1, cpus: 2, time_min: 5}"
    process = gate.start_command(
        "render", *RENDER_ARGUMENTS, "-o", tmp_path, "--on", "slurm", "--set", settings
    )
    wait_until(gate.count_blocked_workers, process)
    (job,) = slurm("squeue", "-h", "-t", "R", "-o", "%i")
    slurm("scancel", "--signal=USR2", job)  # what Slurm sends before a time limit or pre-emption
    wait_until(lambda: slurm("squeue", "-h", "-t", "PD", "-o", "%i") == [job], process)
    gate.open()
    # Left alone it waits two minutes. Started within the second that it stopped in, it is killed,
    # as the node takes its new credential for the revoked one.
    slurm("scontrol", "update", f"JobId={job}", "StartTime=now+2")
    assert (
        process.wait(timeout=PROCESS_TIMEOUT_S) == 0 and read_shard_bytes(tmp_path) == local_shards
    )
    (log,) = tmp_path.glob("slurm/*/*.out")
    assert "timed-out" in log.read_text() and log.read_text().count("Cycles renders") == 2


@pytest.mark.slow
@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--set", "slurm.partition=nowhere"], "partition"),
        (["--device", "metal"], "no such GPU"),
        (["--set", "slurm.partition=short"], "lower slurm.time_min"),
    ],
)
def test_slurm_reports_rejected_or_failed_jobs(slurm, run_cli, tmp_path, options, cause):
    arguments = ["boxsat", "-n", 1, "-o", tmp_path, "--on", "slurm", "--set", "slurm.cpus=1"]
    status, _, stderr = run_cli("render", *arguments, *options)
    assert status == 2 and cause in stderr.splitlines()[-1]
    assert not slurm("squeue", "-h", "-t", "PD")


def test_list_queued_jobs_includes_hidden_partitions(monkeypatch, tmp_path):
    """With a stub, because Slurm hides nothing from the user that it runs as."""
    squeue = tmp_path / "squeue"
    squeue.write_text(
        '#!/bin/sh\ncase "$*" in *--all*) echo "7|PENDING|hidden|2:00:00|JobHeldAdmin";; esac'
    )
    squeue.chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(UserError, match="scontrol release 7"):
        check_jobs_can_start(list_queued_jobs("earthshine"))


@pytest.mark.slow
def test_dask_repeats_no_finished_shard_after_worker_is_killed(local_shards, gate, tmp_path):
    def start_dask_process(program, *arguments):
        module = f"distributed.cli.dask_{program}"
        options = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
        options += ["--scheduler-file", tmp_path / "scheduler.json"]
        command = [sys.executable, "-m", module, *options, *arguments]
        return subprocess.Popen(command, start_new_session=True)

    cluster = [start_dask_process("scheduler", "--port", "0")]
    cluster += [start_dask_process("worker", "--nthreads", "1", "--no-nanny") for _ in range(2)]
    try:
        with Client(scheduler_file=tmp_path / "scheduler.json", timeout=90) as client:
            client.wait_for_workers(2, timeout=90)
            address = f"dask.address={client.scheduler.address}"
        process = gate.start_command(
            "render", *RENDER_ARGUMENTS, "-o", tmp_path / "frames", "--on", "dask", "--set", address
        )
        wait_until(lambda: gate.count_blocked_workers() == 2, process)
        os.killpg(cluster[1].pid, signal.SIGKILL)
        cluster[1].wait(PROCESS_TIMEOUT_S)
        gate.open()
        assert (
            process.wait(timeout=PROCESS_TIMEOUT_S) == 0
            and read_shard_bytes(tmp_path / "frames") == local_shards
        )
        assert sorted(gate.list_rendered_frames()) == list(range(60))
        assert not psutil.Process(cluster[2].pid).children()
    finally:
        for dask_process in cluster:
            dask_process.kill()


@pytest.mark.slow
def test_dask_local_cluster_listens_only_on_loopback(local_shards, gate, tmp_path):
    process = gate.start_command("render", *RENDER_ARGUMENTS, "-o", tmp_path, "--on", "dask")
    wait_until(gate.count_blocked_workers, process)
    sockets = psutil.Process(process.pid).net_connections()
    gate.open()
    assert {socket.laddr.ip for socket in sockets if socket.status == "LISTEN"} == {"127.0.0.1"}
    assert process.wait(PROCESS_TIMEOUT_S) == 0 and read_shard_bytes(tmp_path) == local_shards


def test_worker_count_fits_slurm_allocation(monkeypatch, tmp_path):
    monkeypatch.setattr(system_resources.joblib, "cpu_count", lambda: 64)
    job = RenderJob(tmp_path, 1000, 64, worker_bytes=2**28)
    monkeypatch.setenv("SLURM_CPUS_PER_TASK", "2")
    assert system_resources.get_available_cpu_count() == local.compute_max_worker_count(job) == 2
    monkeypatch.setenv("SLURM_CPUS_PER_TASK", "16")
    monkeypatch.setenv("SLURM_MEM_PER_NODE", "800")
    assert local.compute_max_worker_count(job) == 3


@pytest.mark.slow
def test_render_with_affinity_of_one_core_uses_one_thread(tmp_path):
    def bind_to_one_core():
        os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])

    arguments = ["boxsat", "-n", 2, "--window", 16, "--set", "trace.shard_size=1", "-o", tmp_path]
    process = start_cli_process(
        "render", *arguments, preexec_fn=bind_to_one_core, stderr=subprocess.PIPE, text=True
    )
    assert "(workers: 1, threads in each: 1)" in process.communicate(timeout=PROCESS_TIMEOUT_S)[1]


@pytest.mark.slow
def test_worker_loads_blender_with_affinity_of_its_thread_count(tmp_path):
    """Blender sizes its thread pool by the affinity at import, and its idle threads busy-wait."""
    stub = "import os; raise ImportError(f'CPU count {len(os.sched_getaffinity(0))}')"
    (tmp_path / "bpy.py").write_text(stub)
    environment = os.environ | {"PYTHONPATH": str(tmp_path)}
    arguments = ["render", "boxsat", "-n", 1, "--threads", 1, "-o", tmp_path / "frames"]
    process = start_cli_process(*arguments, env=environment, stderr=subprocess.PIPE, text=True)
    assert "(CPU count 1)" in process.communicate(timeout=PROCESS_TIMEOUT_S)[1]


def test_split_overrides_reads_backend_settings_as_text():
    recipe, settings = split_overrides(
        ["slurm.account=0123", "sun=off", "slurm={cpus: 8}"], "slurm"
    )
    assert (recipe, settings.slurm.account, settings.slurm.cpus) == (["sun=off"], "0123", 8)


@pytest.mark.parametrize(
    ("options", "expected_text"),
    [
        (["--shard", "3/3"], "0 to N - 1"),
        (["--timeout", "0"], "--timeout 0"),
        (["--threads", "0"], "--threads"),
        (["--on", "pbs"], "local, slurm, dask"),
        (["--set", "slurm.cpus=8"], "--on slurm"),
        (["--on", "slurm", "--set", "slurm.acount=x"], "nearest is 'account'"),
        (["--on", "slurm", "--set", 'slurm.account="x\\necho y"'], "account"),
        (["--on", "slurm", "--set", "slurm.time_min=1:00:00"], "time_min"),
    ],
)
def test_render_rejects_invalid_backend_option(
    run_cli_expecting_error, tmp_path, options, expected_text
):
    assert expected_text in run_cli_expecting_error(
        "render", "boxsat", "-o", tmp_path / "frames", *options
    )
    assert not (tmp_path / "frames").exists()


@pytest.mark.slow
def test_render_kills_blender_that_hangs_at_exit(tmp_path):
    def register_hang_at_exit(frame, rng):
        import atexit

        atexit.register(time.sleep, 3600)
        return frame

    earthshine.render(
        "boxsat", out=tmp_path, frames=1, window=16, randomizers=[register_hang_at_exit]
    )
    command_lines = [
        " ".join(child.cmdline())
        for child in psutil.Process().children()
        if child.status() != "zombie"
    ]
    assert not [line for line in command_lines if "renderer.worker" in line]

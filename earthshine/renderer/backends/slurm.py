"""Rendering in a Slurm job array. Each job runs the local pool on one partition of the shards."""

import logging
import shutil
import signal
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import submitit

from earthshine.common.errors import UserError
from earthshine.common.file_io import compute_short_digest
from earthshine.renderer.backends.local import render_locally
from earthshine.renderer.backends.settings import SlurmSettings
from earthshine.renderer.backends.slurm_queue import (
    check_jobs_can_start,
    hide_conflicting_variables,
    list_queued_jobs,
)
from earthshine.renderer.job import RenderJob

log = logging.getLogger(__name__)

_LOG_DIRECTORY_NAME = "slurm"
_MAX_REQUEUE_COUNT = 100
_POLL_INTERVAL_RANGE_S = (1, 30)  # initial and maximum; the interval grows to limit scheduler load


class _SlurmArrayTask(submitit.helpers.Checkpointable):
    """Checkpointable, so it is also requeued at its time limit. The shards are the checkpoint."""

    def __call__(self, job: RenderJob, workers: int | None) -> None:
        logging.basicConfig(level="INFO", format="%(message)s")
        # submitit ignores SIGTERM, so a cancelled job would restart its workers until SIGKILL.
        signal.signal(signal.SIGTERM, lambda *_: sys.exit(128 + signal.SIGTERM))
        render_locally(job, workers, lambda frame_count: None)


def render_on_slurm(
    job: RenderJob, settings: SlurmSettings, workers: int | None, advance: Callable[[int], None]
) -> None:
    """Submit jobs for the missing shards, unless some are queued, and wait for all shards."""
    name = "earthshine-" + compute_short_digest(
        f"{job.directory} {job.partition_index}".encode(), 8
    )
    log_directory = job.directory / _LOG_DIRECTORY_NAME / name
    missing_at_submission = None
    missing_count = _count_missing_frames(job)
    start_time = time.monotonic()
    logged_reasons = {"None"}
    log.info("The jobs continue if this command ends. To stop them too: scancel --name %s", name)
    while missing_count:
        queued = list_queued_jobs(name)  # first, so that a job that has just ended is counted
        missing_count, previous_count = _count_missing_frames(job), missing_count
        advance(previous_count - missing_count)
        if missing_count and queued and all(queued_job.is_pending for queued_job in queued):
            check_jobs_can_start(queued)
            if (reason := queued[0].reason) not in logged_reasons:
                logged_reasons.add(reason)
                log.info("The Slurm jobs are pending (%s)", reason)
        if missing_count and not queued:
            if missing_count == missing_at_submission:
                raise UserError(
                    f"the Slurm jobs ended with no new shard ({_read_last_log_line(log_directory)})"
                )
            _submit_job_array(job, settings, workers, name, log_directory)
            missing_at_submission = missing_count
        min_interval_s, max_interval_s = _POLL_INTERVAL_RANGE_S
        interval_s = min(min_interval_s + (time.monotonic() - start_time) / 30, max_interval_s)
        time.sleep(interval_s if missing_count else 0)


def check_slurm(directory: Path) -> None:
    if not shutil.which("sbatch"):
        raise UserError("--on slurm: there is no sbatch here; run this on a cluster's login node")
    if set(str(directory.resolve())) & set("%\\\n'\""):
        raise UserError(
            f"{directory}: Slurm cannot log to a path with %, \\ or quotes; choose another"
        )


def _count_missing_frames(job: RenderJob) -> int:
    for directory in filter(Path.is_dir, (job.directory / "layers", job.directory / "labels")):
        # NFS caches a directory listing for up to a minute, unless this machine writes to it.
        tempfile.NamedTemporaryFile(dir=directory, prefix=".").close()  # noqa: SIM115
    return sum(map(len, job.list_missing_shards()))


def _submit_job_array(
    job: RenderJob, settings: SlurmSettings, workers: int | None, name: str, log_directory: Path
) -> None:
    partitions = job.split_partitions(settings.jobs)
    executor = submitit.SlurmExecutor(log_directory, max_num_timeout=_MAX_REQUEUE_COUNT)
    executor.update_parameters(
        job_name=name,
        time=settings.time_min,
        signal_delay_s=30,
        ntasks_per_node=1,
        cpus_per_task=settings.cpus,
        gpus_per_node=settings.gpus or None,
        mem=f"{round(1024 * settings.memory_gb)}M" if settings.memory_gb else None,
        partition=settings.partition,
        account=settings.account,
        qos=settings.qos,
        array_parallelism=len(partitions),
        stderr_to_stdout=True,
        srun_args=[f"--cpus-per-task={settings.cpus}"],  # some versions do not pass it on
        additional_parameters={"requeue": True},
    )
    try:
        with hide_conflicting_variables(settings):
            first_job, *_ = executor.map_array(
                _SlurmArrayTask(), partitions, [workers] * len(partitions)
            )
    except submitit.core.utils.FailedJobError as error:
        raise UserError(f"{str(error).strip()}; check the slurm.* settings") from error
    log.info(
        "Submitted Slurm job %s, in %d partitions",
        first_job.job_id.partition("_")[0],
        len(partitions),
    )


def _read_last_log_line(log_directory: Path) -> str:
    files = sorted(log_directory.glob("*.out"), key=lambda path: path.stat().st_mtime)
    if not files:
        return f"no log was written; check that the nodes can access {log_directory}"
    lines = [line for line in files[-1].read_text(errors="replace").splitlines() if line.strip()]
    job_lines = [line for line in lines if not line.startswith(("srun", "submitit"))]
    return f"{files[-1]} ends: {(job_lines or ['nothing'])[-1]}"

"""Queries of a render's Slurm jobs, independent of the defaults in the user's environment."""

import getpass
import os
import re
import subprocess
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

from earthshine.common.errors import UserError
from earthshine.renderer.backends.settings import SlurmSettings

_COMMAND_TIMEOUT_S = 180

# sbatch prefers these variables to a job script's options. Each name follows `SBATCH_`.
_SCRIPT_VARIABLES = (
    *("JOB_NAME", "TIMELIMIT", "SIGNAL", "CPUS_PER_GPU", "ARRAY_INX", "NO_REQUEUE"),
    *("OUTPUT", "ERROR", "OPEN_MODE", "WAIT"),
)
_VARIABLES_BY_SETTING = {
    "partition": ("PARTITION",),
    "account": ("ACCOUNT",),
    "qos": ("QOS",),
    "memory_gb": ("MEM_PER_NODE", "MEM_PER_CPU", "MEM_PER_GPU"),
    "gpus": ("GRES", "GPUS", "GPUS_PER_NODE", "GPUS_PER_SOCKET", "GPUS_PER_TASK"),
}

# Slurm accepts jobs with these reasons, and never starts them.
_REMEDIES_BY_REASON = {
    r"PartitionTimeLimit|\w*MaxWallDurationPerJob\w*": "lower slurm.time_min",
    r"InvalidAccount|AccountNotAllowed": "change slurm.account",
    r"InvalidQOS|QOSNotAllowed": "change slurm.qos",
    r"PartitionConfig|PartitionNodeLimit|BadConstraints": "change slurm.partition or slurm.cpus",
    r"QOSMin\w+|\w*Max\w+Per(Job|Node|Limit)\w*": "change slurm.cpus, .gpus or .memory_gb",
}


@dataclass(frozen=True)
class QueuedJob:
    job_id: str
    state: str
    partitions: str
    time_limit: str
    reason: str

    @property
    def is_pending(self) -> bool:
        return self.state == "PENDING"


def list_queued_jobs(name: str) -> list[QueuedJob]:
    """Return this user's unfinished jobs called `name`, also those in hidden partitions."""
    options = ["--all", "--noheader", "--format=%F|%T|%P|%l|%r", f"--user={getpass.getuser()}"]
    lines = _run_command("squeue", *options, f"--name={name}").splitlines()
    return [QueuedJob(*line.split("|", 4)) for line in lines if "|" in line]


def check_jobs_can_start(pending_jobs: Sequence[QueuedJob]) -> None:
    """Raise `UserError` if Slurm will never start any of `pending_jobs`."""
    job, job_ids = pending_jobs[0], sorted({job.job_id for job in pending_jobs})
    if all(re.search("[Hh]eld|JobHold", job.reason) for job in pending_jobs):
        raise UserError(
            f"Slurm holds the jobs ({job.reason}); run `scontrol release {','.join(job_ids)}` "
            "or cancel them, and run the command again"
        )
    if all(map(_find_remedy, pending_jobs)):
        _run_command("scancel", *job_ids)
        raise UserError(
            f"Slurm would never start the jobs ({job.reason}, with a time limit of "
            f"{job.time_limit} in partition {job.partitions}), so they are cancelled; "
            f"{_find_remedy(job)}"
        )


@contextmanager
def hide_conflicting_variables(settings: SlurmSettings) -> Iterator[None]:
    """Unset the `SBATCH_*` variables that would override the job script. The others still apply."""
    suffixes = list(_SCRIPT_VARIABLES)
    for setting, variables in _VARIABLES_BY_SETTING.items():
        suffixes += variables if getattr(settings, setting) is not None else ()
    names = os.environ.keys() & {f"SBATCH_{suffix}" for suffix in suffixes}
    hidden = {name: os.environ.pop(name) for name in names}
    try:
        yield
    finally:
        os.environ.update(hidden)


def _find_remedy(job: QueuedJob) -> str | None:
    if "," in job.partitions:  # the reason is of one partition, and another may start the job
        return None
    matches = (key for key in _REMEDIES_BY_REASON if re.fullmatch(key, job.reason))
    return _REMEDIES_BY_REASON.get(next(matches, ""))


def _run_command(*command: str) -> str:
    """Return the stdout of squeue or scancel, without the filters that variables would add."""
    environment = {
        name: value
        for name, value in os.environ.items()
        if not name.startswith(("SQUEUE_", "SCANCEL_"))
    }
    if clusters := os.environ.get("SBATCH_CLUSTERS"):
        environment.setdefault("SLURM_CLUSTERS", clusters)
    try:
        result = subprocess.run(
            command, capture_output=True, text=True, env=environment, timeout=_COMMAND_TIMEOUT_S
        )
    except subprocess.TimeoutExpired:
        cause = f"{command[0]} did not answer in {_COMMAND_TIMEOUT_S} s"
    else:
        if not result.returncode:
            return result.stdout
        cause = result.stderr.strip()
    raise UserError(f"{cause}; run the command again once Slurm answers")

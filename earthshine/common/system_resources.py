"""The CPUs, memory and threads available to this process."""

import ctypes
import os
import platform
import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import joblib
import psutil
from threadpoolctl import ThreadpoolController


@dataclass(frozen=True)
class CyclesDevice:
    """The CPU or the GPU that Cycles renders on."""

    name: str
    gpu_count: int
    """The number of GPUs of this type; 0 for the CPU."""


def get_available_cpu_count() -> int:
    """Return the core count of this process's allocation, which may be less than the node's."""
    allocated = os.environ.get("SLURM_CPUS_PER_TASK") or os.environ.get("SLURM_CPUS_ON_NODE")
    # joblib accounts for CPU affinity and cgroup quotas.
    return min(joblib.cpu_count(), int(allocated or sys.maxsize))


def choose_thread_count(process_count: int = 1) -> int:
    """Return the threads for each of `process_count` processes: at most OMP_NUM_THREADS."""
    thread_count = max(1, get_available_cpu_count() // process_count)
    limit = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()  # it may be a list
    return min(thread_count, int(limit) or thread_count) if limit.isdecimal() else thread_count


def get_available_memory_bytes() -> int:
    """Return the available memory, capped by the limits of a Slurm job or a container."""
    limits = [psutil.virtual_memory().available, *_read_cgroup_memory_limits()]
    for name, count in (
        ("SLURM_MEM_PER_NODE", 1),
        ("SLURM_MEM_PER_CPU", get_available_cpu_count()),
    ):
        limits.append(int(os.environ.get(name, 0)) * count * 2**20)
    return min(filter(None, limits))


def _read_cgroup_memory_limits() -> list[int]:
    """Return the limits, in bytes, of this process's cgroups (v1 or v2) and their ancestors."""
    listing, root = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")
    groups = (
        [line.split(":", 2)[2] for line in listing.read_text().splitlines()]
        if listing.exists()
        else []
    )
    directories = {
        directory
        for group in groups
        for leaf in [Path(group[1:])]
        for directory in (leaf, *leaf.parents)
    }
    files = [root / directory / "memory.max" for directory in directories]
    files += [root / "memory" / directory / "memory.limit_in_bytes" for directory in directories]
    texts = [file.read_text().strip() for file in files if os.access(file, os.R_OK)]
    return [int(text) for text in texts if text.isdigit()]


@contextmanager
def limit_cpu_affinity(cpu_count: int) -> Iterator[None]:
    """Restrict the CPU affinity, so that thread pools created in the block have that size."""
    if not hasattr(os, "sched_setaffinity"):
        yield
        return
    allowed = os.sched_getaffinity(0)
    current_cpu = psutil.Process().cpu_num()
    os.sched_setaffinity(0, sorted(allowed, key=lambda cpu: cpu != current_cpu)[:cpu_count])
    try:
        yield
    finally:
        for thread in psutil.Process().threads():
            with suppress(ProcessLookupError):
                os.sched_setaffinity(thread.id, allowed)


def configure_malloc() -> None:
    """Make glibc reuse large freed blocks, which avoids page faults in every training step."""
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_threshold, arena_max = -1, -3, -8
        # Only the main arena obeys the thresholds, so threads must not get arenas of their own.
        for parameter, value in ((trim_threshold, 2**30), (mmap_threshold, 2**30), (arena_max, 1)):
            ctypes.CDLL(None).mallopt(parameter, value)


def limit_blas_threads() -> AbstractContextManager[object]:
    """Use one BLAS thread: more do not speed up small matrices, and spin on torch's cores."""
    return _get_threadpool_controller().limit(limits=1, user_api="blas")


@cache
def _get_threadpool_controller() -> ThreadpoolController:
    return ThreadpoolController()

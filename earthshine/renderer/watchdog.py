"""Distinguishes a hung worker from a slow one."""

from contextlib import suppress

import psutil

_MIN_CPU_FRACTION = 0.002  # of one core; a process that polls in a loop uses less
_POLLS_PER_TIMEOUT = 30


class Watchdog:
    """Detects a process that reports no progress and is either idle or in an endless loop.

    Time is counted in polls, so the time for which the whole command is suspended does not count.
    """

    def __init__(self, pid: int, idle_timeout_s: float, busy_timeout_s: float) -> None:
        """`busy_timeout_s` counts only the time in which the process is on a CPU."""
        self._pid, self._idle_timeout_s, self._busy_timeout_s = pid, idle_timeout_s, busy_timeout_s
        self.poll_interval_s = idle_timeout_s / _POLLS_PER_TIMEOUT
        self.record_progress()

    def record_progress(self) -> None:
        self._idle_poll_count, self._busy_s = 0, 0.0
        self._cpu_s: float | None = None
        self._busy_s_when_active = 0.0

    def poll(self) -> str | None:
        """Call after each `poll_interval_s` without progress. Return how it hangs, or None."""
        cpu_s, previous_cpu_s = measure_cpu_seconds(self._pid), self._cpu_s
        self._cpu_s = cpu_s
        if previous_cpu_s is not None:  # the limit counts many busy threads as one
            self._busy_s += min(abs(cpu_s - previous_cpu_s), self.poll_interval_s)
        self._idle_poll_count += 1
        if self._busy_s - self._busy_s_when_active > _MIN_CPU_FRACTION * self._idle_timeout_s:
            self._idle_poll_count, self._busy_s_when_active = 0, self._busy_s
        if self._idle_poll_count >= _POLLS_PER_TIMEOUT:
            return f"it was idle for {self._idle_timeout_s:g} s"
        if self._busy_s > self._busy_timeout_s:
            return f"it computed for {self._busy_timeout_s:.0f} s without progress"
        return None


def measure_cpu_seconds(pid: int) -> float:
    """Return the CPU time of a process and its descendants, such as a GPU kernel's compiler."""
    cpu_s = 0.0
    with suppress(psutil.NoSuchProcess):
        root = psutil.Process(pid)
        for process in (root, *root.children(recursive=True)):
            with suppress(psutil.NoSuchProcess):
                times = process.cpu_times()
                cpu_s += times.user + times.system + times.children_user + times.children_system
    return cpu_s

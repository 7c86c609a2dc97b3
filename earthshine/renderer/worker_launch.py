"""Launching a worker before its job is known. This module imports no large library."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from queue import SimpleQueue

from earthshine.common.processes import ChildProcess, MessageQueue

_ENVIRONMENT = dict.fromkeys(
    ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "OPENCV_FOR_THREADS_NUM"), "1"
)


class WorkerChild(ChildProcess):
    """A worker that imports its libraries, and then waits for `assign_job`."""

    def __init__(self) -> None:
        self.messages: MessageQueue = SimpleQueue()
        self._log = tempfile.TemporaryFile()  # noqa: SIM115
        super().__init__("earthshine.renderer.worker", None, self.messages, _ENVIRONMENT, self._log)
        self.last_log_line = ""
        """Set by `close`."""

    def assign_job(self, payload: object) -> None:
        self.write_payload(payload)
        self.send("the payload is written")

    def close(self) -> None:
        super().close()
        if not self._log.closed:
            with self._log:
                self._log.seek(0)
                text = self._log.read().decode(errors="replace")
            self.last_log_line = text.strip().rpartition("\n")[2]


_prelaunched_workers: list[WorkerChild] = []


@contextmanager
def prelaunch_worker() -> Iterator[None]:
    """Launch the block's first worker now, so that its imports overlap with the caller's."""
    _prelaunched_workers.append(WorkerChild())
    try:
        yield
    finally:
        while _prelaunched_workers:
            _prelaunched_workers.pop().close()


def acquire_worker() -> WorkerChild:
    """Return the prelaunched worker if it is still unused, and otherwise a new one."""
    with suppress(IndexError):
        return _prelaunched_workers.pop()
    return WorkerChild()

"""The parent's handle to a worker. A crash or hang in Blender loses at most one shard's work."""

import logging
import threading
from collections.abc import Callable, Iterator
from queue import Empty
from typing import Any

from earthshine.common.errors import UserError
from earthshine.common.system_resources import CyclesDevice
from earthshine.dataset_tools.shards import get_labels_path, get_passes_path
from earthshine.renderer.job import RenderJob, WorkerEvent
from earthshine.renderer.watchdog import Watchdog
from earthshine.renderer.worker_launch import acquire_worker

log = logging.getLogger(__name__)

_MAX_ATTEMPTS = 2


class WorkerProcess:
    def __init__(self, job: RenderJob, slot: int, thread_count: int) -> None:
        """`slot` is the worker's index on its machine, which selects its GPU."""
        self._job, self._payload = job, (job, slot, thread_count)
        self._lock, self._is_closed = threading.Lock(), False
        self._device: CyclesDevice | None = None
        self._start()

    def wait_until_ready(self) -> CyclesDevice:
        """Return the device that the worker renders on."""
        for _ in range(_MAX_ATTEMPTS):
            if self._device or next(self._receive_messages(), None):
                assert self._device
                return self._device
            cause = self._restart()
        raise UserError(f"Blender stopped {_MAX_ATTEMPTS} times as it started ({cause})")

    def render_shard(self, shard: range, advance: Callable[[int], None]) -> None:
        """Render `shard`, unless it is on disk. `advance` gets each change in the frame count."""
        for _ in range(_MAX_ATTEMPTS):
            if all(
                get_path(self._job.directory, shard).exists()
                for get_path in (get_labels_path, get_passes_path)
            ):
                advance(len(shard))
                return
            frame_count = self._try_render_shard(shard, advance)
            if frame_count is None:
                return
            advance(-frame_count)
            cause = self._restart()
        frame_index = shard.start + (frame_count or 0)
        raise UserError(
            f"Blender stopped {_MAX_ATTEMPTS} times, last at frame {frame_index} "
            f"({cause}); finished shards are kept, so run the command again to resume"
        )

    def close(self) -> None:
        """Kill the worker. Another thread that is in `render_shard` gets a `UserError`."""
        with self._lock:
            self._is_closed = True
            self._child.close()

    def _start(self) -> None:
        self._hang_reason: str | None = None
        self._child = acquire_worker()
        self._child.assign_job(self._payload)

    def _try_render_shard(self, shard: range, advance: Callable[[int], None]) -> int | None:
        """Return None on success, or the number of frames rendered before a crash or hang."""
        self._child.send(shard)
        frame_count = 0
        for message in self._receive_messages():
            if message is WorkerEvent.SHARD_DONE:
                return None
            if message is WorkerEvent.FRAME_DONE:
                frame_count += 1
                advance(1)
        return frame_count

    def _receive_messages(self) -> Iterator[Any]:
        """Yield the worker's messages until it exits or hangs."""
        process, job = self._child.process, self._job
        watchdog = Watchdog(process.pid, job.timeout_s, job.busy_timeout_s)
        while not self._hang_reason:
            try:
                _, message = self._child.messages.get(timeout=watchdog.poll_interval_s)
            except Empty:
                self._hang_reason = watchdog.poll()
                continue
            if message is None:
                return
            if isinstance(message, Exception):
                raise UserError(str(message))
            if isinstance(message, CyclesDevice):
                if self._device not in (None, message):
                    log.warning("A restarted Blender renders on %s", message.name)
                self._device = message
            watchdog.record_progress()
            yield message

    def _restart(self) -> str:
        """Return why the old process stopped: its hang, or else the last line of its log."""
        with self._lock:
            if self._is_closed:
                raise UserError("the render was stopped; run the command again to resume")
            self._child.close()
            cause = self._child.last_log_line
            if self._hang_reason:
                log.warning("Killed a hung Blender: %s", self._hang_reason)
                cause = f"{self._hang_reason}; raise --timeout if that is normal"
            self._start()
            return cause

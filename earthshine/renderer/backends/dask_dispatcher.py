"""Assigning shards to Dask's workers.

The client does this, and not Dask's scheduler, because the number of Blenders on a host depends on
its GPUs, and because Dask recomputes the results that a dead worker held.
"""

import logging
import uuid
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import count, islice
from queue import Empty, SimpleQueue
from time import monotonic

from distributed import Client, Future, KilledWorker
from distributed.comm import get_address_host

from earthshine.common.errors import UserError
from earthshine.common.system_resources import CyclesDevice
from earthshine.renderer.backends.dask_tasks import ShardTask
from earthshine.renderer.backends.local import WORKERS_PER_GPU
from earthshine.renderer.job import RenderJob

log = logging.getLogger(__name__)

RPC_TIMEOUT_S = 60
_POLL_INTERVAL_S = 2
_MAX_WORKER_DEATHS = 4  # for one shard


@dataclass
class DaskWorker:
    host: str
    thread_count: int
    slots: tuple[int, ...] = ()
    """The indices of its Blenders among those of its host."""
    shards: dict[Future, range | None] = field(default_factory=dict)
    """What is submitted to it. None stands for the task that finds the host's device."""


def assign_slots(workers: list[DaskWorker], max_slot_count: int | None) -> None:
    """Give each thread of one host's `workers` an unused index below `max_slot_count`."""
    used_slots = {slot for worker in workers for slot in worker.slots}
    free_slots = (slot for slot in islice(count(), max_slot_count) if slot not in used_slots)
    for worker in workers:
        worker.slots += tuple(islice(free_slots, worker.thread_count - len(worker.slots)))


class Dispatcher:
    def __init__(self, client: Client, job: RenderJob, workers_per_host: int | None) -> None:
        self._client, self._job, self._workers_per_host = client, job, workers_per_host
        self.render_id = uuid.uuid4().hex
        self._pending = deque(job.list_missing_shards())
        self._workers: dict[str, DaskWorker] = {}
        self._devices: dict[str, CyclesDevice] = {}
        """By host."""
        self._finished: SimpleQueue[tuple[DaskWorker, Future]] = SimpleQueue()
        self._death_counts: Counter[range | None] = Counter()

    def render_shards(self, advance: Callable[[int], None], timeout_s: float) -> None:
        """Return when all shards are on disk. `timeout_s` limits each wait for a first worker."""
        next_poll = 0.0
        while self._pending or any(
            any(worker.shards.values()) for worker in self._workers.values()
        ):
            if monotonic() >= next_poll:
                self._update_workers(self._wait_for_workers(timeout_s))
                next_poll = monotonic() + _POLL_INTERVAL_S
            self._submit_tasks()
            with suppress(Empty):
                self._collect_result(*self._finished.get(timeout=_POLL_INTERVAL_S), advance)
                while True:
                    self._collect_result(*self._finished.get_nowait(), advance)

    def cancel_tasks(self) -> None:
        for worker in self._workers.values():
            for future in worker.shards:
                future.release()

    def _wait_for_workers(self, timeout_s: float) -> Mapping[str, int]:
        """Return each worker's thread count by address."""
        if thread_counts := self._client.nthreads(callback_timeout=RPC_TIMEOUT_S):
            return thread_counts
        log.warning("The Dask cluster has no worker; waiting up to %g s for one", timeout_s)
        # An adaptive cluster starts a worker only for a pending task.
        future = self._client.submit(int, pure=False)
        try:
            future.result(timeout_s)
        except TimeoutError as error:
            raise UserError(
                f"the Dask cluster had no worker for {timeout_s:g} s (dask.timeout_s); finished "
                "shards are kept, so start workers and run the command again"
            ) from error
        return self._client.nthreads(callback_timeout=RPC_TIMEOUT_S)

    def _update_workers(self, thread_counts: Mapping[str, int]) -> None:
        for address in self._workers.keys() - thread_counts.keys():
            worker = self._workers.pop(address)
            for future in list(worker.shards):
                self._requeue_shard(worker.shards.pop(future))
                future.release()
        for address in sorted(thread_counts.keys() - self._workers.keys()):
            self._workers[address] = DaskWorker(get_address_host(address), thread_counts[address])

    def _requeue_shard(self, shard: range | None) -> None:
        if shard is None:
            return
        self._death_counts[shard] += 1
        if self._death_counts[shard] >= _MAX_WORKER_DEATHS:
            raise UserError(
                f"Dask's workers keep dying, last at frame {shard.start}; finished shards are "
                "kept, so see their logs and run the command again"
            )
        self._pending.appendleft(shard)

    def _submit_tasks(self) -> None:
        by_host: defaultdict[str, dict[str, DaskWorker]] = defaultdict(dict)
        for address, worker in self._workers.items():
            by_host[worker.host][address] = worker
        for host, workers in by_host.items():
            if device := self._devices.get(host):
                max_slot_count = (
                    self._workers_per_host or WORKERS_PER_GPU * device.gpu_count or None
                )
                assign_slots(list(workers.values()), max_slot_count)
            elif not any(worker.shards for worker in workers.values()):
                self._submit_task(next(iter(workers)), None)
        self._submit_shards(tasks_per_slot=1)
        # A backlog makes an adaptive cluster grow. Near the end it would leave Blenders idle.
        if len(self._pending) > 2 * sum(len(worker.slots) for worker in self._workers.values()):
            self._submit_shards(tasks_per_slot=2)

    def _submit_shards(self, tasks_per_slot: int) -> None:
        for address, worker in self._workers.items():
            while self._pending and len(worker.shards) < tasks_per_slot * len(worker.slots):
                self._submit_task(address, self._pending.popleft())

    def _submit_task(self, address: str, shard: range | None) -> None:
        worker = self._workers[address]
        task = ShardTask(self._job, self.render_id, worker.slots or (0,), shard)
        future = self._client.submit(task, key=f"render-{uuid.uuid4().hex}", workers=[address])
        worker.shards[future] = shard
        future.add_done_callback(lambda _: self._finished.put((worker, future)))

    def _collect_result(
        self, worker: DaskWorker, future: Future, advance: Callable[[int], None]
    ) -> None:
        if future not in worker.shards:
            return
        shard = worker.shards.pop(future)
        try:
            if shard and future.status == "finished":
                advance(len(shard))
            elif future.status in ("lost", "pending"):
                self._requeue_shard(shard)
            else:  # a host's device, or else an error, which this raises
                self._devices[worker.host] = device = future.result(RPC_TIMEOUT_S)
                log.info("Host %s: Cycles renders on %s", worker.host, device.name)
        except (KilledWorker, TimeoutError):
            self._requeue_shard(shard)
        finally:
            future.release()

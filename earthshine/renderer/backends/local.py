"""The local pool of worker processes."""

import logging
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import ExitStack, closing

from earthshine.common.system_resources import (
    choose_thread_count,
    get_available_cpu_count,
    get_available_memory_bytes,
)
from earthshine.renderer.job import RenderJob
from earthshine.renderer.worker_process import WorkerProcess

log = logging.getLogger(__name__)

WORKERS_PER_GPU = 2  # one renders while the other encodes its frame


def compute_max_worker_count(job: RenderJob) -> int:
    """Return how many workers fit in the cores and memory. Workers scale better than threads."""
    return max(
        1,
        min(
            get_available_cpu_count() // (job.thread_count or 1),
            get_available_memory_bytes() // job.worker_bytes,
        ),
    )


def render_locally(job: RenderJob, workers: int | None, advance: Callable[[int], None]) -> None:
    if not (shards := job.list_missing_shards()):
        return
    worker_count = min(workers or compute_max_worker_count(job), len(shards))
    thread_count = job.thread_count or choose_thread_count(worker_count)
    pending_shards = iter(shards)

    def render_pending_shards(worker: WorkerProcess) -> None:
        for shard in pending_shards:
            worker.render_shard(shard, advance)

    with ExitStack() as stack:

        def start_worker(slot: int) -> WorkerProcess:
            return stack.enter_context(closing(WorkerProcess(job, slot, thread_count)))

        # Only a started worker can detect GPUs, which need fewer workers than the cores would.
        pool = [start_worker(slot) for slot in range(min(worker_count, WORKERS_PER_GPU))]
        device = pool[0].wait_until_ready()
        if device.gpu_count and not workers:
            worker_count = min(worker_count, WORKERS_PER_GPU * device.gpu_count)
        pool += [start_worker(slot) for slot in range(len(pool), worker_count)]
        message = "Cycles renders on %s (workers: %d, threads in each: %d)"
        log.info(message, device.name, worker_count, thread_count)
        executor = ThreadPoolExecutor(worker_count)
        stack.callback(executor.shutdown, wait=False)
        for future in as_completed(
            [executor.submit(render_pending_shards, worker) for worker in pool]
        ):
            future.result()

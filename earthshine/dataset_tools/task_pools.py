"""Pools for compositing tasks. Each yields the results of `function(*arguments)` in order."""

import os
import threading
import time
import warnings
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from joblib import Parallel, delayed

from earthshine.common.system_resources import limit_blas_threads

_PARENT_POLL_INTERVAL_S = 0.2


def map_in_processes[T](
    function: Callable[..., T], tasks: Iterable[tuple[Any, ...]], worker_count: int
) -> Generator[T]:
    """Scales to any number of cores, but each process takes seconds to import its libraries."""
    parallel = Parallel(
        worker_count,
        return_as="generator",
        initializer=_start_parent_watchdog,
        initargs=(os.getpid(),),
    )
    results = parallel(delayed(function)(*arguments) for arguments in tasks)
    try:
        for result in results:  # noqa: UP028, as `yield from` would close it outside the filter
            yield result
    finally:
        with warnings.catch_warnings(action="ignore"):  # joblib reports the cancelled tasks
            results.close()


def map_in_threads[T](
    function: Callable[..., T], tasks: Iterable[tuple[Any, ...]], worker_count: int
) -> Generator[T]:
    """Reuses this process's imports, but runs in parallel only where libraries release the GIL."""
    import torch

    thread_count = torch.get_num_threads()
    threads_per_worker = max(1, thread_count // worker_count)
    executor = ThreadPoolExecutor(
        worker_count, initializer=torch.set_num_threads, initargs=(threads_per_worker,)
    )
    try:
        with limit_blas_threads():
            yield from executor.map(lambda arguments: function(*arguments), tasks)
    finally:
        executor.shutdown(cancel_futures=True)
        torch.set_num_threads(thread_count)


def _start_parent_watchdog(parent_pid: int) -> None:
    """End this worker when its parent dies. Otherwise it would idle for five minutes."""

    def poll_parent() -> None:
        while os.getppid() == parent_pid:
            time.sleep(_PARENT_POLL_INTERVAL_S)
        os._exit(1)

    threading.Thread(target=poll_parent, daemon=True).start()

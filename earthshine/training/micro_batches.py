"""The gradient of one batch, accumulated over micro-batches.

On a CPU, each micro-batch runs in a thread of its own. That is faster than dividing each small
operator among the cores, and no thread spins while another process has its peer's core. On a GPU,
a batch is divided only if it does not fit in memory.
"""

import logging
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager, nullcontext
from copy import deepcopy
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from earthshine.data_pipeline.training_data import TrainingData
from earthshine.networks.base import Network

log = logging.getLogger(__name__)

_CPU_MICRO_BATCH_SIZE = 16
_MIN_MICRO_BATCH_SIZE = 4  # batch normalization needs several crops

MapFunction = Callable[..., Iterable[Any]]


class GradientResult(NamedTuple):
    loss_terms: dict[str, Tensor]
    gradients: list[Tensor]
    """For each of `GradientAccumulator.weights`."""
    batch_seconds: float
    """The host's time spent on building batches."""


def count_micro_batches(network: Network, batch_size: int, device: torch.device) -> int:
    """Return the initial number of micro-batches. It does not depend on the core count."""
    is_divided = device.type == "cpu" and network.has_per_crop_loss
    return max(1, batch_size // _CPU_MICRO_BATCH_SIZE) if is_divided else 1


@contextmanager
def start_worker_threads(max_count: int) -> Iterator[tuple[MapFunction, int]]:
    """Divide torch's threads among up to `max_count` workers. Yield their `map` and count."""
    thread_count = torch.get_num_threads()
    worker_count = min(max_count, thread_count)
    if worker_count == 1:
        yield map, 1
        return
    torch.set_num_threads(thread_count // worker_count)
    try:
        with ThreadPoolExecutor(
            worker_count, "training", torch.set_num_threads, (torch.get_num_threads(),)
        ) as executor:
            yield executor.map, worker_count
    finally:
        torch.set_num_threads(thread_count)


class GradientAccumulator:
    def __init__(
        self,
        network: Network,
        data: TrainingData,
        uses_bf16: bool,
        map_function: MapFunction = map,
        worker_count: int = 1,
    ) -> None:
        """`map_function` runs up to `worker_count` calls at a time."""
        self.weights = [weight for weight in network.parameters() if weight.requires_grad]
        self._data, self._uses_bf16, self._map_function = data, uses_bf16, map_function
        self._device = data.training.cache.device
        self._micro_batch_count = count_micro_batches(network, data.batch_size, self._device)
        self._replicas = [network, *(_replicate_network(network) for _ in range(worker_count - 1))]

    def compute_gradients(self, crop_size: int, rng: np.random.Generator) -> GradientResult:
        """Sample a batch, and return its mean loss terms and their gradient."""
        while True:
            try:
                return self._compute_in_workers(crop_size, rng)
            except torch.OutOfMemoryError:
                size = self._data.batch_size // (2 * self._micro_batch_count)
                if size < _MIN_MICRO_BATCH_SIZE or not self._replicas[0].has_per_crop_loss:
                    raise
            self._micro_batch_count *= 2
            log.info("%s is out of memory, so it takes %d crops at a time", self._device, size)

    def enable_autocast(self) -> AbstractContextManager[object]:
        """Return the context of a forward pass in the calling thread."""
        if not self._uses_bf16:
            return nullcontext()
        return torch.autocast(self._device.type, torch.bfloat16)

    def _compute_in_workers(self, crop_size: int, rng: np.random.Generator) -> GradientResult:
        count, worker_count = self._micro_batch_count, len(self._replicas)
        sizes = np.diff(np.arange(count + 1) * self._data.batch_size // count).tolist()
        micro_batches = list(zip(sizes, rng.spawn(count), strict=True))

        def run_worker(index: int) -> GradientResult:
            return _sum_results(
                self._run_micro_batch(self._replicas[index], size, crop_size, micro_batch_rng)
                for size, micro_batch_rng in micro_batches[index::worker_count]
            )

        result = _sum_results(self._map_function(run_worker, range(worker_count)))
        return result._replace(batch_seconds=result.batch_seconds / worker_count)

    def _run_micro_batch(
        self, network: Network, size: int, crop_size: int, rng: np.random.Generator
    ) -> GradientResult:
        start_time = time.monotonic()
        batch = self._data.training.sample_batch(size, crop_size, rng)
        batch_seconds = time.monotonic() - start_time
        with self.enable_autocast():
            terms = network.compute_loss(batch)
        losses = torch.stack(list(terms.values())) * (size / self._data.batch_size)
        gradients = torch.autograd.grad(losses.sum(), self.weights, materialize_grads=True)
        loss_terms = dict(zip(terms, losses.detach(), strict=True))
        return GradientResult(loss_terms, list(gradients), batch_seconds)


def _replicate_network(network: Network) -> Network:
    """Return a network with the same weight tensors, and its own batch normalization buffers."""
    shared = (*network.parameters(), *network.targets)
    return deepcopy(network, {id(item): item for item in shared})


def _sum_results(results: Iterable[GradientResult]) -> GradientResult:
    """Sum in order, so that the result does not depend on which thread finishes first."""
    remaining = iter(results)
    loss_terms, gradients, batch_seconds = next(remaining)
    for result in remaining:
        loss_terms = {name: term + result.loss_terms[name] for name, term in loss_terms.items()}
        gradients = list(torch._foreach_add(gradients, result.gradients))
        batch_seconds += result.batch_seconds
    return GradientResult(loss_terms, gradients, batch_seconds)

"""One optimizer step: from cached samples to new weights, with no read back from the device."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch
from torch import Tensor, distributed

from earthshine.data_pipeline.training_data import TrainingData
from earthshine.networks.base import Network
from earthshine.training.micro_batches import (
    GradientAccumulator,
    count_micro_batches,
    start_worker_threads,
)
from earthshine.training.muon import Muon
from earthshine.training.settings import TrainSettings


class TrainingStep:
    def __init__(
        self, data: TrainingData, accumulator: GradientAccumulator, optimizer: torch.optim.Optimizer
    ) -> None:
        self.optimizer = optimizer
        self.enable_autocast = accumulator.enable_autocast
        self._data, self._accumulator = data, accumulator

    def set_gradients(
        self, crop_size: int, rng: np.random.Generator
    ) -> tuple[dict[str, Tensor], float]:
        """Prepare `optimizer.step`. Return the loss terms, and the seconds spent on the batch."""
        self.optimizer.zero_grad()
        start_time = time.monotonic()
        self._data.training.cache.refresh(self._data.batch_size)
        refresh_seconds = time.monotonic() - start_time
        terms, gradients, batch_seconds = self._accumulator.compute_gradients(crop_size, rng)
        if distributed.is_initialized():
            _average_over_ranks(gradients)
        for weight, gradient in zip(self._accumulator.weights, gradients, strict=True):
            weight.grad = gradient
        return terms, refresh_seconds + batch_seconds


@contextmanager
def open_training_step(
    network: Network, data: TrainingData, settings: TrainSettings, uses_bf16: bool
) -> Iterator[TrainingStep]:
    """Yield the step of `network`, which is on the device of `data`, and run its threads."""
    device = data.training.cache.device
    micro_batch_count = count_micro_batches(network, data.batch_size, device)
    with start_worker_threads(micro_batch_count) as (map_function, worker_count):
        accumulator = GradientAccumulator(network, data, uses_bf16, map_function, worker_count)
        weights, rate, decay = network.parameters(), settings.learning_rate, settings.weight_decay
        optimizer: torch.optim.Optimizer
        if settings.optimizer == "muon":
            dtype = torch.bfloat16 if uses_bf16 and device.type != "cpu" else torch.float32
            optimizer = Muon(weights, rate, decay, dtype, map_function)
        else:
            optimizer = torch.optim.AdamW(weights, rate, weight_decay=decay, foreach=True)
        yield TrainingStep(data, accumulator, optimizer)


def _average_over_ranks(gradients: list[Tensor]) -> None:
    """Replace `gradients` with their means over all ranks, in one collective operation."""
    flat = torch.cat([gradient.flatten() for gradient in gradients])
    distributed.all_reduce(flat.div_(distributed.get_world_size()))
    parts = flat.split([gradient.numel() for gradient in gradients])
    torch._foreach_copy_(gradients, list(map(Tensor.view_as, parts, gradients)))

"""The Lightning module that trains any `Network`. An epoch is one checkpoint interval."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any, cast

import numpy as np
import torch
from lightning import LightningModule
from torch import Tensor

from earthshine.common.errors import UserError
from earthshine.data_pipeline.batch import Batch
from earthshine.data_pipeline.training_data import TrainingData
from earthshine.networks.base import Network
from earthshine.training.schedule import TimeSchedule
from earthshine.training.settings import TrainSettings
from earthshine.training.step import TrainingStep

_STEPS_PER_LOSS_READ = 25  # a read makes the host wait for the device


@dataclass
class TrainingProgress:
    """Totals that a checkpoint stores."""

    batch_seconds: float = 0.0
    sample_count: int = 0


@dataclass(frozen=True)
class _EpochIterable:
    """An iterable that Lightning can restart at every epoch."""

    iter_items: Callable[[], Iterator[Any]]

    def __iter__(self) -> Iterator[Any]:
        return self.iter_items()


class TrainingModule(LightningModule):
    def __init__(
        self,
        network: Network,
        settings: TrainSettings,
        schedule: TimeSchedule,
        data: TrainingData,
        step: TrainingStep,
        compute_validation_metrics: Callable[[Network, Batch], Iterable[tuple[str, float]]],
    ) -> None:
        super().__init__()
        self.automatic_optimization = False
        self.network = network
        self.settings = settings
        self.schedule = schedule
        self.totals = TrainingProgress()
        self.recent_loss: float | None = None
        """The mean loss of the steps that were last read from the device."""
        self._data = data
        self._step = step
        self._compute_validation_metrics = compute_validation_metrics
        self._unread_losses: defaultdict[str, list[Tensor]] = defaultdict(list)
        self._epoch_metrics: defaultdict[str, list[float]] = defaultdict(list)

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return self._step.optimizer

    def train_dataloader(self) -> _EpochIterable:
        return _EpochIterable(self._iter_crop_sizes)

    def val_dataloader(self) -> _EpochIterable:
        return _EpochIterable(lambda: self._data.iter_validation_batches(self._crop_size))

    def transfer_batch_to_device(self, batch: Any, device: Any, dataloader_idx: int) -> Any:
        return batch  # it was built on the device

    def on_train_start(self) -> None:
        self.schedule.restart_timer()

    def on_train_epoch_start(self) -> None:
        # A checkpoint holds no generator state, so each epoch seeds the generators.
        seeds = [self.settings.seed, self.global_rank, self.totals.sample_count]
        self._rng = np.random.default_rng(seeds)
        torch.manual_seed(int(self._rng.integers(2**63)))

    def training_step(self, crop_size: int) -> None:
        rate_factor = self.schedule.compute_rate_factor(self.global_step)
        for group in self._step.optimizer.param_groups:
            group["lr"] = self.settings.learning_rate * rate_factor
        terms, batch_seconds = self._step.set_gradients(crop_size, self._rng)
        cast(torch.optim.Optimizer, self.optimizers()).step()  # the wrapper counts `global_step`
        for name, term in terms.items():
            self._unread_losses[f"loss_{name}"].append(term)
        self.totals.sample_count += self._data.batch_size * self.trainer.world_size
        self.totals.batch_seconds += batch_seconds
        if self.global_step % _STEPS_PER_LOSS_READ == 0:
            self._read_losses()

    def on_validation_start(self) -> None:
        self._read_losses()

    def validation_step(self, batch: Batch) -> None:
        with self._step.enable_autocast():
            for name, value in self._compute_validation_metrics(self.network, batch):
                self._epoch_metrics[name].append(value)

    def pop_epoch_metrics(self) -> dict[str, float]:
        """Return the median of each loss term and validation metric since the last call."""
        self._read_losses()
        medians = {name: float(np.median(values)) for name, values in self._epoch_metrics.items()}
        self._epoch_metrics.clear()
        return medians

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        checkpoint["totals"] = {
            "seconds": self.schedule.elapsed_seconds,
            "batch_seconds": self.totals.batch_seconds,
            "samples": self.totals.sample_count,
        }

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        totals = checkpoint["totals"]
        self.totals = TrainingProgress(totals["batch_seconds"], totals["samples"])
        self.schedule.batch_count = checkpoint["global_step"]
        self.schedule.elapsed_seconds = totals["seconds"]
        self.schedule.restart_timer()

    def _read_losses(self) -> None:
        """Copy the pending losses to the host. Raise `UserError` if one is not finite."""
        if not self._unread_losses:
            return
        losses = {name: torch.stack(steps).tolist() for name, steps in self._unread_losses.items()}
        self._unread_losses.clear()
        losses = {"loss": np.sum(list(losses.values()), axis=0).tolist()} | losses
        for name, values in losses.items():
            self._epoch_metrics[name] += values
        self.recent_loss = float(np.mean(losses["loss"]))
        if not math.isfinite(self.recent_loss):
            raise UserError(
                f"the loss is not finite by step {self.global_step} with learning_rate="
                f"{self.settings.learning_rate:g}; lower it with --set learning_rate=..."
            )

    @property
    def _crop_size(self) -> int:
        settings = self.network.settings
        return settings.early_crop if self.schedule.is_early else settings.crop

    def _iter_crop_sizes(self) -> Iterator[int]:
        """Yield the crop size of each step of an epoch. The step builds its own batch."""
        while True:
            yield self._crop_size
            self.schedule.record_batch()
            if self.schedule.is_epoch_complete(self.current_epoch):
                return

"""Fitting one network to its `TrainingData`, with Lightning."""

import itertools
import logging
import math
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import replace

import numpy as np
from lightning import Trainer
from lightning.pytorch.strategies import DDPStrategy
from lightning.pytorch.utilities.exceptions import SIGTERMException

from earthshine.common.progress import create_progress_bar, suppress_logging
from earthshine.common.system_resources import limit_blas_threads
from earthshine.data_pipeline.crop_samplers import sample_instance_crops
from earthshine.data_pipeline.index_samplers import sample_equal_per_target
from earthshine.data_pipeline.training_data import TrainingData
from earthshine.inference.run_directory import RunDirectory
from earthshine.methods.registry import get_method
from earthshine.networks.base import Network
from earthshine.training.callbacks import CheckpointCallback, CsvLogCallback, ProgressBarCallback
from earthshine.training.checkpoints import get_checkpoint_owner, verify_checkpoint
from earthshine.training.device import (
    choose_precision,
    explain_out_of_memory,
    prepare_network,
    use_deterministic_algorithms,
)
from earthshine.training.distributed import DistributedContext, ExternalClusterEnvironment
from earthshine.training.lightning_module import TrainingModule
from earthshine.training.schedule import Budget, TimeSchedule
from earthshine.training.settings import TrainSettings
from earthshine.training.step import open_training_step

log = logging.getLogger(__name__)

_FINALIZATION_BATCH_SIZE = 128


def initialize_network(network: Network, data: TrainingData, settings: TrainSettings) -> None:
    """Call the network's `initialize_from_data` with an infinite iterator of training batches."""
    rng, crop_size = np.random.default_rng(settings.seed), network.settings.crop
    network.initialize_from_data(
        data.training.sample_batch(settings.batch, crop_size, rng) for _ in itertools.count()
    )


def finalize_network(network: Network, data: TrainingData, settings: TrainSettings) -> None:
    """Call the network's `finalize_from_data` with tight, unoccluded crops of each target."""
    if not network.finalization_crop_count:
        return
    rng, cache = np.random.default_rng(settings.seed), data.training.cache
    indices = sample_equal_per_target(cache.table, network.finalization_crop_count, rng)
    groups = np.array_split(indices, math.ceil(len(indices) / _FINALIZATION_BATCH_SIZE))
    spec = replace(
        data.training.spec, crop_sampler=sample_instance_crops, background_only_fraction=0
    )
    builder = replace(data.training, spec=spec, occlusion=None)
    network.to(cache.device)
    with limit_blas_threads(), create_progress_bar(transient=True) as bar:
        network.finalize_from_data(
            builder.build_batch(group, network.settings.crop, rng)
            for group in bar.track(groups, description="Finalizing")
        )


def fit_network(
    model: str,
    network: Network,
    data: TrainingData,
    settings: TrainSettings,
    budget: Budget,
    run: RunDirectory,
    rank: DistributedContext,
    is_resuming: bool,
) -> None:
    """Train `network` in place for `budget`, writing its log rows and checkpoints to `run`."""
    device, checkpoint_path = rank.device, run.get_checkpoint_path(model)
    prepare_network(network, device, is_pretrained=settings.weights != "none")
    precision = choose_precision(settings.precision, device)
    schedule = TimeSchedule(budget, rank.broadcast_value)
    if is_resuming:
        verify_checkpoint(run, model)
    verb, backbone = "Resuming" if is_resuming else "Training", network.settings.backbone
    log.info(
        "%s %s (%s) on %d %s, in %s", verb, model, backbone, rank.count, device.type, precision
    )
    with (
        _suppress_lightning_messages(),
        limit_blas_threads(),
        create_progress_bar() as bar,
        open_training_step(network, data, settings, uses_bf16=precision == "bf16") as step,
    ):
        trainer = Trainer(
            accelerator=device.type,
            devices=rank.local_count,
            num_nodes=rank.count // rank.local_count,
            # DDP gives all ranks the same initial weights. The step averages the gradients.
            strategy=DDPStrategy(broadcast_buffers=False) if rank.count > 1 else "auto",
            plugins=[ExternalClusterEnvironment(rank)],
            max_epochs=schedule.epoch_count,
            check_val_every_n_epoch=schedule.epochs_per_validation,
            limit_val_batches=None if data.validation.cache.count else 0,
            num_sanity_val_steps=0,
            callbacks=[
                ProgressBarCallback(bar, model),
                CsvLogCallback(run.log_path, model),
                CheckpointCallback(checkpoint_path, get_checkpoint_owner(run, model)),
            ],
            default_root_dir=run.directory,
            logger=False,
            enable_progress_bar=False,
            enable_model_summary=False,
        )
        compute_metrics = get_method(model).compute_validation_metrics
        module = TrainingModule(network, settings, schedule, data, step, compute_metrics)
        resume_path = checkpoint_path if is_resuming else None
        try:
            with (
                use_deterministic_algorithms() if budget.steps else nullcontext(),
                explain_out_of_memory(settings),
            ):
                trainer.fit(module, ckpt_path=resume_path, weights_only=True)
        except SIGTERMException:
            raise SystemExit(143) from None  # Lightning's own exit would report success


@contextmanager
def _suppress_lightning_messages() -> Iterator[None]:
    """Its tips and warnings concern data loaders and services that are not used here."""
    with suppress_logging("lightning.pytorch"), warnings.catch_warnings():
        warnings.filterwarnings("ignore", module="lightning")
        yield

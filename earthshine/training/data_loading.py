"""Loading a network's training data: its caches, backgrounds and batch builders."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import torch

from earthshine.common.errors import UserError
from earthshine.data_pipeline.batch_builder import BatchBuilder
from earthshine.data_pipeline.crop_compositor import CropCompositor
from earthshine.data_pipeline.data_spec import BackgroundBankSpec, DataSpec
from earthshine.data_pipeline.sample_cache import MIN_CACHE_SIZE, SampleCache
from earthshine.data_pipeline.sample_spec import choose_sample_spec
from earthshine.data_pipeline.sample_stream import SampleStream
from earthshine.data_pipeline.sources import DataSource, SampleChunk, estimate_instance_size_px
from earthshine.data_pipeline.training_data import TrainingData
from earthshine.imaging.albumentations_adapter import AlbumentationsPipeline
from earthshine.imaging.background_bank import BackgroundBank
from earthshine.networks.base import Network
from earthshine.training.device import explain_out_of_memory
from earthshine.training.distributed import DistributedContext
from earthshine.training.schedule import UNLIMITED_BUDGET, Budget
from earthshine.training.settings import TrainSettings

_MAX_VALIDATION_SAMPLES = 256
_MAX_LOADING_TIME_FRACTION = 0.25  # of the training time, and in addition to it
_BACKGROUNDS_PER_MINUTE = 600
_BACKGROUNDS_PER_STEP = 3
_BACKGROUNDS_PER_SAMPLE = 8
_MIN_BACKGROUND_COUNT = 32
_MAX_BACKGROUND_SIZE_PX = 512


def create_training_data(
    sources: Sequence[DataSource],
    network: Network,
    data_spec: DataSpec,
    settings: TrainSettings,
    rank: DistributedContext,
    budget: Budget = UNLIMITED_BUDGET,
    max_sample_count: int | None = None,
) -> TrainingData:
    """Load as many samples and backgrounds onto `rank.device` as `budget` can use."""
    rng = np.random.default_rng([settings.seed, rank.index])
    crop_size, channel_count = network.settings.crop, network.settings.channels
    sample_spec = choose_sample_spec(
        data_spec,
        crop_size,
        channel_count,
        all(source.is_single_object for source in sources),
        partial(estimate_instance_size_px, sources, network.targets),
    )
    if budget.steps is not None:
        usable_count = max(MIN_CACHE_SIZE, budget.steps * settings.batch)
        max_sample_count = min(usable_count, max_sample_count or usable_count)
    megabytes = settings.cache_mb * channel_count
    max_seconds = 60 * budget.minutes * _MAX_LOADING_TIME_FRACTION
    streams = _create_training_streams(sources, settings.source_weights, rank, rng)
    cache = SampleCache(streams, sample_spec, rank.device, megabytes, max_sample_count, max_seconds)
    if cache.empty_streams:
        names = " or ".join(target.name for target in network.targets)
        number = 1 + min(map(streams.index, cache.empty_streams))
        scope = f" of dataset {number}" if len(streams) > 1 else ""
        raise UserError(f"no frame{scope} has {names} in view; check the poses and their units")
    held_out = SampleStream([chunk for source in sources for chunk in source.validation], rng)
    validation_cache = SampleCache(
        [held_out], sample_spec, rank.device, megabytes, _MAX_VALIDATION_SAMPLES
    )

    backgrounds = _limit_backgrounds(data_spec.backgrounds, cache.count, budget)
    compositor = _create_compositor(backgrounds, network, settings, rng, rank.device)
    validation_spec = replace(
        data_spec,
        crop_sampler=data_spec.validation_crop_sampler or data_spec.crop_sampler,
        background_only_fraction=0,
    )
    return TrainingData(
        training=BatchBuilder(cache, network.targets, data_spec, compositor, settings.masking),
        validation=BatchBuilder(validation_cache, network.targets, validation_spec, compositor),
        batch_size=max(2, round(settings.batch * data_spec.batch_scale)),
    )


def _create_training_streams(
    sources: Sequence[DataSource],
    weights: Sequence[float] | None,
    rank: DistributedContext,
    rng: np.random.Generator,
) -> list[SampleStream]:
    """Return one stream for each weighted source, or without `weights` a single one for all."""
    if weights is None:
        chunks = [chunk for source in sources for chunk in source.training]
        return [SampleStream(_select_rank_chunks(chunks, rank), rng)]
    if len(weights) != len(sources):
        raise UserError(
            f"source_weights={list(weights)} has {len(weights)} entries, expected {len(sources)}: "
            "give one weight for each dataset, in their order"
        )
    return [
        SampleStream(_select_rank_chunks(source.training, rank), rng, weight)
        for source, weight in zip(sources, weights, strict=True)
    ]


def _select_rank_chunks(chunks: list[SampleChunk], rank: DistributedContext) -> list[SampleChunk]:
    """Return this rank's partition of `chunks`, or all of them if a partition would be small."""
    partitions = [chunks[index :: rank.count] for index in range(rank.count)]
    sample_counts = [sum(chunk.max_sample_count for chunk in part) for part in partitions]
    return partitions[rank.index] if min(sample_counts) >= MIN_CACHE_SIZE else chunks


def _limit_backgrounds(
    spec: BackgroundBankSpec, sample_count: int, budget: Budget
) -> BackgroundBankSpec:
    """Backgrounds take time to render, so a short training or a small dataset gets fewer."""
    if budget.steps is None:
        usable_count = _BACKGROUNDS_PER_MINUTE * budget.minutes
    else:
        usable_count = _BACKGROUNDS_PER_STEP * budget.steps
    usable_count = max(_MIN_BACKGROUND_COUNT, usable_count)
    count = min(spec.max_count, _BACKGROUNDS_PER_SAMPLE * sample_count, usable_count)
    return spec._replace(max_count=int(count))


def _create_compositor(
    backgrounds: BackgroundBankSpec,
    network: Network,
    settings: TrainSettings,
    rng: np.random.Generator,
    device: torch.device,
) -> CropCompositor:
    with explain_out_of_memory(settings):
        bank = BackgroundBank(
            rng,
            backgrounds.max_count,
            min(2 * network.settings.crop, _MAX_BACKGROUND_SIZE_PX),
            network.settings.channels,
            settings.environment,
            backgrounds.focal_range,
            device,
        )
    augmentation = AlbumentationsPipeline(settings.augment) if settings.augment else None
    return CropCompositor(settings.look, settings.finished_look, bank, augmentation)

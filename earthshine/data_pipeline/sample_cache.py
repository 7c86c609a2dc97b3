"""A fixed number of samples on the training device, through which larger datasets stream."""

import logging
import math
from collections.abc import Iterator, Sequence
from itertools import chain, cycle, islice, repeat
from time import monotonic
from typing import NamedTuple

import numpy as np
import torch

from earthshine.common.devices import measure_free_gpu_bytes
from earthshine.common.progress import create_progress_bar
from earthshine.data_pipeline.cached_samples import CachedSample, SampleSpec
from earthshine.data_pipeline.sample_stream import SampleStream
from earthshine.data_pipeline.sample_table import Partition, SampleTable
from earthshine.imaging.device_transfer import copy_to_device

log = logging.getLogger(__name__)

MIN_CACHE_SIZE = 256
"""The number of samples that a stream loads whatever the time limit."""

_MAX_GPU_FRACTION = 0.5  # of the free memory; the rest is for the network and its batches
_REFRESH_TIME_FRACTION = 0.06  # of the training time, spent waiting for streamed samples
_USES_PER_STREAMED_SAMPLE = 16


class _Overflow(NamedTuple):
    """The rest of a stream that did not fit, and its partition's indices from the oldest."""

    samples: Iterator[CachedSample]
    indices: Iterator[int]
    partition_size: int


class SampleCache:
    """Holds `planes` (capacity, channels, T, T) on `device`, and their labels in `table`."""

    def __init__(
        self,
        streams: Sequence[SampleStream],
        spec: SampleSpec,
        device: torch.device,
        max_megabytes: float,
        max_sample_count: int | None = None,
        max_seconds: float = np.inf,
    ) -> None:
        """Load `streams` up to the limits. Without `max_seconds`, nothing depends on the clock."""
        self.spec, self.device = spec, device
        capacity = min(
            sum(stream.max_sample_count for stream in streams),
            max(len(streams), int(max_megabytes * 2**20 / spec.byte_count)),
        )
        if max_sample_count is not None:
            capacity = min(capacity, max_sample_count)
        if device.type == "cuda":
            capacity = _limit_to_gpu_memory(capacity, spec.byte_count, device)
        self.planes = {
            plane.name: torch.empty(
                (capacity, plane.channel_count, spec.size, spec.size),
                dtype=getattr(torch, plane.dtype),
                device=device,
            )
            for plane in spec.planes
        }
        self.table = SampleTable(capacity)
        self.empty_streams: list[SampleStream] = []
        """Those of `streams` that gave no sample."""
        self._overflows: list[_Overflow] = []
        self._is_timed = max_seconds < np.inf
        self._next_refresh_time = 0.0
        self._load_streams(streams, capacity, monotonic() + max_seconds)

    @property
    def count(self) -> int:
        return len(self.table)

    def refresh(self, batch_size: int) -> None:
        """Replace the oldest samples of the streams that did not fit, after each batch.

        With a time limit, some calls do nothing, so that they take `_REFRESH_TIME_FRACTION`.
        """
        start_time = monotonic()
        if not self._overflows or (self._is_timed and start_time < self._next_refresh_time):
            return
        for samples, indices, size in self._overflows:
            count = min(size, math.ceil(batch_size / _USES_PER_STREAMED_SAMPLE))
            self._store_samples(list(islice(indices, count)), list(islice(samples, count)))
        # Up to a second of unused time carries over, as a whole chunk may be due at once.
        self._next_refresh_time = max(self._next_refresh_time, start_time - 1)
        self._next_refresh_time += (monotonic() - start_time) / _REFRESH_TIME_FRACTION

    def _load_streams(
        self, streams: Sequence[SampleStream], capacity: int, deadline: float
    ) -> None:
        """Divide capacity and time by weight. Small streams go first, and pass on what is left."""
        ordered = sorted(streams, key=lambda stream: stream.max_sample_count / stream.weight)
        for position, stream in enumerate(ordered):
            fraction = stream.weight / sum(other.weight for other in ordered[position:])
            free_count = capacity - self.count
            reserved_count = len(ordered) - position - 1  # one index for each later stream
            max_count = min(max(1, round(fraction * free_count)), free_count - reserved_count)
            now = monotonic()
            self._load_stream(stream, max_count, now + fraction * (deadline - now))

    def _load_stream(self, stream: SampleStream, max_count: int, deadline: float) -> None:
        start, samples = self.count, stream.iter_epoch(self.spec)
        max_count = min(max_count, stream.max_sample_count)
        has_reached_limit = False
        with create_progress_bar(transient=True) as bar:
            for sample in bar.track(samples, max_count, description="Loading"):
                self._store_samples([self.count], [sample])
                count = self.count - start
                if count == max_count or (count >= MIN_CACHE_SIZE and monotonic() > deadline):
                    has_reached_limit = True
                    break
        indices = range(start, self.count)
        if not indices:
            self.empty_streams.append(stream)
            return
        self.table.partitions.append(Partition(indices, stream.weight))
        if has_reached_limit and len(indices) < stream.max_sample_count:
            later_epochs = map(stream.iter_epoch, repeat(self.spec))
            remaining = chain(samples, chain.from_iterable(later_epochs))
            self._overflows.append(_Overflow(remaining, cycle(indices), len(indices)))

    def _store_samples(self, indices: list[int], samples: list[CachedSample]) -> None:
        rows = copy_to_device(indices, self.device)
        for name, storage in self.planes.items():
            values = np.stack([sample.planes[name] for sample in samples])
            storage.index_copy_(0, rows, copy_to_device(values, self.device))
        for index, sample in zip(indices, samples, strict=True):
            self.table.set_row(index, sample)


def _limit_to_gpu_memory(sample_count: int, sample_bytes: int, gpu: torch.device) -> int:
    """Halve `sample_count` until it fits, so that small changes in free memory change nothing."""
    free_bytes, capacity = measure_free_gpu_bytes(gpu), sample_count
    while capacity > 1 and capacity * sample_bytes > _MAX_GPU_FRACTION * free_bytes:
        capacity //= 2
    if capacity < sample_count:
        sizes_mib = free_bytes // 2**20, capacity * sample_bytes // 2**20
        log.info("%s has %d MiB free, so the cache takes %d MiB", gpu, *sizes_mib)
    return capacity

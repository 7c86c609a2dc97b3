"""A dataset's samples in random order, decoded ahead of their use in worker threads."""

from collections import deque
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor

import numpy as np

from earthshine.common.system_resources import choose_thread_count
from earthshine.data_pipeline.cached_samples import CachedSample, SampleSpec
from earthshine.data_pipeline.sources import SampleChunk

_MAX_WORKER_COUNT = 4  # each holds one decoded chunk


class SampleStream:
    """Reads `chunks` in random order. It gets a partition of the cache, with this `weight`."""

    def __init__(
        self, chunks: Sequence[SampleChunk], rng: np.random.Generator, weight: float = 1
    ) -> None:
        self.weight = weight
        self.max_sample_count = sum(chunk.max_sample_count for chunk in chunks)
        self._chunks, self._rng = chunks, rng

    def iter_epoch(self, spec: SampleSpec) -> Iterator[CachedSample]:
        """Yield each sample once, in an order that does not depend on the workers' timing.

        Threads suffice, since the image codecs and resampling release the GIL.
        """
        worker_count = min(_MAX_WORKER_COUNT, choose_thread_count())
        executor = ThreadPoolExecutor(worker_count, "decoding")
        pending: deque[Future[list[CachedSample]]] = deque()
        try:
            for index in self._rng.permutation(len(self._chunks)).tolist():
                pending.append(executor.submit(_decode_chunk, self._chunks[index], spec))
                if len(pending) > worker_count:
                    yield from pending.popleft().result()
            while pending:
                yield from pending.popleft().result()
        finally:
            executor.shutdown(wait=False, cancel_futures=True)


def _decode_chunk(chunk: SampleChunk, spec: SampleSpec) -> list[CachedSample]:
    """Return the samples of `chunk`, with each plane in the dtype that the cache stores."""
    return [_convert_planes(sample, spec) for sample in chunk.read(spec)]


def _convert_planes(sample: CachedSample, spec: SampleSpec) -> CachedSample:
    planes = {}
    for plane in spec.planes:
        values = sample.planes[plane.name]
        if np.issubdtype(plane.dtype, np.floating):
            values = values.clip(max=float(np.finfo(plane.dtype).max))
        planes[plane.name] = values.astype(plane.dtype, order="C")
    return sample._replace(planes=planes)

"""Loading, streaming and weighting, with samples that are identified by their depth."""

import itertools

import numpy as np
import pytest
import torch
from helpers import make_translation_pose
from pipeline_helpers import CPU

from earthshine.data_pipeline import sample_cache
from earthshine.data_pipeline.cached_samples import CachedSample, SampleSpec
from earthshine.data_pipeline.planes import ALPHA, InstancePose
from earthshine.data_pipeline.sample_cache import SampleCache
from earthshine.data_pipeline.sample_stream import SampleStream
from earthshine.data_pipeline.sources import SampleChunk

SPEC = SampleSpec(4, (ALPHA,))
BOX = np.array([[-1, -1], [1, 1]])


def create_stream(depths, weight=1):
    def create_chunk(depth):
        instances = [InstancePose(0, make_translation_pose([0, 0, depth]), 0)]
        sample = CachedSample({"alpha": np.full((1, 4, 4), float(depth))}, BOX, BOX, instances, 0)
        return SampleChunk(1, lambda spec: iter([sample]))

    return SampleStream(list(map(create_chunk, depths)), np.random.default_rng(0), weight)


def create_cache(streams, capacity, **limits):
    return SampleCache(streams, SPEC, CPU, capacity * SPEC.byte_count / 2**20, **limits)


def get_depths(cache):
    depths = [cache.table.body_to_camera[index][0, 2, 3] for index in range(cache.count)]
    assert cache.planes["alpha"][: cache.count, 0, 0, 0].tolist() == depths
    return np.array(depths)


def collect_streamed_depths(cache):
    depths = set()
    for _ in range(100):
        cache.refresh(32)
        depths.update(get_depths(cache))
    return depths


def test_cache_streams_larger_dataset_within_memory_limit():
    cache = create_cache([create_stream(range(1, 11))], capacity=3)
    assert cache.count == 3 and cache.planes["alpha"].nbytes == 3 * SPEC.byte_count
    assert collect_streamed_depths(cache) == set(range(1, 11))


def test_cache_that_holds_whole_dataset_never_changes():
    cache = create_cache([create_stream(range(1, 11))], capacity=20)
    expected = get_depths(cache)
    cache.refresh(32)
    assert sorted(expected) == list(range(1, 11)) and (get_depths(cache) == expected).all()


def test_cache_stops_loading_at_deadline_and_streams_the_rest(monkeypatch):
    monkeypatch.setattr(sample_cache, "monotonic", itertools.count(step=0.1).__next__)
    monkeypatch.setattr(sample_cache, "MIN_CACHE_SIZE", 1)
    assert create_cache([create_stream([1, 2, 3])], capacity=10).count == 3
    cache = create_cache([create_stream([1, 2, 3])], capacity=10, max_seconds=0)
    assert cache.count == 1 and collect_streamed_depths(cache) == {1, 2, 3}


def test_cache_keeps_small_weighted_stream_while_large_one_streams():
    cache = create_cache([create_stream(range(10, 100), 3), create_stream([1, 2], 1)], capacity=20)
    assert cache.count == 20
    assert collect_streamed_depths(cache) == {1, 2, *range(10, 100)}
    depths = get_depths(cache)[cache.table.sample_indices(4000, np.random.default_rng(0))]
    assert (depths < 10).mean() == pytest.approx(0.25, abs=0.02)
    assert {1, 2} <= set(depths)


@pytest.mark.parametrize("weights", [(1000, 1, 1), (1, 1, 1000)])
def test_cache_gives_every_stream_an_index(weights):
    streams = [create_stream(range(1, 11), weight) for weight in weights]
    cache = create_cache(streams, capacity=1)
    assert [len(partition.indices) for partition in cache.table.partitions] == [1, 1, 1]


def test_cache_without_chunks_is_empty():
    assert create_cache([create_stream([])], capacity=10).count == 0


@pytest.mark.parametrize(("free_gib", "expected_count"), [(80, 12288), (8, 3072), (3, 1536)])
def test_cache_takes_at_most_half_of_free_gpu_memory(monkeypatch, free_gib, expected_count):
    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda gpu: (free_gib * 2**30, 80 * 2**30))
    assert (
        sample_cache._limit_to_gpu_memory(12288, 2**20, torch.device("cuda", 0)) == expected_count
    )

"""From datasets and settings to `TrainingData`."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from helpers import FORMAT_1
from pipeline_helpers import CPU

from earthshine.common.errors import UserError
from earthshine.data_pipeline.cached_samples import SampleSpec
from earthshine.data_pipeline.data_spec import BackgroundBankSpec, DataSpec
from earthshine.data_pipeline.sources import SampleChunk, choose_targets, open_readers, read_sources
from earthshine.methods.descriptor.data import sample_similar_view_pairs
from earthshine.networks.settings import NetworkSettings
from earthshine.randomizers.recipe import Recipe
from earthshine.training.data_loading import _select_rank_chunks, create_training_data
from earthshine.training.distributed import DistributedContext
from earthshine.training.settings import TrainSettings


def load_stored_datasets(data_spec, **settings):
    """Return the data of two datasets with one training frame each. One frame is held out."""
    readers = open_readers([FORMAT_1 / "capped", FORMAT_1 / "whole"])
    targets, recipe = choose_targets(readers), Recipe()
    return create_training_data(
        read_sources(readers, targets, None),
        SimpleNamespace(targets=targets, settings=NetworkSettings(crop=64)),
        replace(data_spec, backgrounds=BackgroundBankSpec(1, (1, 1))),
        TrainSettings(look=recipe.look, environment=recipe.environment, augment=None, **settings),
        DistributedContext(device=CPU),
    )


@pytest.mark.parametrize(("weights", "expected"), [(None, 0.5), ((1, 9), 0.9), ((3, 1), 0.25)])
def test_source_weights_set_fraction_of_batch(weights, expected):
    table = load_stored_datasets(DataSpec(), source_weights=weights).training.cache.table
    depth = open_readers([FORMAT_1 / "whole"])[0].rendered_dataset.labels["z"].item()
    indices = table.sample_indices(2000, np.random.default_rng(0))
    is_second = [table.body_to_camera[index][0, 2, 3] == depth for index in indices]
    assert np.mean(is_second) == pytest.approx(expected, abs=0.03)


def test_source_weights_reject_wrong_length():
    with pytest.raises(UserError, match=r"source_weights=\[1.0, 2.0, 3.0\] has 3 .* expected 2"):
        load_stored_datasets(DataSpec(), source_weights=(1, 2, 3))


def test_source_weights_reject_dataset_without_samples():
    with pytest.raises(UserError, match="no frame of dataset 1 has bracket in view"):
        load_stored_datasets(DataSpec(min_visible_fraction=2), source_weights=(1, 1))


def test_validation_batches_repeat_and_have_no_background_only_crops():
    data = load_stored_datasets(DataSpec(background_only_fraction=1, batch_scale=0.5), batch=8)
    batch = data.training.sample_batch(data.batch_size, 32, np.random.default_rng(0))
    assert batch.is_valid.tolist() == [[0]] * 4
    (first,), (second,) = data.iter_validation_batches(32), data.iter_validation_batches(32)
    assert first.is_valid.tolist() == [[True]] and torch.equal(first.images, second.images)


def test_validation_batches_use_validation_index_sampler():
    data_spec = DataSpec(validation_index_sampler=sample_similar_view_pairs)
    (batch,) = load_stored_datasets(data_spec, batch=6).iter_validation_batches(32)
    assert len(batch.images) == 6


def test_source_never_trains_on_validation_frames(dataset, boxsat):
    (source,) = read_sources(open_readers([dataset]), [boxsat], None)
    training, validation = (
        [
            sample.instances[0].body_to_camera.translation[2]
            for sample in chunk.read(SampleSpec(16, planes=()))
        ]
        for (chunk,) in (source.training, source.validation)
    )
    assert [*validation, *training] == pytest.approx(dataset.labels["z"].tolist())
    assert len(validation) == 1


@pytest.mark.parametrize(("chunk_count", "expected_count"), [(50, 50), (40, 120)])
def test_ranks_partition_chunks_unless_dataset_is_small(chunk_count, expected_count):
    chunks = [SampleChunk(16, index) for index in range(chunk_count)]
    ranks = [DistributedContext(index, 3, 3, CPU) for index in range(3)]
    selected = [chunk for rank in ranks for chunk in _select_rank_chunks(chunks, rank)]
    assert len(selected) == expected_count and set(selected) == set(chunks)

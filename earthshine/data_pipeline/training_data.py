"""The training and validation batches of one network: all that the training loop sees of data."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from earthshine.data_pipeline.batch import Batch
from earthshine.data_pipeline.batch_builder import BatchBuilder


@dataclass(frozen=True)
class TrainingData:
    training: BatchBuilder
    validation: BatchBuilder
    batch_size: int

    def iter_validation_batches(self, crop_size: int) -> Iterator[Batch]:
        """Yield one pass over the held-out samples. Every call yields the same batches."""
        rng, builder = np.random.default_rng(0), self.validation
        table, index_sampler = builder.cache.table, builder.spec.validation_index_sampler
        for start in range(0, len(table), self.batch_size):
            if index_sampler:
                indices = index_sampler(table, builder.targets, self.batch_size, rng)
            else:
                indices = np.arange(start, min(start + self.batch_size, len(table)))
            yield builder.build_batch(indices, crop_size, rng)

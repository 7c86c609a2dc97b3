"""Index samplers, which choose the cached samples of a batch."""

from collections.abc import Callable, Sequence

import numpy as np

from earthshine.data_pipeline.sample_table import SampleTable
from earthshine.geometry.array_ops import Array
from earthshine.targets.target import Target

IndexSampler = Callable[[SampleTable, Sequence[Target], int, np.random.Generator], Array]
"""Returns that many cache indices. `SampleTable.sample_indices` obeys source weights."""

_MAX_USES_PER_SAMPLE = 36


def sample_independent_indices(
    table: SampleTable, targets: Sequence[Target], count: int, rng: np.random.Generator
) -> Array:
    return table.sample_indices(count, rng)


def sample_equal_per_target(
    table: SampleTable, count_per_target: int, rng: np.random.Generator
) -> Array:
    """Return up to `count_per_target` indices for each target, using its samples equally often."""
    target_indices = table.anchor_target_indices[: len(table)]
    groups = [
        rng.permutation(np.flatnonzero(target_indices == target_index))
        for target_index in np.unique(target_indices)
    ]
    counts = [min(count_per_target, _MAX_USES_PER_SAMPLE * len(group)) for group in groups]
    return np.concatenate(list(map(np.resize, groups, counts)))

"""Percentile bootstrap: 95% confidence intervals, by resampling instances with replacement."""

from collections.abc import Callable

import numpy as np

from earthshine.geometry.array_ops import Array

_RESAMPLE_COUNT = 1000
_MAX_RESAMPLE_SIZE = 1000


class Bootstrap:
    """An m-out-of-n bootstrap, whose cost does not grow with `sample_count`.

    A resample has at most 1,000 rows, and the interval is scaled by sqrt(m / n) to compensate.
    `scipy.stats.bootstrap` always resamples all rows.
    """

    def __init__(self, sample_count: int) -> None:
        resample_size = min(sample_count, _MAX_RESAMPLE_SIZE)
        rng = np.random.default_rng(0)
        self._resample_indices = np.sort(
            rng.integers(sample_count, size=(_RESAMPLE_COUNT, resample_size))
        )
        self._scale = np.sqrt(resample_size / sample_count)

    def __call__(self, statistic: Callable[..., Array], values: Array) -> tuple[float, list[float]]:
        """Return `statistic(values, axis=-1)` and its interval. Resamples preserve the order."""
        estimate = statistic(values, axis=-1)
        resampled = statistic(values.take(self._resample_indices, axis=-1), axis=-1)
        quantiles = np.quantile(resampled, [0.025, 0.975])
        return float(estimate), (estimate + self._scale * (quantiles - estimate)).tolist()

    def compute_difference(
        self, statistic: Callable[..., Array], paired_values: Array
    ) -> tuple[float, list[float]]:
        """Return the statistic of row 0 minus that of row 1, and its interval, for (2, N) pairs."""
        return self(lambda values, axis: np.subtract(*statistic(values, axis=axis)), paired_values)

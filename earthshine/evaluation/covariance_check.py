"""A chi-squared consistency check of the covariances of accepted poses."""

from typing import Any

import numpy as np
from scipy.special import betaincinv, chdtri

from earthshine.geometry.array_ops import Array

_DEGREES_OF_FREEDOM = 6
_EXPECTED_MEDIAN = float(chdtri(_DEGREES_OF_FREEDOM, 0.5))
_CONSISTENT_MEDIANS = (2, 10)


def check_covariances(squared_distances: Array) -> dict[str, Any]:
    """Return the summary's entries, for the squared Mahalanobis distances of accepted poses.

    A distance is NaN where a pose has no covariance. If all are, there are no entries.
    """
    distances = squared_distances[np.isfinite(squared_distances)]
    if not len(distances):
        return {}
    median = float(np.median(distances))
    low, high = _compute_median_limits(len(distances))
    verdict = "too large" if median < low else "too small" if median > high else "consistent"
    return {"accepted_squared_sigmas_median": median, "covariance_verdict": verdict}


def describe_accepted(summary: dict[str, Any]) -> str:
    """Return one sentence. It gives no coverage for a covariance that is too large."""
    text = f"Accepted: {summary['accepted']}"
    if not (verdict := summary.get("covariance_verdict")):
        return text
    if verdict != "too large":
        text += f", of which {summary['accepted_in_region']} have the truth in their 95% region"
    return (
        f"{text}. Their covariance is {verdict}: the median squared Mahalanobis distance is "
        f"{summary['accepted_squared_sigmas_median']:.3g}, where {_EXPECTED_MEDIAN:.3g} is expected"
    )


def _compute_median_limits(pose_count: int) -> tuple[float, float]:
    """Return 2 and 10, or for a few poses the wider range that holds 95% of correct medians."""
    rank = (pose_count + 1) / 2
    low, high = chdtri(_DEGREES_OF_FREEDOM, betaincinv(rank, rank, [0.975, 0.025]))
    return min(low, _CONSISTENT_MEDIANS[0]), max(high, _CONSISTENT_MEDIANS[1])

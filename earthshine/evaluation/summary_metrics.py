"""Summary statistics of a table of per-instance errors."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import pandas as pd

from earthshine.evaluation.bootstrap import Bootstrap
from earthshine.evaluation.covariance_check import check_covariances, describe_accepted
from earthshine.geometry.array_ops import Array
from earthshine.methods.confidence_calibration import CONFIDENCE_REGION_CHI_SQUARED
from earthshine.methods.results import Status

GROSS_ERROR_DEG = 20
MAX_GOOD_ERROR_DEG = 5
"""A pose with at most this rotation error should be accepted."""
MIN_BAD_ERROR_DEG = 15
"""A pose with a larger rotation error should be flagged."""

ERROR_METRIC_LABELS = {
    "speed_score": "SPEED score",
    "rotation_score": "Rotation term (rad)",
    "position_score": "Position term",
    "speed_score_raw": "Score with no label tolerance",
    "rotation_deg": "Rotation error (deg)",
    "longitudinal_deg": "Longitudinal axis (deg)",
    "lateral_deg": "Lateral axis (deg)",
    "azimuth_deg": "Azimuth error (deg)",
    "elevation_deg": "Elevation error (deg)",
    "distance_share": "Relative distance error",
    "position_m": "Position error (m)",
    "along_m": "Along the line of sight (m)",
    "across_m": "Across the line of sight (m)",
    "keypoint_px": "Keypoint error (px)",
}
"""Each has a mean and a median."""
_ROTATION_THRESHOLDS_DEG = (10, 20, 40)
RATE_METRIC_LABELS = {
    f"within_{limit}_deg": f"Attitude within {limit}°" for limit in _ROTATION_THRESHOLDS_DEG
} | {
    "add_recall": "ADD(-S) recall",
    "mssd_recall": "MSSD recall",
    "mspd_recall": "MSPD recall",
    "oks_ap": "Keypoint AP, by OKS",
    "box_ap": "Box AP",
    "box_ap50": "Box AP50",
    "box_iou": "Box IoU",
    "acp": "ACP: class, box and viewpoint",
}


def summarize_errors(frames: pd.DataFrame) -> dict[str, Any]:
    """Return all metrics but the average precisions. Instances with no pose count in each."""
    bootstrap = Bootstrap(len(frames))
    metrics = {
        key: bootstrap(statistic, values) for key, statistic, values in _iter_statistics(frames)
    }
    counts = {
        "n": len(frames),
        "failed": int(frames["qw"].isna().sum()),
        f"over_{GROSS_ERROR_DEG}_deg": int((frames["rotation_deg"] > GROSS_ERROR_DEG).sum()),
    }
    intervals = {key: interval for key, (_, interval) in metrics.items()}
    values = {key: value for key, (value, _) in metrics.items()}
    return counts | values | _compute_rejection_metrics(frames) | {"intervals": intervals}


def _iter_statistics(frames: pd.DataFrame) -> Iterator[tuple[str, Callable[..., Array], Array]]:
    for key in frames.columns.intersection([*ERROR_METRIC_LABELS, *RATE_METRIC_LABELS]):
        yield key, np.mean, frames[key].to_numpy()
        if key in ERROR_METRIC_LABELS:
            yield f"{key}_median", np.median, frames[key].to_numpy()
    for limit in _ROTATION_THRESHOLDS_DEG:
        yield f"within_{limit}_deg", np.mean, frames["rotation_deg"].to_numpy() <= limit


def _compute_rejection_metrics(frames: pd.DataFrame) -> dict[str, Any]:
    if frames["status"].isna().all():
        return {}
    is_accepted = frames["status"].isin([Status.ACCEPTED, Status.POSITION_ONLY])
    errors_deg = frames["rotation_deg"]
    distances = frames["squared_sigmas"][frames["status"] == Status.ACCEPTED]
    return {
        "accepted": int(is_accepted.sum()),
        "bad": int((errors_deg > MIN_BAD_ERROR_DEG).sum()),
        "bad_flagged": int((~is_accepted & (errors_deg > MIN_BAD_ERROR_DEG)).sum()),
        "good": int((errors_deg <= MAX_GOOD_ERROR_DEG).sum()),
        "good_flagged": int((~is_accepted & (errors_deg <= MAX_GOOD_ERROR_DEG)).sum()),
        "accepted_in_region": int(
            (is_accepted & (frames["squared_sigmas"] <= CONFIDENCE_REGION_CHI_SQUARED)).sum()
        ),
    } | check_covariances(distances.to_numpy())


def format_count_summary(summary: dict[str, Any]) -> list[str]:
    """Return the counts of `summary` as sentences, without their full stops."""
    splits = ", ".join(summary.get("splits", ()))
    lines = [
        f"{summary['n']} instances{f' of {splits}' if splits else ''}: "
        f"{summary[f'over_{GROSS_ERROR_DEG}_deg']} over {GROSS_ERROR_DEG}° off, "
        f"{summary['failed']} of them with no pose"
    ]
    if summary.get("has_all_training_poses") is False:
        lines.append(
            "This run did not store all of its training poses, so a converted or altered copy of "
            "its training data is not recognized"
        )
    if "bad" in summary:
        lines += [
            f"Flagged: {summary['bad_flagged']} of the {summary['bad']} over "
            f"{MIN_BAD_ERROR_DEG}° off, and {summary['good_flagged']} of the {summary['good']} "
            f"within {MAX_GOOD_ERROR_DEG}°",
            describe_accepted(summary),
        ]
    return lines


def list_warnings(summary: dict[str, Any]) -> list[str]:
    """Return the reasons why the metrics may not be those of unseen data."""
    warnings = []
    if count := summary.get("in_training"):
        warnings.append(
            f"Training frames: {count} of the {summary['n']} instances have a pose from this "
            "run's training data, so the metrics do not measure unseen data. Score other images, "
            "or render with another --seed"
        )
    elif splits := [name for name in summary.get("splits", ()) if name.startswith("train")]:
        count = sum(summary["splits"][name] for name in splits)
        warnings.append(
            f"Training split: {count} of the {summary['n']} instances are from "
            f"{', '.join(splits)}, so the metrics are not those of a test split"
        )
    return warnings

"""The report's plots, as data URLs by title. Each result has the same color in all."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from earthshine.evaluation.report.html import (
    encode_figure_url,
    escape_plot_label,
    set_decimal_log_ticks,
)
from earthshine.evaluation.result import EvaluationResult
from earthshine.geometry.array_ops import Array
from earthshine.methods.results import Status

_MAX_PLOT_POINTS = 3000
_RANGE_BIN_COUNT = 3
_SCORE_LIMITS = (1e-3, 10)


def plot_errors_by_range(results: Sequence[EvaluationResult]) -> dict[str, str]:
    plots = {}
    for column, label in (
        ("rotation_deg", "Rotation error (deg)"),
        ("position_m", "Position error (m)"),
    ):
        figure, axes = _create_figure()
        for index, result in enumerate(results):
            frames = result.frames[:: 1 + len(result.frames) // _MAX_PLOT_POINTS]
            is_flagged = frames["status"].notna() & (frames["status"] != Status.ACCEPTED)
            for subset, marker, name in (
                (frames[~is_flagged], "o", escape_plot_label(result.name)),
                (frames[is_flagged], "x", None),
            ):
                errors = subset[column].clip(lower=1e-4)
                style = f"C{index}{marker}"
                axes.plot(subset["range_m"], errors, style, label=name, alpha=0.6, markersize=3.5)
        axes.set(xlabel="Range (m)", ylabel=label, yscale="log")
        plots[f"{label} against range"] = _finalize_figure(figure, axes, results)
    return plots


def plot_score_histograms(results: Sequence[EvaluationResult]) -> dict[str, str]:
    """Plot a histogram of the SPEED score for each tercile of the range."""
    ranges = results[0].frames["range_m"]
    plots = {}
    limits = np.unique(np.quantile(ranges, np.linspace(0, 1, _RANGE_BIN_COUNT + 1)))
    for min_range, max_range in pairwise(limits if len(limits) > 1 else [*limits, *limits]):
        figure, axes = _create_figure(width=3.8, height=2.7)
        is_in_bin = ranges.between(
            min_range, max_range, "both" if max_range == limits[-1] else "left"
        )
        for index, result in enumerate(results):
            scores = result.frames["speed_score"][is_in_bin].clip(*_SCORE_LIMITS)
            counts, edges = np.histogram(scores, np.geomspace(*_SCORE_LIMITS, 25))
            label = escape_plot_label(result.name)
            axes.stairs(
                counts, edges, color=f"C{index}", label=label, fill=len(results) == 1, linewidth=1.5
            )
        title = f"{min_range:.3g} to {max_range:.3g} m"
        axes.set(title=title, xlabel="SPEED score", ylabel="Instances", xscale="log")
        axes.set(ylim=(0.7, max(10, is_in_bin.sum())), yscale="log")
        plots[f"Scores at {title}"] = _finalize_figure(figure, axes, results)
    return plots


def plot_score_by_coverage(results: Sequence[EvaluationResult]) -> str:
    """Plot the risk-coverage curve. Return an empty string if no result has confidences."""
    if not any(result.frames["confidence"].nunique() > 1 for result in results):
        return ""
    figure, axes = _create_figure()
    for index, result in enumerate(results):
        if result.frames["confidence"].nunique() > 1:
            scores = result.frames.sort_values("confidence", ascending=False)["speed_score"]
            counts = np.arange(1, len(scores) + 1)
            coverages = 100 * counts / len(counts)
            means = scores.to_numpy().cumsum() / counts
            axes.plot(coverages, means, color=f"C{index}", label=escape_plot_label(result.name))
            if accepted_count := result.summary.get("accepted"):
                axes.plot(
                    coverages[accepted_count - 1], means[accepted_count - 1], "o", color=f"C{index}"
                )
    axes.set(xlabel="Coverage (%)", ylabel="Mean SPEED score", xlim=(0, 101))
    axes.set_ylim(bottom=0)
    return _finalize_figure(figure, axes, results)


def plot_scatter_by_name(points: Array, names: Sequence[str], title: str) -> str:
    figure = Figure(figsize=(5.6, 4), layout="constrained")
    axes = figure.subplots()
    for name in sorted(set(names)):
        axes.plot(
            *points[np.array(names) == name].T, ".", label=escape_plot_label(name), markersize=4
        )
    axes.set(title=title, xticks=[], yticks=[])
    figure.legend(loc="outside right center", fontsize="small", markerscale=2.5)
    return encode_figure_url(figure)


def _create_figure(width: float = 5.2, height: float = 3.2) -> tuple[Figure, Axes]:
    figure = Figure(figsize=(width, height))
    figure.subplots_adjust(0.8 / width, 0.55 / height, 1 - 0.15 / width, 1 - 0.3 / height)
    return figure, figure.subplots()


def _finalize_figure(figure: Figure, axes: Axes, results: Sequence[EvaluationResult]) -> str:
    axes.grid(alpha=0.3)
    set_decimal_log_ticks(axes)
    if len(results) > 1:
        axes.legend(fontsize="small")
    return encode_figure_url(figure)

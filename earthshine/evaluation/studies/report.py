"""The table and the HTML report of a study."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from earthshine.common.outputs import FileClaim
from earthshine.evaluation.bootstrap import Bootstrap
from earthshine.evaluation.csv_writer import write_table
from earthshine.evaluation.output_files import REPORT_FILE_NAME
from earthshine.evaluation.report.html import (
    encode_figure_url,
    escape_plot_label,
    set_decimal_log_ticks,
    write_page,
)
from earthshine.evaluation.summary_metrics import ERROR_METRIC_LABELS, GROSS_ERROR_DEG
from earthshine.geometry.array_ops import Array

_HISTOGRAM_COLUMNS = ("longitudinal_deg", "lateral_deg", "position_m")
_PRINTED_COLUMNS = ["testset", "variant", "median", "median_verdict", "mean", "mean_verdict"]
TABLE_FILE_NAME = "table.csv"
STUDY_COLUMNS = ["speed_score", "rotation_deg", "qw", *_HISTOGRAM_COLUMNS, "in_training"]
"""The columns of `Evaluation.frames` that a study uses."""


@dataclass(frozen=True)
class StudyResult:
    table: pd.DataFrame
    """One row for each test set and variant, as in table.csv."""
    report: Path

    def describe(self) -> str:
        scores = self.table[_PRINTED_COLUMNS].round(4).to_string(index=False)
        warnings = [
            f"Training frames: {row.in_training} of the {row.n} instances of {row.testset} have a "
            f"pose from the training data of '{row.variant}'"
            for row in self.table[self.table["in_training"] > 0].itertuples()
        ]
        return "\n".join([scores, *warnings, f"Report: {self.report}"])


def write_study(
    claim: FileClaim, output_directory: Path, title: str, frames: pd.DataFrame, boxes: str
) -> StudyResult:
    """Write the table and the report.

    `frames` has a row for each seed, variant, test set and instance, indexed by the instance.
    """
    frames_by_testset = {str(name): group for name, group in frames.groupby("testset", sort=False)}
    tables = {
        testset: [{"testset": testset} | row | {"boxes": boxes} for row in compare_variants(group)]
        for testset, group in frames_by_testset.items()
    }
    table = pd.DataFrame([row for rows in tables.values() for row in rows])
    write_table(claim.get_staging_path(output_directory / TABLE_FILE_NAME), table)
    report_path = output_directory / REPORT_FILE_NAME
    write_page(
        claim.get_staging_path(report_path),
        "study.html",
        title=title,
        baseline=table["variant"][0],
        tables=tables,
        plots={name: _plot_median_scores(pd.DataFrame(rows)) for name, rows in tables.items()},
        histograms={
            name: _plot_error_histograms(group) for name, group in frames_by_testset.items()
        },
    )
    return StudyResult(table, report_path)


def compare_variants(frames: pd.DataFrame) -> list[dict[str, Any]]:
    """Return a table row for each variant in one test set's `frames`. The first is the baseline."""
    rows = []
    baseline_scores = None
    for variant, group in frames.groupby("variant", sort=False):
        scores = group["speed_score"].groupby(level=0).mean().to_numpy()
        seed_count = group["seed"].nunique()
        gross_error_count = (group["rotation_deg"] > GROSS_ERROR_DEG).sum()
        counts = {
            "variant": variant,
            "n": len(scores),
            "seeds": seed_count,
            f"over_{GROSS_ERROR_DEG}_deg": gross_error_count / seed_count,
            "failed": group["qw"].isna().sum() / seed_count,
            "in_training": int(group["in_training"].groupby(level=0).max().sum()),
        }
        medians = {f"{column}_median": group[column].median() for column in _HISTOGRAM_COLUMNS}
        rows.append(counts | _compute_score_statistics(scores, baseline_scores) | medians)
        if baseline_scores is None:
            baseline_scores = scores
    return rows


def _compute_score_statistics(scores: Array, baseline_scores: Array | None) -> dict[str, Any]:
    """Return the median and the mean, and their paired differences from the baseline's."""
    bootstrap = Bootstrap(len(scores))
    columns: dict[str, Any] = {}
    for name, statistic in (("median", np.median), ("mean", np.mean)):
        value, (low, high) = bootstrap(statistic, scores)
        columns |= {name: value, f"{name}_low": low, f"{name}_high": high}
        columns[f"{name}_verdict"] = "baseline"
        if baseline_scores is not None:
            paired_scores = np.stack([scores, baseline_scores])
            change, (low, high) = bootstrap.compute_difference(statistic, paired_scores)
            columns |= {
                f"{name}_change": change,
                f"{name}_change_low": low,
                f"{name}_change_high": high,
                f"{name}_verdict": "worse" if low > 0 else "better" if high < 0 else "within noise",
            }
    return columns


def _plot_median_scores(table: pd.DataFrame) -> str:
    figure = Figure(figsize=(6.5, 0.9 + 0.32 * len(table)), layout="constrained")
    axes = figure.subplots()
    y_positions = -np.arange(len(table))
    axes.hlines(y_positions, table["median_low"], table["median_high"])
    axes.plot(table["median"], y_positions, "o")
    axes.axvline(table["median"][0], color="gray", linewidth=0.8)
    axes.set_yticks(y_positions, map(escape_plot_label, table["variant"]))
    axes.set(xlabel="Median SPEED score", xscale="log", ylim=(y_positions[-1] - 0.5, 0.5))
    set_decimal_log_ticks(axes)
    return encode_figure_url(figure)


def _plot_error_histograms(frames: pd.DataFrame) -> dict[str, str]:
    return {
        ERROR_METRIC_LABELS[column]: _plot_error_histogram(frames, column)
        for column in _HISTOGRAM_COLUMNS
    }


def _plot_error_histogram(frames: pd.DataFrame, column: str) -> str:
    """Return a data URL. Each variant has a subplot, since overlaid histograms are illegible."""
    variants = list(frames.groupby("variant", sort=False))
    max_error = max(frames[column].max(), 1e-6)
    figure = Figure(figsize=(3.8, 0.6 + 0.75 * len(variants)), layout="constrained")
    subplots = figure.subplots(len(variants), sharex=True, sharey=True, squeeze=False)[:, 0]
    edges = np.geomspace(max_error / 10**3.5, max_error, 29)
    for index, (axes, (name, group)) in enumerate(zip(subplots, variants, strict=True)):
        counts, _ = np.histogram(group[column].clip(edges[0], edges[-1]), edges)
        axes.stairs(counts, edges, fill=True, color=f"C{index}")
        axes.set(xscale="log", yscale="log", ylim=(0.7, max(10, len(group))))
        axes.set_title(escape_plot_label(str(name)), loc="left", fontsize="small", pad=2)
        set_decimal_log_ticks(axes)
        axes.set_yticks(10 ** np.arange(1 + int(np.log10(len(group)))))
    subplots[-1].set_xlabel(ERROR_METRIC_LABELS[column])
    return encode_figure_url(figure)

"""The report of an evaluation."""

from collections.abc import Sequence
from pathlib import Path

from earthshine.evaluation.domain_shift import DomainShiftReport
from earthshine.evaluation.embedding_analysis import EmbeddingAnalysis
from earthshine.evaluation.ground_truth import TargetGroundTruth
from earthshine.evaluation.paired_renders import PairedRenderComparison
from earthshine.evaluation.report import plots
from earthshine.evaluation.report.html import write_page
from earthshine.evaluation.report.overlays import draw_report_image, select_example_rows
from earthshine.evaluation.result import EvaluationResult
from earthshine.evaluation.summary_metrics import (
    ERROR_METRIC_LABELS,
    GROSS_ERROR_DEG,
    RATE_METRIC_LABELS,
    format_count_summary,
    list_warnings,
)


def write_report(
    path: Path,
    title: str,
    ground_truths: Sequence[TargetGroundTruth],
    results: Sequence[EvaluationResult],
    paired_renders: PairedRenderComparison | None,
    domain_shift: DomainShiftReport | None,
    embeddings: EmbeddingAnalysis | None,
) -> None:
    """Write report.html. The example images and the last three arguments are of `results[0]`."""
    frames = results[0].frames
    instances = [
        (ground_truth.target, annotation)
        for ground_truth in ground_truths
        for annotation in ground_truth.annotations
    ]
    example_groups = {
        name: [draw_report_image(*instances[index], frames.iloc[index].to_dict()) for index in rows]
        for name, rows in select_example_rows(frames["speed_score"]).items()
    }
    write_page(
        path,
        "report.html",
        title=title,
        results=results,
        format_count_summary=format_count_summary,
        list_warnings=list_warnings,
        metric_labels=ERROR_METRIC_LABELS | RATE_METRIC_LABELS,
        gross_error_deg=GROSS_ERROR_DEG,
        range_plots=plots.plot_errors_by_range(results),
        histograms=plots.plot_score_histograms(results),
        coverage_plot=plots.plot_score_by_coverage(results),
        example_groups=example_groups,
        paired_renders=paired_renders,
        domain_shift=domain_shift,
        embeddings=embeddings,
    )

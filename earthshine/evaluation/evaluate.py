"""The `evaluate` command."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from earthshine.common.errors import UserError
from earthshine.common.file_io import write_json
from earthshine.common.outputs import FileClaim
from earthshine.common.settings import as_list
from earthshine.dataset_tools.annotations import (
    describe_missing_images,
    find_missing_images,
    find_target_indices,
    require_images,
)
from earthshine.dataset_tools.dataset import is_dataset
from earthshine.dataset_tools.readers import read_dataset_targets
from earthshine.evaluation.csv_writer import write_table
from earthshine.evaluation.domain_shift import DomainShiftReport, diagnose_labeled_images
from earthshine.evaluation.embedding_analysis import EmbeddingAnalysis, analyze_embeddings
from earthshine.evaluation.ground_truth import TargetGroundTruth, load_ground_truths
from earthshine.evaluation.output_files import (
    FRAMES_FILE_NAME,
    REPORT_FILE_NAME,
    SUMMARY_FILE_NAME,
    claim_report,
    require_separate_output,
)
from earthshine.evaluation.paired_renders import PairedRenderComparison, compare_with_paired_renders
from earthshine.evaluation.prediction_readers import read_predictions
from earthshine.evaluation.predictions import BOX_SOURCES, predict_annotations
from earthshine.evaluation.report.evaluation_report import write_report
from earthshine.evaluation.result import EvaluationResult, score_predictions
from earthshine.evaluation.training_overlap import TrainingOverlap, find_training_overlap
from earthshine.geometry.camera import Camera
from earthshine.inference.predictor import Predictor
from earthshine.inference.run_directory import RunDirectory
from earthshine.targets.target import Target
from earthshine.targets.target_io import load_target

log = logging.getLogger(__name__)

Paths = str | Path | Sequence[str | Path]
_DEFAULT_PAIRED_RENDER_COUNT = 50


@dataclass(frozen=True)
class Evaluation:
    results: list[EvaluationResult]
    """One for each run, and then one for each file of predictions."""
    twin: PairedRenderComparison | None
    """The paired renders, for the first result and target."""
    diagnosis: DomainShiftReport | None
    """The domain shift, for the first run and target."""
    space: EmbeddingAnalysis | None
    """The embedding space of the first run, if its method has one."""
    report: Path

    @property
    def frames(self) -> pd.DataFrame:
        """The content of frames.csv: a row for each result and instance."""
        tables = {result.name: result.frames for result in self.results}
        return pd.concat(tables, names=["run"]).reset_index("run").reset_index(drop=True)

    @property
    def summary(self) -> dict[str, Any]:
        """The content of summary.json: the first result's metrics, and the analyses."""
        summary = self.results[0].summary | (self.space.summary if self.space else {})
        if self.twin and self.twin.gap:
            summary["twin"] = self.twin.gap
        if self.diagnosis and self.diagnosis.comparisons:
            keys = [finding.statistic.key for finding in self.diagnosis.findings]
            summary["widen"] = list(dict.fromkeys(keys))
        if len(self.results) > 1:
            summary["runs"] = {result.name: result.summary for result in self.results}
        return summary

    def describe(self) -> str:
        sections = [result.describe() for result in self.results]
        sections += [analysis.describe() for analysis in (self.space, self.diagnosis) if analysis]
        return "\n\n".join([*sections, f"Report: {self.report}"])


def evaluate(
    testset: str | Path,
    *,
    run: Paths = (),
    predictions: Paths = (),
    boxes: str = "detected",
    target: str | Path | Target | None = None,
    camera: str | Path | Camera | None = None,
    twins: int | None = None,
    out: str | Path | None = None,
    incomplete: bool = False,
    refine: bool = True,
) -> Evaluation:
    """Score runs and files of predictions; write summary.json, frames.csv and report.html.

    `twins` is the number of paired renders: by default 50 for a run on real images, else 0.
    `refine=False` scores the networks' own poses.
    """
    testset = Path(testset)
    runs, files = _to_paths(run), _to_paths(predictions)
    if not runs and not files:
        raise UserError("name what to score, with --run or --predictions")
    if boxes not in BOX_SOURCES:
        raise UserError(f"--boxes {boxes}: choose one of {', '.join(BOX_SOURCES)}")
    names = _make_unique_names([*runs, *files])
    all_predictors = {path: _load_predictors(path, boxes, refine) for path in runs}
    run_targets = all_predictors[runs[0]][0].pipeline.targets if runs else []
    targets = _resolve_targets(target, run_targets, testset)
    ground_truths = load_ground_truths(testset, targets, camera, incomplete)

    # All inputs are validated before inference, which is slow.
    _check_images(ground_truths, are_required=bool(runs))
    predictors = {
        path: _select_predictors(ground_truths, all_predictors[path], path) for path in runs
    }
    file_predictions = {path: read_predictions(path, testset, ground_truths) for path in files}
    overlaps = {
        path: find_training_overlap(RunDirectory(path), testset, ground_truths, camera)
        for path in runs
    }
    testset_name = testset.resolve().name
    directory_name = f"{testset_name}-{boxes}" + ("" if refine else "-unrefined")
    directory = Path(out or _get_default_output_directory(runs, files, directory_name))
    require_separate_output(testset, directory)
    if twins is None:
        twins = _DEFAULT_PAIRED_RENDER_COUNT if runs and not is_dataset(testset) else 0

    table_names = SUMMARY_FILE_NAME, FRAMES_FILE_NAME
    with claim_report("evaluate", directory, table_names, [testset, *files]) as claim:
        results = [
            _score_run(names[path], predictors[path], ground_truths, boxes, overlaps[path])
            for path in runs
        ]
        results += [
            score_predictions(names[path], ground_truths, file_predictions[path], "unknown")
            for path in files
        ]
        first_predictor = domain_shift = embeddings = paired_renders = None
        if runs:
            first_predictor = predictors[runs[0]][0]
            domain_shift = diagnose_labeled_images(
                RunDirectory(runs[0]), first_predictor, ground_truths[0].annotations
            )
            embeddings = analyze_embeddings(predictors[runs[0]], ground_truths)
        if twins > 0:
            paired_renders = compare_with_paired_renders(
                ground_truths[0], results[0].frames_by_target[0], first_predictor, boxes, twins
            )
        report_path = directory / REPORT_FILE_NAME
        evaluation = Evaluation(results, paired_renders, domain_shift, embeddings, report_path)
        _write_files(claim, evaluation, ground_truths, testset_name)
    return evaluation


def _score_run(
    name: str,
    predictors: Sequence[Predictor],
    ground_truths: Sequence[TargetGroundTruth],
    boxes: str,
    overlap: TrainingOverlap,
) -> EvaluationResult:
    annotations = [ground_truth.annotations for ground_truth in ground_truths]
    predictions = predict_annotations(predictors, annotations, boxes)
    return score_predictions(name, ground_truths, predictions, boxes, overlap)


def _write_files(
    claim: FileClaim,
    evaluation: Evaluation,
    ground_truths: Sequence[TargetGroundTruth],
    testset_name: str,
) -> None:
    summary_path, frames_path, report_path = (
        claim.get_staging_path(evaluation.report.with_name(name))
        for name in (SUMMARY_FILE_NAME, FRAMES_FILE_NAME, REPORT_FILE_NAME)
    )
    write_json(summary_path, evaluation.summary)
    write_table(frames_path, evaluation.frames)
    only_target = ground_truths[0].target if len(ground_truths) == 1 else None
    title = f"{only_target.name} on {testset_name}" if only_target else testset_name
    analyses = evaluation.twin, evaluation.diagnosis, evaluation.space
    write_report(report_path, title, ground_truths, evaluation.results, *analyses)


def _check_images(ground_truths: Sequence[TargetGroundTruth], are_required: bool) -> None:
    """Files of predictions can be scored from the labels alone, with or without any image."""
    annotations = [label for ground_truth in ground_truths for label in ground_truth.annotations]
    if are_required:
        require_images(annotations)
        return
    missing_paths = find_missing_images(annotations)
    if 0 < len(missing_paths) < len({annotation.name for annotation in annotations}):
        log.warning("%s; they are scored from their labels", describe_missing_images(missing_paths))


def _to_paths(paths: Paths) -> list[Path]:
    names: list[str | Path] = as_list(paths)
    return list(map(Path, names))


def _load_predictors(run: Path, boxes: str, refine: bool) -> list[Predictor]:
    predictors = Predictor.load_all(run, refine=refine)
    if boxes == "detected":
        predictors[0].require_detector()
    return predictors


def _resolve_targets(
    target: str | Path | Target | None, run_targets: list[Target], testset: Path
) -> list[Target]:
    """`target` may also be the name of one of `run_targets`, or of one of the test set's."""
    if not target:
        return run_targets
    matches = [candidate for candidate in run_targets if candidate.name == target]
    if not matches and isinstance(target, str) and not Path(target).is_file():
        dataset_targets = read_dataset_targets(testset)
        matches = [candidate for candidate in dataset_targets if candidate.name == target]
    return matches or [load_target(target)]


def _select_predictors(
    ground_truths: Sequence[TargetGroundTruth], predictors: list[Predictor], run: Path
) -> list[Predictor]:
    """Return the predictor for each of `ground_truths`."""
    run_targets = [predictor.target for predictor in predictors]
    return [
        predictors[find_target_indices(ground_truth.target, run_targets, run)[0]]
        for ground_truth in ground_truths
        if ground_truth.target
    ]


def _make_unique_names(paths: Sequence[Path]) -> dict[Path, str]:
    """Return the shortest suffixes of `paths`, in whole components, that are all distinct."""
    components = [path.resolve().parts for path in paths]
    for path, parts in zip(paths, components, strict=True):
        if components.count(parts) > 1:
            raise UserError(f"{path} is named twice; name each run or file once")
    length = 1
    while len({parts[-length:] for parts in components}) < len(paths):
        length += 1
    return {path: "/".join(path.resolve().parts[-length:]) for path in paths}


def _get_default_output_directory(runs: Sequence[Path], files: Sequence[Path], name: str) -> Path:
    return runs[0] / "evaluations" / name if runs else files[0].with_suffix(".evaluation")

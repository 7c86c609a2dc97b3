"""Inference for all of a run's targets, in three stages over lists: detect, estimate, verify.

A retry is another round over the searches that are still unresolved, within their budgets.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from earthshine.common.errors import UserError
from earthshine.common.system_resources import limit_blas_threads
from earthshine.geometry.array_ops import Array
from earthshine.imaging.image_io import require_camera_size
from earthshine.inference.backends.loader import load_models
from earthshine.inference.candidates import Candidate, select_next_candidates
from earthshine.inference.run_directory import RunDirectory
from earthshine.inference.verification import select_estimates, verify_hypothesis
from earthshine.methods.confidence_calibration import ConfidenceCalibration
from earthshine.methods.inference_settings import InferenceSettings
from earthshine.methods.model_runner import ModelRunner
from earthshine.methods.registry import get_method
from earthshine.methods.results import Detection, Estimate, Status
from earthshine.methods.search import CameraImage, DetectionRound, Search, SharedBudget
from earthshine.targets.target import Target

_EMPTY_BOX_ESTIMATE = Estimate(Status.NO_TARGET, "the box is empty or outside the image")
_NO_SOLVER_ESTIMATE = Estimate(Status.TOO_FEW_KEYPOINTS, "the run has only a detector")

type _Candidates = dict[Search, list[Candidate]]


class Query(NamedTuple):
    """A request for the poses of one target in one image."""

    image: CameraImage
    target_index: int
    instance_count: int = 1
    box: ArrayLike | None = None
    """[[left, top], [right, bottom]] in pixels, of one instance. It replaces detection."""
    is_present: bool = False
    """Whether the image is known to show the target. If so, a doubtful pose is still returned."""


class InferencePipeline:
    """Holds a run's networks: `detector` gives boxes and `solver` poses. Either may be None."""

    def __init__(
        self,
        targets: Sequence[Target],
        models: Sequence[ModelRunner],
        calibration: ConfidenceCalibration,
        settings: InferenceSettings,
    ) -> None:
        self.targets = list(targets)
        self.calibration = calibration
        self.settings = settings
        self.channels = max(model.channels for model in models)
        self.solver = next((model for model in models if get_method(model.name).solve), None)
        # A dedicated detector takes precedence over a pose network that can also detect.
        detectors = filter(_can_detect, models)
        self.detector = min(detectors, key=lambda model: model is self.solver, default=None)

    @classmethod
    def load(cls, run_directory: str | Path, refine: bool = True) -> InferencePipeline:
        """Return the pipeline of a run, on torch, or of its export, on ONNX Runtime.

        `refine=False` turns refinement off, whatever the run's settings say.
        """
        run = RunDirectory(run_directory)
        settings = run.inference_settings
        settings = settings.model_copy(update={"refine": refine and settings.refine})
        return cls(run.targets, load_models(run), run.calibration, settings)

    @property
    def has_detector(self) -> bool:
        return self.detector is not None

    @property
    def refines_boxes(self) -> bool:
        """Whether an approximate box is sufficient for the solver."""
        return bool(self.solver and get_method(self.solver.name).refines_boxes)

    def require_detector(self) -> None:
        if not self.has_detector:
            raise UserError(
                "this run has no detector; add one with `earthshine train --from RUN "
                "--model detector`, or give boxes (in evaluate: --boxes true)"
            )

    def predict(self, queries: Sequence[Query]) -> list[list[Estimate]]:
        """Return each query's estimates, best first: one for a box, else up to `instance_count`."""
        searches = self._create_searches(queries)
        candidates: _Candidates = {search: [] for search in searches}
        for search, query in zip(searches, queries, strict=True):
            if query.box is not None:
                self._add_candidate(candidates, search, np.reshape(query.box, (2, 2)))
        with limit_blas_threads():
            pending = [item for item in searches if item.is_pending and not candidates[item]]
            for detections in self.detect_instances(pending):
                self._add_detections(candidates, detections)
            while selected := select_next_candidates(candidates):
                self._attempt_candidates(candidates, selected)
        return [
            [
                search.calibration.mask_if_uncalibrated(estimate)
                for estimate in search.estimates[: search.instance_count]
            ]
            for search in searches
        ]

    def detect_instances(self, searches: Sequence[Search]) -> Iterator[DetectionRound]:
        """Yield rounds that hold the next best detection of each pending search."""
        if not searches:
            return
        self.require_detector()
        assert self.detector
        find = get_method(self.detector.name).find
        assert find
        yield from find(self.detector, searches, self.settings)

    def _add_detections(self, candidates: _Candidates, detections: DetectionRound) -> None:
        """Add a candidate for each detection, and attempt those with a high score at once.

        After as many failures as instances are requested, the rest of the budget is kept for the
        best of all detections. Otherwise look-alikes would use it up before the finest tiles.
        """
        immediate = []
        for search, detection in detections.items():
            failure_count = sum(item.has_failed for item in candidates[search])
            candidate = self._add_candidate(candidates, search, detection.box, detection)
            if (
                candidate.box_scales
                and detection.score >= self.settings.immediate_detection_score
                and failure_count < search.instance_count
            ):
                immediate.append(candidate)
        self._attempt_candidates(candidates, immediate)

    def _add_candidate(
        self,
        candidates: _Candidates,
        search: Search,
        box: Array,
        detection: Detection | None = None,
    ) -> Candidate:
        """Return the new candidate. It has its estimate already if it needs no solver."""
        candidate = Candidate(search, box, [], detection)
        candidates[search].append(candidate)
        if detection and detection.solution:
            estimate = verify_hypothesis(detection.solution, candidate, candidates, self.settings)
        elif not (np.diff(box.clip(*search.image.camera.image_bounds), axis=0) > 0).all():
            estimate = _EMPTY_BOX_ESTIMATE
        elif not self.solver:
            estimate = _NO_SOLVER_ESTIMATE
        else:
            candidate.box_scales += self.settings.box_scales if self.refines_boxes else (1,)
            return candidate
        self._record_attempt(candidates, candidate, estimate)
        return candidate

    def _attempt_candidates(self, candidates: _Candidates, selected: list[Candidate]) -> None:
        """Run the solver on each of `selected` that the budget allows, at its next box scale."""
        selected = [candidate for candidate in selected if candidate.search.reserve_pass()]
        if not selected:
            return
        assert self.solver
        solve = get_method(self.solver.name).solve
        assert solve
        regions = [candidate.pop_region() for candidate in selected]
        results = solve(self.solver, regions, self.settings)
        for candidate, result in zip(selected, results, strict=True):
            estimate = verify_hypothesis(result, candidate, candidates, self.settings)
            self._record_attempt(candidates, candidate, estimate)

    def _record_attempt(
        self, candidates: _Candidates, candidate: Candidate, estimate: Estimate
    ) -> None:
        candidate.attempts.append(estimate)
        if estimate.is_accepted or estimate.confidence > self.settings.early_stop_confidence:
            candidate.box_scales.clear()
        candidate.search.estimates = select_estimates(candidates[candidate.search], self.settings)

    def _create_searches(self, queries: Sequence[Query]) -> list[Search]:
        """Return a search for each query. Those in one image share it, and one budget."""
        images, budgets = {}, {}
        for image in dict.fromkeys(query.image for query in queries):
            images[image] = CameraImage(np.asarray(image.pixels), image.camera)
            require_camera_size(images[image].pixels, image.camera, "the image")
            budgets[image] = SharedBudget(self.settings.shared_pass_budget)
        return [
            Search(
                images[query.image],
                self.targets[query.target_index],
                query.target_index,
                self.calibration.get_for_target(self.targets[query.target_index]),
                query.instance_count,
                query.instance_count * self.settings.pose_pass_budget,
                budgets[query.image],
                query.is_present,
            )
            for query in queries
        ]


def _can_detect(model: ModelRunner) -> bool:
    method = get_method(model.name)
    return method.find is not None and method.is_find_enabled(model.settings)

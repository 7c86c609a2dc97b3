"""The last stage of inference: scoring of hypotheses, and selection of the distinct instances."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from earthshine.geometry.box_suppression import suppress_non_maxima
from earthshine.geometry.pnp import InsufficientCorrespondencesError, PoseSolverError
from earthshine.inference.candidates import Candidate
from earthshine.inference.refinement_stage import refine_estimate
from earthshine.methods.image_boxes import get_box_size
from earthshine.methods.inference_settings import InferenceSettings
from earthshine.methods.results import Estimate, Status
from earthshine.methods.search import Search, SolverResult

_RELIABLE_BOX_SIZE_PX = 48  # a smaller blob fits some pose by chance, at many times the range


def verify_hypothesis(
    result: SolverResult,
    candidate: Candidate,
    searches: Iterable[Search],
    settings: InferenceSettings,
) -> Estimate:
    """Return the solver's `result` for `candidate`, refined, with a status and a confidence.

    The estimates of `searches` may occlude it.
    """
    if isinstance(result, InsufficientCorrespondencesError):
        return Estimate(Status.TOO_FEW_KEYPOINTS, str(result))
    if isinstance(result, PoseSolverError):
        return Estimate(Status.POOR_FIT, str(result))
    search = candidate.search
    estimate = search.calibration.score_solution(result)
    if not (candidate.detection and candidate.detection.solution):  # else the box is no check
        estimate = _reject_undersized_pose(estimate, candidate, settings)
    if not settings.refine:
        return estimate
    others = ((other, item) for other in searches if other != search for item in other.estimates)
    estimate = refine_estimate(estimate, search, others)
    if estimate.refinement:
        search.reserve_pass()  # it limits later attempts; a pose is refined with none left too
    return estimate


def _reject_undersized_pose(
    estimate: Estimate, candidate: Candidate, settings: InferenceSettings
) -> Estimate:
    """Flag a pose that fills little of its box.

    A part that resembles the whole target, such as a round hatch on a round body, gives a pose
    that fits well but is too distant.
    """
    if not estimate.body_to_camera:
        return estimate
    pose_box = candidate.search.project_box(estimate.body_to_camera)
    visible_box = candidate.box.clip(*candidate.search.image.camera.image_bounds)
    ratio = get_box_size(pose_box) / get_box_size(visible_box)
    if ratio >= settings.min_pose_size_ratio:
        return estimate
    return replace(
        estimate,
        status=Status.POOR_FIT,
        reason=f"the pose is much smaller than its box: {ratio:.2f} of its size",
        confidence=estimate.confidence * ratio / 2,
        solution=None,
    )


def select_estimates(
    candidates: Sequence[Candidate], settings: InferenceSettings
) -> list[Estimate]:
    """Return one search's estimates, best first, without false positives or duplicates."""
    estimates = (_attach_detection(item) for item in candidates if item.attempts)
    search = candidates[0].search
    supported = (item for item in estimates if not _is_false_positive(item, search, settings))
    ranked = sorted(supported, key=_compute_ranking_key, reverse=True)
    boxes = {
        item: search.project_box(item.body_to_camera) for item in ranked if item.body_to_camera
    }
    with_pose = list(boxes)
    indices = suppress_non_maxima(boxes.values(), settings.duplicate_iou)
    duplicates = set(with_pose) - {with_pose[index] for index in indices}
    return [item for item in ranked if item not in duplicates]


def _attach_detection(candidate: Candidate) -> Estimate:
    """Return the best estimate with its detection. A verified pose gives a more accurate box."""
    estimate, detection = candidate.best_estimate, candidate.detection
    if detection and estimate.is_accepted and estimate.refinement and estimate.body_to_camera:
        detection = detection._replace(box=candidate.search.project_box(estimate.body_to_camera))
    return replace(estimate, detection=detection)


def _is_false_positive(estimate: Estimate, search: Search, settings: InferenceSettings) -> bool:
    if not estimate.detection or estimate.is_accepted:
        return False
    score, confidence = estimate.detection.score, estimate.confidence
    if score < settings.weak_detection_score and confidence < settings.min_pose_confidence:
        return True
    tests_presence = bool(search.calibration.refinement) and not search.is_present
    return tests_presence and score * confidence < settings.min_presence_score


def _compute_ranking_key(estimate: Estimate) -> tuple[bool, float]:
    if not (detection := estimate.detection):
        return estimate.is_accepted, 0
    size_weight = min(get_box_size(detection.box) / _RELIABLE_BOX_SIZE_PX, 1)
    return estimate.is_accepted, size_weight * detection.score * (0.1 + estimate.confidence)

"""The refinement stage of inference: from a network's estimate to one that fits the image."""

import logging
from collections.abc import Iterable, Sequence
from functools import cache
from itertools import chain

from earthshine.geometry.array_ops import compute_box_iou
from earthshine.methods.results import Estimate
from earthshine.methods.search import CameraImage, Search
from earthshine.refinement.ray_casting import HAS_EMBREE
from earthshine.refinement.refiner import PoseDistribution, PosedTarget, PoseRefiner, RefinedPose
from earthshine.refinement.rival_attitudes import refine_best_attitude
from earthshine.targets.target import Target

log = logging.getLogger(__name__)

_MAX_OCCLUDER_IOU = 0.6  # an estimate with a higher IoU may be of the same instance


def refine_estimate(
    estimate: Estimate, search: Search, others: Iterable[tuple[Search, Estimate]] = ()
) -> Estimate:
    """Return `estimate` with its pose, covariance, confidence and status from refinement.

    It is unchanged if it has no full pose, or the run was not calibrated with refinement.
    `others` are estimates of other searches. With those of `search`, they may occlude edges.
    """
    calibration = search.calibration.refinement
    if not (calibration and is_refinable(estimate) and check_embree()):
        return estimate
    earlier = ((search, item) for item in search.estimates)
    occluders = _list_occluders(estimate, search, chain(earlier, others))
    refined = refine_network_pose(estimate, search.target, search.image, occluders)
    return calibration.score_refined_pose(estimate, refined)


def is_refinable(estimate: Estimate) -> bool:
    return bool(estimate.solution and estimate.solution.has_attitude and not estimate.refinement)


@cache
def check_embree() -> bool:
    """Return whether embreex is installed, and log a warning once if it is not."""
    if not HAS_EMBREE:
        log.warning("Warning: poses are not refined, because embreex is not installed")
    return HAS_EMBREE


def refine_network_pose(
    estimate: Estimate, target: Target, image: CameraImage, occluders: Sequence[PosedTarget] = ()
) -> RefinedPose:
    """Return the refinement of a refinable `estimate`, whose calibrated pose is the prior."""
    assert estimate.solution and estimate.body_to_camera and estimate.covariance is not None
    refiner = PoseRefiner(target, image.pixels, image.camera, occluders)
    prior = PoseDistribution(estimate.body_to_camera, estimate.covariance)
    return refine_best_attitude(refiner, prior, estimate.solution.rivals, estimate.is_accepted)


def _list_occluders(
    estimate: Estimate, search: Search, others: Iterable[tuple[Search, Estimate]]
) -> list[PosedTarget]:
    """Return the accepted poses in the same image whose boxes partly overlap the estimate's."""
    assert estimate.body_to_camera
    box = search.project_box(estimate.body_to_camera)
    return [
        PosedTarget(other_search.target, pose)
        for other_search, other in others
        if other_search.image is search.image
        and other.is_accepted
        and (pose := other.body_to_camera)
        and 0 < compute_box_iou(box, other_search.project_box(pose)) < _MAX_OCCLUDER_IOU
    ]

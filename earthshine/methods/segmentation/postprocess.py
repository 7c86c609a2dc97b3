"""Poses and detections from the keypoints that each grid cell predicts."""

from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np

from earthshine.geometry.camera import Camera, get_normalized_image_bounds
from earthshine.geometry.crop_camera import CropCameras
from earthshine.geometry.pnp import Correspondences, PoseSolution, PoseSolverError, solve_pnp
from earthshine.geometry.symmetry import Symmetry
from earthshine.methods.image_boxes import get_box_size
from earthshine.methods.inference_settings import InferenceSettings
from earthshine.methods.keypoint_solver import (
    INITIAL_ROLL_ANGLES,
    solve_with_recropping,
    to_camera_correspondences,
)
from earthshine.methods.model_runner import ModelRunner
from earthshine.methods.results import Detection
from earthshine.methods.search import DetectionRound, Search, SolveFunction
from earthshine.methods.segmentation.symmetry_consensus import merge_cell_correspondences


def solve_correspondences(correspondences: Correspondences, symmetry: Symmetry) -> PoseSolution:
    """Return the pose from correspondences (crop, cell, keypoint) of one instance.

    Each cell may predict another symmetry-equivalent pose, so the cells are aligned first.
    """
    return solve_pnp(merge_cell_correspondences(correspondences, symmetry), symmetry)


solve_regions: SolveFunction = partial(
    solve_with_recropping, solve_correspondences=solve_correspondences
)


def find_instances(
    model: ModelRunner, searches: Sequence[Search], settings: InferenceSettings
) -> Iterator[DetectionRound]:
    """A `FindFunction` with one round: the box of the pose that the whole image gives, if any."""
    requests = [
        search.build_request(_crop_whole_image(search.image.camera, model.size))
        for search in searches
    ]
    detections = {}
    for search, request, outputs in zip(
        searches, requests, model.run_on_crops(requests), strict=True
    ):
        correspondences = to_camera_correspondences(outputs, request.crops)
        try:
            solution = solve_correspondences(correspondences, search.target.symmetry)
        except PoseSolverError:
            continue
        box = search.project_box(solution.body_to_camera)
        detections[search] = Detection(box, float(correspondences.weights.max()))
    yield detections


def _crop_whole_image(camera: Camera, crop_size: int) -> CropCameras:
    bounds = get_normalized_image_bounds(camera)
    centers = np.tile(bounds.mean(axis=0), (len(INITIAL_ROLL_ANGLES), 1))
    sides = np.full(len(INITIAL_ROLL_ANGLES), get_box_size(bounds))
    return CropCameras.from_image_squares(centers, sides, crop_size, INITIAL_ROLL_ANGLES)

"""Detections, each with its pose, from the single-shot network's predictions."""

from collections.abc import Iterator, Sequence

import numpy as np

from earthshine.geometry.array_ops import Array, compute_bounds, compute_box_iou, from_homogeneous
from earthshine.geometry.box_suppression import suppress_non_maxima
from earthshine.geometry.camera import Camera, get_normalized_image_bounds
from earthshine.geometry.crop_camera import CropCameras
from earthshine.geometry.pnp import PoseSolution, PoseSolverError
from earthshine.geometry.viewpoint import compute_viewpoint_rotation
from earthshine.methods.image_boxes import get_box_size, to_pixel_box
from earthshine.methods.inference_settings import InferenceSettings
from earthshine.methods.model_runner import CropRequest, ModelRunner, NetworkOutputs
from earthshine.methods.results import Detection
from earthshine.methods.search import (
    DetectionRound,
    Region,
    Search,
    SolverResult,
    iter_detection_rounds,
    list_distinct_images,
)
from earthshine.methods.translation_from_box import (
    approximate_pose_covariance,
    fit_translation_to_box,
)

_SAME_INSTANCE_IOU = 0.45
_ROTATION_STD_RAD = np.radians(4)


def find_instances(
    model: ModelRunner, searches: Sequence[Search], settings: InferenceSettings
) -> Iterator[DetectionRound]:
    """A `FindFunction` whose detections carry their poses."""
    detections = _detect_in_images(model, searches, settings)
    return iter_detection_rounds(dict(zip(searches, detections, strict=True)))


def solve_regions(
    model: ModelRunner, regions: Sequence[Region], settings: InferenceSettings
) -> list[SolverResult]:
    """A `SolveFunction`. A box only selects among the detections in the whole image."""
    detections = _detect_in_images(model, [region.search for region in regions], settings)
    return list(map(_select_solution, regions, detections))


def _select_solution(region: Region, detections: Iterator[Detection]) -> SolverResult:
    for detection in detections:
        if detection.solution and compute_box_iou(detection.box, region.box) > _SAME_INSTANCE_IOU:
            return detection.solution
    return PoseSolverError(f"no detection has an IoU over {_SAME_INSTANCE_IOU} with the box")


def _detect_in_images(
    model: ModelRunner, searches: Sequence[Search], settings: InferenceSettings
) -> list[Iterator[Detection]]:
    """Return each search's detections, best first. An image is run once, for all targets."""
    requests = {
        image: CropRequest(image.pixels, image.camera, _crop_whole_image(image.camera, model.size))
        for image in list_distinct_images(searches)
    }
    outputs = dict(zip(requests, model.run_on_crops([*requests.values()]), strict=True))
    max_iou = _SAME_INSTANCE_IOU if model.settings["suppress"] else np.inf
    return [
        _iter_detections(
            search, outputs[search.image], requests[search.image].crops, max_iou, settings
        )
        for search in searches
    ]


def _crop_whole_image(camera: Camera, crop_size: int) -> CropCameras:
    bounds = get_normalized_image_bounds(camera)
    side = np.array([get_box_size(bounds)])
    return CropCameras.from_image_squares(bounds.mean(axis=0)[None], side, crop_size)


def _iter_detections(
    search: Search,
    outputs: NetworkOutputs,
    crop: CropCameras,
    max_iou: float,
    settings: InferenceSettings,
) -> Iterator[Detection]:
    """Yield detections after NMS. The network has sorted its predictions by descending score."""
    predictions = {name: values[0, search.target_index] for name, values in outputs.items()}
    for index in suppress_non_maxima(predictions["boxes"], max_iou):
        prediction = {name: values[index] for name, values in predictions.items()}
        if prediction["scores"] < settings.min_candidate_score:
            return
        yield _decode_detection(search, prediction, crop)


def _decode_detection(search: Search, prediction: dict[str, Array], crop: CropCameras) -> Detection:
    mesh, camera = search.target.mesh, search.image.camera
    corners = from_homogeneous(crop.unproject_pixels(prediction["boxes"])[0])
    box = to_pixel_box(compute_bounds(corners), camera)
    distance = mesh.radius * crop.focal[0] / np.exp(prediction["log_radii"])
    view_direction, roll_vector = prediction["sides"], prediction["ups"]
    roll_angle = np.arctan2(roll_vector[1], roll_vector[0])
    # The line of sight goes to the mesh's center, for which the box's center is a first estimate.
    line_of_sight = camera.unproject_pixels(box.mean(axis=0))
    for _ in range(2):
        rotation = compute_viewpoint_rotation(view_direction, roll_angle, line_of_sight)
        pose = fit_translation_to_box(mesh, rotation, camera, box, distance)
        line_of_sight = pose.apply(mesh.center)
    # An uncertain network predicts the mean of several unit vectors, whose norm is below 1.
    certainty = np.clip(np.linalg.norm(view_direction) * np.linalg.norm(roll_vector), 0.05, 1)
    covariance = approximate_pose_covariance(
        pose, 0.1 * mesh.radius, 0.03 * distance, _ROTATION_STD_RAD / certainty**2
    )
    score = float(prediction["scores"])
    return Detection(box, score, PoseSolution(pose, covariance, score, score_margin=1))

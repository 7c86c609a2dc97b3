"""Sliding-window detection in a whole image, with a network that takes small crops.

Boxes are in normalized image coordinates until `find_instances` yields them.
"""

from collections.abc import Iterator, Sequence
from itertools import islice

import numpy as np

from earthshine.geometry.array_ops import Array, compute_bounds, compute_box_iou, from_homogeneous
from earthshine.geometry.box_suppression import has_overlap, suppress_non_maxima
from earthshine.geometry.camera import get_normalized_image_bounds
from earthshine.geometry.crop_camera import CropCameras
from earthshine.methods.image_boxes import get_box_size, quantize_box, to_pixel_box
from earthshine.methods.inference_settings import TILES_PER_REQUEST, InferenceSettings
from earthshine.methods.model_runner import CropRequest, ModelRunner, NetworkOutputs
from earthshine.methods.results import Detection
from earthshine.methods.search import (
    CameraImage,
    DetectionRound,
    Search,
    iter_detection_rounds,
    list_distinct_images,
)

REFINEMENT_CROP_MARGIN = 1.6
_MIN_REFINEMENT_IOU = 0.1  # a box with less overlap is a neighbor, which is a candidate itself


def find_instances(
    detector: ModelRunner, searches: Sequence[Search], settings: InferenceSettings
) -> Iterator[DetectionRound]:
    """A `FindFunction`. A search that lacks detections continues on finer tiles."""
    history: dict[Search, list[Detection]] = {search: [] for search in searches}
    for divisions in settings.tile_divisions:
        pending = [search for search in searches if _needs_tiles(search, history[search], settings)]
        candidates = _find_candidates(detector, pending, divisions, settings)
        for candidate_round in iter_detection_rounds(candidates):
            detection_round = {}
            for search, refined in _refine_candidates(detector, candidate_round, settings).items():
                box = to_pixel_box(refined.box, search.image.camera)
                seen_boxes = (detection.box for detection in history[search])
                if (
                    refined.score >= settings.min_detection_score
                    and get_box_size(box) >= settings.min_box_size_px
                    and not has_overlap(refined.box, seen_boxes, settings.detection_nms_iou)
                ):
                    history[search].append(refined)
                    detection_round[search] = Detection(box, refined.score)
            yield detection_round


def _needs_tiles(search: Search, detections: list[Detection], settings: InferenceSettings) -> bool:
    confident_count = sum(item.score > settings.confident_detection_score for item in detections)
    return search.is_pending and confident_count < search.instance_count


def _find_candidates(
    detector: ModelRunner,
    searches: Sequence[Search],
    divisions: Sequence[int],
    settings: InferenceSettings,
) -> dict[Search, list[Detection]]:
    """Return each search's best boxes after NMS. A tile is run once, for all targets."""
    tiles = [
        (image, crops)
        for image in list_distinct_images(searches)
        for division in divisions
        for crops in _iter_tiles(image, division, settings.tile_overlap, detector.size)
    ]
    requests = [CropRequest(image.pixels, image.camera, crops) for image, crops in tiles]
    candidates: dict[Search, list[Detection]] = {search: [] for search in searches}
    for (image, crops), outputs in zip(tiles, detector.run_on_crops(requests), strict=True):
        for search in searches:
            if search.image is image:
                boxes, scores = _decode_boxes(outputs, crops, search.target_index)
                is_candidate = scores >= settings.min_candidate_score
                candidates[search] += map(Detection, boxes[is_candidate], scores[is_candidate])
    return {
        search: _select_candidates(detections, search.instance_count, settings)
        for search, detections in candidates.items()
    }


def _iter_tiles(
    image: CameraImage, division: int, overlap: float, crop_size: int
) -> Iterator[CropCameras]:
    """Yield groups of tiles whose side is 1 / `division` of the image's longer side."""
    bounds = get_normalized_image_bounds(image.camera)
    side = get_box_size(bounds) / division
    padding = overlap / 2 * side * (division > 1)
    centers = _compute_tile_centers(bounds + [[-padding], [padding]], side, (1 - overlap) * side)
    for group in np.split(centers, range(TILES_PER_REQUEST, len(centers), TILES_PER_REQUEST)):
        yield CropCameras.from_image_squares(group, np.full(len(group), side), crop_size)


def _compute_tile_centers(bounds: Array, side: float, max_stride: float) -> Array:
    """Return the centers (N, 2) of evenly spaced tiles that cover `bounds`."""
    spans = (np.ptp(bounds, axis=0) - side).clip(min=0)
    counts = 1 + np.ceil(spans / max_stride - 1e-6).astype(int)
    offsets = map(np.linspace, -spans / 2, spans / 2, counts)
    return bounds.mean(axis=0) + np.stack(np.meshgrid(*offsets), axis=-1).reshape(-1, 2)


def _select_candidates(
    candidates: list[Detection], instance_count: int, settings: InferenceSettings
) -> list[Detection]:
    ranked = sorted(candidates, key=lambda candidate: -candidate.score)
    indices = suppress_non_maxima((item.box for item in ranked), settings.detection_nms_iou)
    max_count = instance_count + settings.extra_candidate_count
    return [ranked[index] for index in islice(indices, max_count)]


def _refine_candidates(
    detector: ModelRunner, candidates: DetectionRound, settings: InferenceSettings
) -> DetectionRound:
    """Return the candidates that are detected again in crops centered on them, with new boxes.

    Each pass averages its rolls, and is centered on the box of the previous one.
    """
    for roll_count in settings.detection_roll_counts:
        roll_angles = 2 * np.pi * np.arange(roll_count) / roll_count
        boxes = {search: quantize_box(candidate.box) for search, candidate in candidates.items()}
        requests = [
            search.build_request(_make_refinement_crops(box, detector.size, roll_angles))
            for search, box in boxes.items()
        ]
        candidates = {}
        results = zip(boxes, requests, detector.run_on_crops(requests), strict=True)
        for search, request, outputs in results:
            new_boxes, scores = _decode_boxes(outputs, request.crops, search.target_index)
            scores = scores * (compute_box_iou(new_boxes, boxes[search]) > _MIN_REFINEMENT_IOU)
            best = np.arange(len(roll_angles)), scores.argmax(axis=1)
            if scores[best].max() >= settings.min_candidate_score:
                mean_box = np.average(new_boxes[best], axis=0, weights=scores[best])
                candidates[search] = Detection(mean_box, float(scores[best].mean()))
    return candidates


def _make_refinement_crops(box: Array, crop_size: int, roll_angles: Array) -> CropCameras:
    centers = np.tile(box.mean(axis=0), (len(roll_angles), 1))
    sides = np.full(len(roll_angles), REFINEMENT_CROP_MARGIN * get_box_size(box))
    return CropCameras.from_image_squares(centers, sides, crop_size, roll_angles)


def _decode_boxes(
    outputs: NetworkOutputs, crops: CropCameras, target_index: int
) -> tuple[Array, Array]:
    """Return one target's boxes (B, N, 2, 2) and scores (B, N). An empty box scores 0."""
    crop_boxes = outputs["boxes"][:, target_index]
    corners = from_homogeneous(crops.unproject_pixels(crop_boxes.reshape(len(crop_boxes), -1, 2)))
    boxes = compute_bounds(corners.reshape(crop_boxes.shape))
    return boxes, outputs["scores"][:, target_index] * (np.ptp(boxes, axis=2) > 0).all(axis=2)

"""Stub models that pass ground-truth poses through the real label encoders and output decoders."""

from dataclasses import dataclass, field

import numpy as np
import torch

from earthshine import Predictor
from earthshine.geometry.array_ops import compute_bounds
from earthshine.geometry.pose import transform_points
from earthshine.inference.pipeline import InferencePipeline
from earthshine.methods.confidence_calibration import ConfidenceCalibration
from earthshine.methods.detector.decoding import CELL_STRIDE, select_boxes_with_voting
from earthshine.methods.heatmap.decoding import decode_keypoint_output
from earthshine.methods.inference_settings import InferenceSettings
from earthshine.methods.search import CameraImage, Search
from earthshine.methods.segmentation.decoding import GridPredictions, select_top_cells
from earthshine.networks.box_labels import encode_boxes
from earthshine.networks.heatmaps import encode_keypoints

MIN_BOX_SIZE_PX = 14  # crop pixels; the real detector is trained on nothing smaller
OFFSCREEN_COORDINATE = -1e4


class StubModel:
    """Replaces a `ModelRunner`. A subclass defines `name`, `size` and `predict_outputs`."""

    channels = 1
    settings = {}

    def run_on_crops(self, requests):
        return [self.predict_outputs(request.crops) for request in requests]


@dataclass
class OracleModel(StubModel):
    """A `heatmap` or `detector` network. `calls` holds the requests of each `run_on_crops`."""

    target: object
    poses: list
    name: str
    size: int
    calls: list = field(default_factory=list)

    def run_on_crops(self, requests):
        self.calls += [requests] if requests else []
        return super().run_on_crops(requests)

    def predict_outputs(self, crops):
        is_detector = self.name == "detector"
        return to_arrays(
            self.predict_boxes(crops) if is_detector else self.predict_keypoints(crops)
        )

    def project_points(self, points, crops):
        """Return crop pixels (crop, instance, point, 2)."""
        return np.stack([crops.project(pose.apply(points)) for pose in self.poses], axis=1)

    def predict_boxes(self, crops):
        boxes = np.full((len(crops.focal), 1, 2, 2), OFFSCREEN_COORDINATE)
        if self.poses:
            boxes = compute_bounds(self.project_points(self.target.mesh.hull_vertices, crops))
            boxes[np.ptp(boxes, axis=2).max(axis=2) < MIN_BOX_SIZE_PX] = OFFSCREEN_COORDINATE
        boxes = torch.tensor(boxes).float()
        is_valid = torch.ones(boxes.shape[:2], dtype=torch.bool)
        cell_scores, instance_indices, _, _ = encode_boxes(boxes, is_valid, self.size, CELL_STRIDE)
        cell_boxes = boxes[torch.arange(len(boxes))[:, None], instance_indices]
        boxes, scores = select_boxes_with_voting(
            cell_scores, cell_boxes + torch.tensor([[0], [1e-2]])
        )
        return {"boxes": boxes[:, None], "scores": scores[:, None]}

    def predict_keypoints(self, crops):
        pixels = self.project_points(self.target.keypoints, crops)
        distances = np.linalg.norm(pixels.mean(axis=2) - self.size / 2, axis=2).mean(axis=0)
        heatmaps = encode_keypoints(torch.tensor(pixels[:, distances.argmin()]).float(), self.size)
        logits = heatmaps.clamp(min=1e-30).log()
        return decode_keypoint_output(logits, repeat_keypoints(self.target, len(logits)))._asdict()


@dataclass
class SegmentationOracleModel(StubModel):
    """Each cell predicts the keypoints of a random symmetry-equivalent pose."""

    target: object
    pose: object
    rng: np.random.Generator
    name = "segmentation"
    settings = {"whole_images": True}
    size = 128

    def predict_outputs(self, crops):
        crop_count = len(crops.focal)
        symmetries = self.rng.choice(self.target.symmetry.matrices, 16)
        points = self.pose.apply(transform_points(symmetries, self.target.keypoints))
        pixels = torch.tensor(crops.project(points.reshape(-1, 3))).view(crop_count, 16, -1, 2)
        confidence_logits = torch.tensor(self.rng.uniform(2, 3, pixels.shape[:3]))
        class_logits = torch.tensor([0.0, 9]).expand(crop_count, 16, 2)
        cells = GridPredictions(class_logits, pixels, confidence_logits)
        target_indices = torch.zeros(crop_count, dtype=torch.long)
        keypoints = repeat_keypoints(self.target, crop_count)
        return to_arrays(
            select_top_cells(cells, target_indices, keypoints, self.size, 20)._asdict()
        )


def to_arrays(tensors):
    return {name: tensor.double().numpy() for name, tensor in tensors.items()}


def repeat_keypoints(target, crop_count):
    return torch.tensor(target.keypoints).float().expand(crop_count, -1, -1)


def make_predictor(target, models, calibration=None, **settings):
    calibration = calibration or ConfidenceCalibration()
    pipeline = InferencePipeline([target], models, calibration, InferenceSettings(**settings))
    return Predictor(pipeline, 0)


def make_oracle_predictor(target, *poses, calibration=None, **settings):
    models = [
        OracleModel(target, list(poses), "heatmap", 192),
        OracleModel(target, list(poses), "detector", 128),
    ]
    return make_predictor(target, models, calibration, **settings)


def make_blank_image(camera):
    return np.zeros((camera.height, camera.width), np.uint8)


def list_detections(model, target, camera):
    """Return all that the `find` function of the model's method yields for a blank image."""
    image = CameraImage(make_blank_image(camera), camera)
    search = Search(image, target, 0, ConfidenceCalibration(), 1, remaining_pass_count=1)
    rounds = make_predictor(target, [model]).pipeline.detect_instances([search])
    return [detection for detection_round in rounds for detection in detection_round.values()]

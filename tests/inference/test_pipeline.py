"""Batching, shared tiles, the pass budget and the settings, with stub networks."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from helpers import CAMERAS, make_translation_pose
from oracles import OracleModel, StubModel, make_blank_image, make_oracle_predictor

import earthshine
from earthshine import Status
from earthshine.geometry.box_suppression import suppress_non_maxima
from earthshine.geometry.crop_camera import CropCameras
from earthshine.inference.pipeline import InferencePipeline, Query
from earthshine.inference.run_directory import RunDirectory
from earthshine.methods.confidence_calibration import ConfidenceCalibration
from earthshine.methods.inference_settings import InferenceSettings
from earthshine.methods.model_runner import CropRequest, ModelRunner
from earthshine.methods.search import CameraImage

STORED_RUN = Path(__file__).parents[1] / "data/format_1/run"
BOXSAT = earthshine.load_target("boxsat")
CAMERA = CAMERAS["plain"]
BLANK_IMAGE = make_blank_image(CAMERA)
LEFT_POSE = make_translation_pose([-4, 0, 20])
RIGHT_POSE = make_translation_pose([4, 1, 20])


def list_crop_counts(model):
    """Return the crop count of each request, for each call of an `OracleModel`."""
    return [[request.crop_count for request in requests] for requests in model.calls]


class TwoTargetDetector(StubModel):
    """Detects target 0 at `LEFT_POSE` and target 1 at `RIGHT_POSE`."""

    name = "detector"
    size = 128

    def __init__(self):
        poses = (LEFT_POSE, RIGHT_POSE)
        self.oracles = [OracleModel(BOXSAT, [pose], self.name, self.size) for pose in poses]

    def run_on_crops(self, requests):
        left, right = (oracle.run_on_crops(requests) for oracle in self.oracles)
        return [
            {name: np.concatenate([first[name], second[name]], axis=1) for name in first}
            for first, second in zip(left, right, strict=True)
        ]


def test_predict_uses_one_pass_of_each_kind_for_a_good_image():
    predictor = make_oracle_predictor(BOXSAT, LEFT_POSE)
    assert predictor.estimate(BLANK_IMAGE, CAMERA).is_accepted
    assert list_crop_counts(predictor.pipeline.detector) == [[1], [2]]
    assert list_crop_counts(predictor.solver) == [[2], [2]]


def test_predict_runs_each_tile_once_and_batches_the_regions_of_all_targets():
    detector = TwoTargetDetector()
    solver = OracleModel(BOXSAT, [LEFT_POSE, RIGHT_POSE], "heatmap", 192)
    pipeline = InferencePipeline(
        [BOXSAT, BOXSAT], [solver, detector], ConfidenceCalibration(), InferenceSettings()
    )
    image = CameraImage(BLANK_IMAGE, CAMERA)
    (left,), (right,) = pipeline.predict([Query(image, 0), Query(image, 1)])
    assert left.body_to_camera.translation == pytest.approx(LEFT_POSE.translation, abs=0.02)
    assert right.body_to_camera.translation == pytest.approx(RIGHT_POSE.translation, abs=0.02)
    assert list_crop_counts(detector.oracles[0]) == [[1], [2, 2]]
    assert list_crop_counts(solver) == [[2, 2], [2, 2]]
    assert [request.target_index for request in solver.calls[0]] == [0, 1]


def test_predict_gives_the_same_estimates_in_a_batch_as_singly():
    pipeline = make_oracle_predictor(BOXSAT, LEFT_POSE, RIGHT_POSE).pipeline
    images = [
        CameraImage(make_blank_image(CAMERAS[name]), CAMERAS[name])
        for name in ("plain", "distorted")
    ]
    queries = [
        Query(images[0], 0, instance_count=2),
        Query(images[1], 0),
        Query(images[0], 0, box=BOXSAT.project_bounding_box(RIGHT_POSE, CAMERA)),
    ]
    batched = pipeline.predict(queries)
    assert list(map(len, batched)) == [2, 1, 1]
    for query, estimates in zip(queries, batched, strict=True):
        for actual, expected in zip(estimates, pipeline.predict([query])[0], strict=True):
            assert np.array_equal(actual.body_to_camera.matrix, expected.body_to_camera.matrix)


def test_predict_retries_only_unresolved_regions():
    predictor = make_oracle_predictor(BOXSAT, LEFT_POSE, box_scales=(1, 1.3))
    box = BOXSAT.project_bounding_box(LEFT_POSE, CAMERA)
    oversized_box = 2 * box - box.mean(axis=0)
    image = CameraImage(BLANK_IMAGE, CAMERA)
    queries = [Query(image, 0, box=box), Query(image, 0, box=oversized_box)]
    (resolved,), (retried,) = predictor.pipeline.predict(queries)
    assert (resolved.status, retried.status) == (Status.ACCEPTED, Status.POOR_FIT)
    assert list_crop_counts(predictor.solver) == [[2, 2], [2, 2], [2], [2]]


@pytest.mark.parametrize(
    ("budget", "shared_budget", "instance_count", "expected_pass_count"),
    [(1, 0, 1, 1), (3, 0, 1, 3), (2, 0, 2, 4), (2, 3, 2, 7)],
)
def test_predict_stops_at_the_pass_budget(
    budget, shared_budget, instance_count, expected_pass_count
):
    predictor = make_oracle_predictor(
        BOXSAT,
        LEFT_POSE,
        RIGHT_POSE,
        calibration=ConfidenceCalibration(threshold=1),  # no pose is accepted
        early_stop_confidence=1,
        pose_pass_budget=budget,
        shared_pass_budget=shared_budget,
    )
    estimate, *_ = predictor.estimate_several(BLANK_IMAGE, CAMERA, instance_count)
    assert estimate.body_to_camera and not estimate.is_accepted
    assert len(predictor.solver.calls) == expected_pass_count


def test_format_1_run_keeps_a_pass_budget_that_allows_every_retry():
    settings = RunDirectory(STORED_RUN).inference_settings
    detection_count = len(settings.tile_divisions) * (1 + settings.extra_candidate_count)
    passes_per_detection = len(settings.box_scales) * (1 + settings.max_recrop_count)
    assert settings.pose_pass_budget >= detection_count * passes_per_detection


def test_tile_divisions_limit_the_smallest_detected_target():
    distant_pose = make_translation_pose([0, 0, 150])
    default = make_oracle_predictor(BOXSAT, distant_pose)
    coarse = make_oracle_predictor(BOXSAT, distant_pose, tile_divisions=[[1]])
    assert default.estimate(BLANK_IMAGE, CAMERA).detection
    assert coarse.estimate(BLANK_IMAGE, CAMERA).status is Status.NO_TARGET


def test_run_on_crops_bounds_batches_and_returns_outputs_by_request():
    batch_sizes = []

    def forward(crops, target_indices):
        batch_sizes.append(len(crops))
        return {"indices": target_indices, "means": crops.mean(axis=(1, 2, 3))}

    def build_request(index, crop_count):
        crops = CropCameras.from_image_squares(
            np.zeros((crop_count, 2)), np.full(crop_count, 0.1), 8
        )
        return CropRequest(np.full(BLANK_IMAGE.shape, index / 4, np.float32), CAMERA, crops, index)

    crop_counts = [10, 6, 1, 16]
    model = ModelRunner("stub", {"crop": 8, "color": False}, forward, max_batch_size=16)
    results = model.run_on_crops([build_request(*pair) for pair in enumerate(crop_counts)])
    assert batch_sizes == [16, 1, 16]
    for index, (outputs, crop_count) in enumerate(zip(results, crop_counts, strict=True)):
        assert outputs["indices"].tolist() == [index] * crop_count
        assert outputs["means"] == pytest.approx(index / 4, abs=1e-6)


def test_suppress_non_maxima_compares_only_with_kept_boxes():
    boxes = np.array([[[left, 0], [left + 10, 10]] for left in (0, 3, 6, 0)])
    assert list(suppress_non_maxima(boxes, max_iou=0.5)) == [0, 2]
    assert list(suppress_non_maxima(boxes, max_iou=1)) == [0, 1, 2, 3]


@pytest.mark.slow
def test_load_uses_the_stored_settings(tmp_path):
    run_directory = shutil.copytree(STORED_RUN, tmp_path / "run")
    record_path = run_directory / "run.json"
    record = json.loads(record_path.read_text())
    record_path.write_text(json.dumps(record | {"inference": {"max_batch_size": 20}}))
    pipeline = InferencePipeline.load(run_directory)
    assert pipeline.settings == InferenceSettings(max_batch_size=20)
    assert pipeline.solver.max_batch_size == pipeline.detector.max_batch_size == 20

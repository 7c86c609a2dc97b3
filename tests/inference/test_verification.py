"""The order of attempts, refinement in the pipeline, and the choice among hypotheses."""

import numpy as np
import pytest
from helpers import CAMERAS
from oracles import OracleModel, StubModel, make_blank_image, make_predictor

import earthshine
from earthshine import Pose, Status
from earthshine.geometry.array_ops import compute_box_iou, from_homogeneous
from earthshine.geometry.pose_errors import compute_pose_error
from earthshine.geometry.rotation_vectors import to_rotation_matrices
from earthshine.inference.pipeline import Query
from earthshine.methods.confidence_calibration import ConfidenceCalibration, RefinementCalibration
from earthshine.methods.search import CameraImage
from earthshine.refinement.ray_casting import get_ray_caster

BOXSAT = earthshine.load_target("boxsat")
CAMERA = CAMERAS["plain"]
BLANK_IMAGE = make_blank_image(CAMERA)
ROTATION = to_rotation_matrices(np.array([0.9, 0.5, 0.2]))
TRUE_POSE = Pose(ROTATION, np.array([1.5, 0.0, 9.0]))
DECOY_POSE = Pose(ROTATION, np.array([-2.0, 0.0, 9.0]))
# The oracle's keypoints agree perfectly, so its covariance is scaled to that of a real network.
CALIBRATION = ConfidenceCalibration(
    weights=(1, 0, 0, 0), covariance_scale=3000, refinement=RefinementCalibration()
)


class ScoredDetector(StubModel):
    """Detects each pose of `scores` with that score."""

    name = "detector"
    size = 128

    def __init__(self, scores):
        self.oracles = [OracleModel(BOXSAT, [pose], self.name, self.size) for pose in scores]
        self.scores = list(scores.values())
        self.crop_count = 0

    def predict_outputs(self, crops):
        self.crop_count += len(crops.focal)
        outputs = [oracle.predict_outputs(crops) for oracle in self.oracles]
        scores = [item["scores"] * score for item, score in zip(outputs, self.scores, strict=True)]
        boxes = [item["boxes"] for item in outputs]
        return {"boxes": np.concatenate(boxes, axis=2), "scores": np.concatenate(scores, axis=2)}


def create_predictor(scores, calibration=CALIBRATION, **settings):
    models = [OracleModel(BOXSAT, list(scores), "heatmap", 192), ScoredDetector(scores)]
    return make_predictor(BOXSAT, models, calibration, **settings)


def compute_rotation_error_deg(estimate):
    error = compute_pose_error(estimate.body_to_camera, TRUE_POSE, BOXSAT.symmetry)
    return np.degrees(error.rotation)


@pytest.fixture(scope="module")
def image():
    """The target at `TRUE_POSE`, with each face shaded by its normal."""
    pixels = np.stack(np.meshgrid(range(CAMERA.width), range(CAMERA.height)), axis=-1)
    rays = from_homogeneous(CAMERA.unproject_pixels(pixels.reshape(-1, 2)))
    hits = get_ray_caster(BOXSAT.mesh).cast_rays(TRUE_POSE, rays)
    shades = 0.3 + np.abs(BOXSAT.mesh.face_normals) @ [0.1, 0.3, 0.5]
    return np.where(np.isfinite(hits.depths), shades[hits.faces], 0).reshape(pixels.shape[:2])


def test_refinement_corrects_the_pose_and_the_box_unless_it_is_turned_off(image):
    biased_pose = Pose(
        to_rotation_matrices(np.radians([2, -2, 1])) @ ROTATION, TRUE_POSE.translation + 0.03
    )
    refined = create_predictor({biased_pose: 1}).estimate(image, CAMERA)
    unrefined = create_predictor({biased_pose: 1}, refine=False).estimate(image, CAMERA)
    assert refined.is_accepted and compute_rotation_error_deg(refined) < 1
    assert not unrefined.refinement
    assert compute_rotation_error_deg(unrefined) == pytest.approx(3, abs=0.1)
    true_box = BOXSAT.project_bounding_box(TRUE_POSE, CAMERA)
    assert compute_box_iou(refined.detection.box, true_box) > 0.97
    assert compute_box_iou(unrefined.detection.box, true_box) < 0.95


def test_edge_support_prefers_the_target_to_a_decoy_with_a_higher_score(image):
    scores = {DECOY_POSE: 0.95, TRUE_POSE: 0.6}
    verified = create_predictor(scores).estimate(image, CAMERA)
    unverified = create_predictor(scores, refine=False).estimate(image, CAMERA)
    assert verified.is_accepted and verified.body_to_camera.translation[0] > 0
    assert unverified.body_to_camera.translation[0] < 0


def test_unsupported_detection_is_no_target_unless_presence_is_given():
    predictor = create_predictor({TRUE_POSE: 0.95})
    assert predictor.estimate(BLANK_IMAGE, CAMERA).status is Status.NO_TARGET
    query = Query(CameraImage(BLANK_IMAGE, CAMERA), 0, is_present=True)
    ((estimate,),) = predictor.pipeline.predict([query])
    assert estimate.status is Status.POOR_FIT and compute_rotation_error_deg(estimate) < 0.1


@pytest.mark.parametrize(("score", "expected_tile_count"), [(0.9, 1), (0.3, 58)])
def test_weak_detection_gets_its_pose_only_after_all_tiles(score, expected_tile_count):
    predictor = create_predictor(
        {TRUE_POSE: score}, ConfidenceCalibration(), extra_candidate_count=0
    )
    assert predictor.estimate(BLANK_IMAGE, CAMERA).status is Status.ACCEPTED
    assert 0 < predictor.pipeline.detector.crop_count - expected_tile_count <= 6


@pytest.mark.parametrize(
    ("pool_passes", "box_scale", "expected_crop_count"),
    [(True, 1, 4), (False, 1, 2), (True, 1.4, 2)],
)
def test_solution_pools_only_the_passes_that_frame_it(pool_passes, box_scale, expected_crop_count):
    predictor = create_predictor(
        {TRUE_POSE: 1}, ConfidenceCalibration(), pool_passes=pool_passes, box_scales=[box_scale]
    )
    solution = predictor.estimate(BLANK_IMAGE, CAMERA).solution
    assert len(solution.correspondences.weights) == expected_crop_count * len(BOXSAT.keypoints)

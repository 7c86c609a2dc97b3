"""The symmetric loss, and the pose from cells that select different symmetries."""

import numpy as np
import pytest
import torch
from helpers import CAMERAS, rng_strategy, sample_random_pose, train_for_steps
from hypothesis import given, settings, strategies
from oracles import SegmentationOracleModel, make_blank_image, make_predictor
from scipy.spatial.transform import Rotation
from synthetic_batches import make_batch, make_instance_crops

import earthshine
from earthshine import Pose
from earthshine.geometry.array_ops import normalize_vectors
from earthshine.geometry.pnp import Correspondences, solve_pnp
from earthshine.geometry.pose import transform_points
from earthshine.geometry.pose_errors import compute_axis_errors, compute_pose_error
from earthshine.methods.segmentation.labels import select_closest_keypoints
from earthshine.methods.segmentation.loss import compute_focal_losses
from earthshine.methods.segmentation.mean_shift import refine_by_mean_shift
from earthshine.methods.segmentation.network import SegmentationNetwork
from earthshine.methods.segmentation.settings import SegmentationSettings
from earthshine.methods.segmentation.symmetry_consensus import merge_cell_correspondences
from earthshine.networks.heatmaps import encode_keypoints

TARGETS = {name: earthshine.load_target(name) for name in ("hexsat", "stage", "drogue", "boxsat")}
CAMERA = CAMERAS["plain"]
target_strategy = strategies.sampled_from(list(TARGETS.values()))


def sample_cell_votes(target, pose, rng, noise):
    """Return two crops of 20 cells, each of which votes for a random equivalent of `pose`."""
    symmetries = rng.choice(target.symmetry.matrices, 40)
    points = pose.apply(transform_points(symmetries, target.keypoints))
    std = noise * target.mesh.diameter / pose.translation[2]
    bearings = normalize_vectors(normalize_vectors(points) + rng.normal(0, std, points.shape))
    ones = np.ones((2, 20, len(target.keypoints)))
    return Correspondences(
        ones[..., None] * target.keypoints, bearings.reshape(2, 20, -1, 3), ones, std * ones
    )


@given(rng_strategy, target_strategy)
def test_merge_cells_aligns_symmetries_and_tolerates_outliers(rng, target):
    true_pose = sample_random_pose(rng, distance=6 * target.mesh.diameter)
    votes = sample_cell_votes(target, true_pose, rng, noise=0.003)
    outliers = sample_cell_votes(target, sample_random_pose(rng), rng, noise=0.003)
    votes.bearings[:, :2] = outliers.bearings[:, :2]
    solution = solve_pnp(merge_cell_correspondences(votes, target.symmetry), target.symmetry)
    error = compute_pose_error(solution.body_to_camera, true_pose, target.symmetry)
    assert error.speed_score < 0.02
    assert solution.inlier_ratio > 0.45


@given(
    rng_strategy, strategies.sampled_from(["hexsat", "stage"]), strategies.sampled_from([0, 180])
)
def test_merge_cells_does_not_flip_axial_view(rng, name, tilt_deg):
    target = TARGETS[name]
    angles_deg = [rng.uniform(0, 360), tilt_deg + rng.uniform(-3, 3)]
    rotation = Rotation.from_euler("zx", angles_deg, degrees=True).as_matrix()
    true_pose = Pose(rotation, np.array([0, 0, 15 * target.mesh.diameter]))
    votes = sample_cell_votes(target, true_pose, rng, noise=0.01)
    merged = merge_cell_correspondences(votes, target.symmetry)
    pose = solve_pnp(merged, target.symmetry).body_to_camera
    axis_errors = compute_axis_errors(pose.matrix[None], true_pose.matrix[None], target.symmetry)
    assert axis_errors[0, 0] < np.radians(3)
    assert compute_pose_error(pose, true_pose, target.symmetry).position < 0.05


@settings(max_examples=8)
@given(rng_strategy, target_strategy)
def test_predictor_recovers_pose_from_oracle_cells_without_detector(rng, target):
    true_pose = sample_random_pose(rng, distance=6 * target.mesh.diameter)
    predictor = make_predictor(target, [SegmentationOracleModel(target, true_pose, rng)])
    estimate = predictor.estimate(make_blank_image(CAMERA), CAMERA)
    assert estimate.is_accepted and estimate.covariance.shape == (6, 6)
    error = compute_pose_error(estimate.body_to_camera, true_pose, target.symmetry)
    assert error.speed_score < 0.002


@pytest.mark.parametrize(
    ("mode", "expected_indices"), [("per_cell", [1, 1, 2, 2, 2]), ("per_image", [1] * 5)]
)
def test_closest_keypoints_are_selected_per_cell_or_by_anchor_cells(mode, expected_indices):
    candidates = 100 * torch.rand(1, 3, 4, 2, generator=torch.Generator().manual_seed(0))
    pixels = candidates[:, [1, 1, 2, 2, 2]] + 1
    is_anchor = torch.tensor([[True] * 3 + [False] * 2])
    selected = select_closest_keypoints(pixels, candidates, is_anchor, mode)
    assert (selected == candidates[:, expected_indices]).all()


def test_closest_keypoints_prefer_canonical_pose_on_tie():
    candidates = 64 + 50 * torch.tensor([[[[1.0, 0]], [[-0.9, 0]], [[0, 1]]]])
    pixels = torch.full((1, 5, 1, 2), 64.0)
    is_anchor = torch.ones(1, 5, dtype=torch.bool)
    selected = select_closest_keypoints(pixels, candidates, is_anchor, "per_cell")
    assert (selected == candidates[:, :1]).all()


@pytest.mark.parametrize("name", ["hexsat", "stage"])
@pytest.mark.parametrize(
    ("mode", "is_invariant"), [("per_cell", True), ("per_image", True), ("none", False)]
)
def test_segmentation_loss_is_invariant_to_symmetry_of_label(name, mode, is_invariant):
    target = TARGETS[name]
    pose = sample_random_pose(np.random.default_rng(0), distance=30)
    torch.manual_seed(0)
    network = SegmentationNetwork([target], SegmentationSettings(symmetry_loss=mode, snap=False))
    crops = make_instance_crops(target, pose, 2)
    losses = []
    for symmetry in target.symmetry.sample_transforms(6)[:2]:
        batch = make_batch(target, [pose @ Pose.from_matrix(symmetry)], crops)
        torch.manual_seed(0)
        losses.append(sum(network.compute_loss(batch).values()).item())
    assert (abs(losses[0] - losses[1]) < 1e-4) == is_invariant


def test_mean_shift_converges_to_nearest_mode():
    modes = torch.tensor([[[[30.2, 90.7]], [[80.0, 41.4]]]])
    heatmap = 0.7 * encode_keypoints(modes[:, 0], 128) + 0.3 * encode_keypoints(modes[:, 1], 128)
    votes = modes + torch.tensor([9, -7])
    pixels, stds = refine_by_mean_shift(votes, heatmap.clamp(min=1e-30).log())
    assert torch.allclose(pixels, modes, atol=0.05) and (stds < 1.5).all()
    wide_logits = encode_keypoints(modes[:, 0], 128, sigma=2).clamp(min=1e-30).log()
    assert refine_by_mean_shift(modes[:, :1], wide_logits)[1] > 5


def test_whole_image_network_finds_target_without_detector(single_pose_dataset, tmp_path):
    overrides = ["batch=8", "segmentation={crop: 96, early_scale: 1, whole_images: true}"]
    run = train_for_steps(
        single_pose_dataset, out=tmp_path, steps=160, models=["segmentation"], overrides=overrides
    )
    (result,) = earthshine.evaluate(single_pose_dataset.folder, run=run).results
    assert (result.summary["n"], result.summary["boxes"]) == (2, "detected")
    assert (result.frames["speed_score"] < 0.15).all()


def test_focal_loss_downweights_correct_predictions():
    logits = torch.tensor([[[0.9, 0.1]]] * 2).log()
    losses = compute_focal_losses(logits, torch.tensor([[0], [1]]))
    assert losses.tolist() == pytest.approx([-0.01 * np.log(0.9), -0.81 * np.log(0.1)], rel=1e-4)

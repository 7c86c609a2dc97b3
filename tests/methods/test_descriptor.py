"""Descriptors and their templates, from the loss to the enrollment of a new target."""

import numpy as np
import pytest
import torch
from helpers import (
    CAMERAS,
    KNOWN_POSE,
    camera_strategy,
    rng_strategy,
    sample_random_pose,
    train_for_steps,
)
from hypothesis import given
from safetensors.torch import load_file
from scipy.spatial.transform import Rotation

import earthshine
from earthshine.geometry.crop_camera import CropCameras
from earthshine.geometry.pose import Pose
from earthshine.geometry.pose_errors import compute_pose_error
from earthshine.inference.run_directory import RunDirectory
from earthshine.methods.descriptor.labels import (
    ViewPoses,
    compute_pose_distances,
    sample_proxy_views,
)
from earthshine.methods.descriptor.loss import compute_triplet_and_pair_losses
from earthshine.methods.descriptor.postprocess import find_largest_rotation_cluster
from earthshine.methods.translation_from_box import fit_translation_to_box

HEXSAT = earthshine.load_target("hexsat")
SYMMETRY_ROTATIONS = HEXSAT.symmetry.matrices[:, :3, :3]


def make_rotation(axis, degrees):
    return Rotation.from_euler(axis, degrees, degrees=True).as_matrix()


def test_pose_distance_is_zero_between_symmetric_poses():
    rotations = np.array([make_rotation("z", angle) for angle in (0, 60, 90, 0)])
    symmetries = torch.tensor(SYMMETRY_ROTATIONS).float().expand(4, -1, -1, -1)
    views = ViewPoses(torch.tensor([0, 0, 0, 1]), torch.tensor(rotations).float())
    distances = compute_pose_distances(views, symmetries, views)[0]
    assert distances[:3].tolist() == pytest.approx([0, 0, 2 - 2 * np.cos(np.pi / 6)], abs=1e-5)
    assert distances[3] > 4


def test_proxy_views_are_rotations_that_start_with_equivalent_views():
    rotations = torch.tensor(Rotation.random(4, random_state=0).as_matrix()).float()
    views = ViewPoses(torch.arange(4), rotations)
    symmetries = torch.tensor(SYMMETRY_ROTATIONS).float().expand(4, -1, -1, -1)
    proxies = sample_proxy_views(views, symmetries)
    assert torch.allclose(proxies.rotations @ proxies.rotations.mT, torch.eye(3), atol=1e-4)
    assert compute_pose_distances(views, symmetries, proxies).diagonal().max() < 1e-5


def test_triplet_loss_vanishes_for_discriminative_descriptors():
    rotations = torch.tensor(Rotation.random(6, random_state=0).as_matrix()).float().repeat(2, 1, 1)
    views = ViewPoses(torch.zeros(12), rotations)
    distances = compute_pose_distances(views, torch.eye(3).expand(12, 1, 3, 3), views)

    def compute_loss(descriptors):
        positive_indices = torch.arange(12).roll(6)
        losses = compute_triplet_and_pair_losses(
            descriptors, descriptors, distances, positive_indices
        )
        return sum(losses).mean()

    assert compute_loss(10 * rotations.flatten(1)) < 1e-4
    assert compute_loss(torch.zeros(12, 9)) == pytest.approx(np.log(11))


@given(rng_strategy)
def test_crop_rotation_is_consistent_with_homography(rng):
    hull = sample_random_pose(rng).apply(HEXSAT.mesh.hull_vertices)
    crops = CropCameras.from_bounding_points(
        hull, 64, np.ones(1), rng.uniform(0, 7, 1), rng.uniform(-0.1, 0.1, (1, 2))
    )
    (rotation,) = crops.rotation
    points_crop = hull @ rotation.T
    offsets = crops.project(hull)[0] - crops.focal * points_crop[:, :2] / points_crop[:, 2:]
    assert np.allclose(rotation @ rotation.T, np.eye(3)) and np.ptp(offsets, axis=0).max() < 1e-9


@given(rng_strategy, camera_strategy)
def test_fit_translation_recovers_position_from_true_rotation_and_box(rng, camera):
    true_pose = sample_random_pose(rng)
    box = HEXSAT.project_bounding_box(true_pose, camera)
    pose = fit_translation_to_box(HEXSAT.mesh, true_pose.rotation, camera, box)
    assert compute_pose_error(pose, true_pose, HEXSAT.symmetry).position < 0.005


def test_rotation_cluster_merges_symmetric_neighbors_and_excludes_outliers():
    expected = make_rotation("x", 50)
    neighbors = np.array([*expected @ SYMMETRY_ROTATIONS[:4], *[make_rotation("y", 170)] * 2])
    cluster, second_cluster_size = find_largest_rotation_cluster(neighbors, HEXSAT.symmetry)
    assert (len(cluster), second_cluster_size) == (4, 2)
    assert np.allclose(cluster.as_matrix(), expected)


@pytest.fixture(scope="module")
def descriptor_run(single_pose_dataset, tmp_path_factory):
    """The paper's small network, trained on one viewpoint at every roll angle."""
    return train_for_steps(
        single_pose_dataset,
        out=tmp_path_factory.mktemp("descriptor"),
        steps=142,
        models=["descriptor"],
        overrides=["batch=4", "descriptor={backbone: small, templates: 180}"],
    )


def test_descriptor_run_and_export_estimate_rotation(descriptor_run, single_pose_dataset):
    runs = [descriptor_run, earthshine.export(descriptor_run)]
    results = earthshine.evaluate(single_pose_dataset.folder, run=runs, boxes="true").results
    assert results[0].summary["within_20_deg"] == 1 and results[0].summary["position_score"] < 0.15
    assert np.allclose(*(result.frames["speed_score"] for result in results), atol=0.02)


def test_enrol_adds_target_without_changing_weights(
    descriptor_run, tmp_path, run_cli, run_cli_expecting_error
):
    poses = [Pose(KNOWN_POSE.rotation, np.array([0, 0, 30.0]))] * 5
    options = {"recipe": "nominal", "camera": CAMERAS["plain"], "window": 96}
    stage = earthshine.render("stage", out=tmp_path / "stage", poses=poses, **options).folder
    enrolled_run = tmp_path / "enrolled"
    assert run_cli("enrol", descriptor_run, stage, "-o", enrolled_run)[0] == 0
    before = load_file(descriptor_run / "descriptor.safetensors")
    after = load_file(enrolled_run / "descriptor.safetensors")
    assert all(after[name][: len(old)].equal(old) for name, old in before.items() if old.ndim)
    evaluation = earthshine.evaluate(stage, run=enrolled_run, boxes="true")
    assert evaluation.summary["confusion"] == {"stage": {"boxsat": 0, "stage": 5}}
    assert "Embeddings by t-SNE" in evaluation.report.read_text()
    calibrations = RunDirectory(enrolled_run).calibration.targets
    assert calibrations["boxsat"] == RunDirectory(descriptor_run).calibration
    assert calibrations["stage"].covariance_scale != calibrations["boxsat"].covariance_scale
    message = run_cli_expecting_error("enrol", enrolled_run, stage, "-o", tmp_path / "again")
    assert "already has" in message

"""The torch label encoders against float64 NumPy geometry."""

import numpy as np
import pytest
import torch
from helpers import rng_strategy, sample_random_pose
from hypothesis import given
from synthetic_batches import make_batch, make_instance_crops

import earthshine
from earthshine.geometry.pose import stack_pose_matrices, transform_points
from earthshine.networks.pose_labels import KeypointLabelEncoder, PoseCanonicalizer

TARGETS = [earthshine.load_target(name) for name in ("hexsat", "stage", "boxsat")]
CANONICALIZER = PoseCanonicalizer(TARGETS)


@given(rng_strategy)
def test_pose_canonicalizer_matches_symmetry_for_mixed_targets(rng):
    poses = stack_pose_matrices([sample_random_pose(rng) for _ in TARGETS])
    expected = [
        target.symmetry.to_canonical_poses(pose[None])[0]
        for target, pose in zip(TARGETS, poses, strict=True)
    ]
    canonical = CANONICALIZER(torch.tensor(poses), torch.arange(len(TARGETS)))
    assert canonical.numpy() == pytest.approx(np.array(expected), abs=1e-9)


@pytest.mark.parametrize("distance", [10, 50_000])
def test_keypoint_labels_keep_precision_at_long_range_under_autocast(distance):
    target = TARGETS[0]
    pose = sample_random_pose(np.random.default_rng(0), distance)
    crops = make_instance_crops(target, pose, 2)
    batch = make_batch(target, [pose], crops)
    encoder = KeypointLabelEncoder([target])
    with torch.autocast("cpu", torch.bfloat16):
        symmetric = encoder.project_symmetric_keypoints(batch)
        canonical = encoder.project_canonical_keypoints(batch)

    def project_keypoints(poses):
        return crops.project(transform_points(poses, target.keypoints).reshape(-1, 3))

    expected_symmetric = project_keypoints(pose.matrix @ target.symmetry.matrices)
    expected_canonical = project_keypoints(target.symmetry.to_canonical_poses(pose.matrix[None]))
    assert symmetric.flatten(1, 2).numpy() == pytest.approx(expected_symmetric, abs=1e-3)
    assert canonical.numpy() == pytest.approx(expected_canonical, abs=1e-3)

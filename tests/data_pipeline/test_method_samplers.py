"""The crop and index samplers that methods declare in their data specs."""

import numpy as np
import pytest
from helpers import rng_strategy, sample_random_pose
from hypothesis import given
from scipy.spatial.transform import Rotation

import earthshine
from earthshine.data_pipeline.cached_samples import CachedSample
from earthshine.data_pipeline.crop_samplers import AnchorInstances
from earthshine.data_pipeline.planes import InstancePose
from earthshine.data_pipeline.sample_table import Partition, SampleTable
from earthshine.geometry.pose import Pose, stack_pose_matrices, transform_points
from earthshine.geometry.pose_errors import compute_pose_error
from earthshine.methods.descriptor.data import sample_roll_aligned_pairs, sample_similar_view_pairs
from earthshine.methods.viewpoint.data import sample_class_balanced

HEXSAT = earthshine.load_target("hexsat")


def create_rotation(axis, degrees):
    return Rotation.from_euler(axis, degrees, degrees=True).as_matrix()


def create_table(target_indices, tilts_deg, partitions=None):
    table, box = SampleTable(len(target_indices)), np.zeros((2, 2))
    for index, (target_index, tilt) in enumerate(zip(target_indices, tilts_deg, strict=True)):
        pose = Pose(create_rotation("y", tilt), np.array([0, 0, 5.0]))
        table.set_row(index, CachedSample({}, box, box, [InstancePose(target_index, pose, 0)], 0))
    table.partitions = partitions or [Partition(range(len(table)), 1)]
    return table


@given(rng_strategy)
def test_roll_aligned_pairs_match_up_to_symmetry(rng):
    anchor = sample_random_pose(rng)
    roll_and_offset = create_rotation("z", rng.uniform(0, 360)) @ create_rotation("y", 15)
    symmetry = Pose(rng.choice(HEXSAT.symmetry.matrices[:, :3, :3]), np.zeros(3))
    poses = stack_pose_matrices([anchor, Pose(roll_and_offset, np.zeros(3)) @ anchor @ symmetry])
    points, rotations = transform_points(poses, HEXSAT.mesh.hull_vertices), poses[:, :3, :3]
    anchors = AnchorInstances(points, None, rotations, [HEXSAT.symmetry] * 2, True)
    crops, _ = sample_roll_aligned_pairs(anchors, 64, rng)
    first, second = (Pose(rotation, np.ones(3)) for rotation in crops.rotation @ rotations)
    assert np.degrees(compute_pose_error(first, second, HEXSAT.symmetry).rotation) < 2


def test_similar_view_pairs_share_target_and_view(boxsat):
    target_indices, tilts = np.arange(12) % 2, np.r_[20:26, 100:106]
    table = create_table(target_indices, tilts)
    indices = sample_similar_view_pairs(table, [boxsat] * 2, 200, np.random.default_rng(0))
    anchors, positives = indices.reshape(2, -1)
    assert (target_indices[anchors] == target_indices[positives]).all()
    assert np.abs(tilts[anchors] - tilts[positives]).max() == 4


def test_class_balanced_draws_rare_class_as_often_as_common_class():
    table = create_table([1] + [0] * 9, [90] * 10)
    indices = sample_class_balanced(table, [], 2000, np.random.default_rng(0))
    assert (indices == 0).mean() == pytest.approx(0.5, abs=0.05)


def test_class_balanced_obeys_source_weights():
    table = create_table(
        [1] + [0] * 9, [90] * 10, [Partition(range(5), 1), Partition(range(5, 10), 4)]
    )
    indices = sample_class_balanced(table, [], 2000, np.random.default_rng(0))
    assert (indices < 5).mean() == pytest.approx(0.2, abs=0.03)

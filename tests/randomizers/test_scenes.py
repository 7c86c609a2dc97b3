"""Scenes with several objects, and sequences."""

from itertools import combinations, pairwise

import numpy as np
import pytest
import trimesh
from helpers import (
    CAMERAS,
    make_target_from_shape,
    make_translation_pose,
    read_shard_bytes,
    sample_frames,
)
from scipy.optimize import linprog
from scipy.spatial.transform import Rotation

import earthshine
from earthshine.randomizers.collision import compute_stable_orientations
from earthshine.randomizers.frame_sampler import FrameSampler
from earthshine.randomizers.recipe import load_recipe
from earthshine.targets.primitives import get_primitive_mesh

BRICK = make_target_from_shape(trimesh.creation.box((0.1, 0.2, 0.3)).apply_translation([5, 0, 0]))
CONE = make_target_from_shape(trimesh.creation.cone(0.1, 0.3, sections=12))
CROWDED_SCENE = "scene={instances: 4, distractors: 4, occluders: 1, spread: 2}"


def list_object_vertices(frame, targets):
    instances = [
        body.body_to_camera.apply(targets[body.target].mesh.vertices) for body in frame.instances
    ]
    return instances + [
        body.body_to_camera.apply(body.radius * get_primitive_mesh(body.shape).vertices)
        for body in frame.distractors
    ]


def are_linearly_separable(first_points, second_points):
    constraints = np.vstack(
        [
            np.c_[first_points, np.ones(len(first_points))],
            -np.c_[second_points, np.ones(len(second_points))],
        ]
    )
    return linprog(
        np.zeros(4), constraints, -np.ones(len(constraints)), bounds=(None, None)
    ).success


@pytest.mark.parametrize(
    "override", ["scene.resting=false", "scene.resting=true", "sequence=tumble"]
)
def test_scene_objects_do_not_intersect(override):
    frames = sample_frames([BRICK, CONE], 4, CROWDED_SCENE, override, "sequence.rate_hz=0.1")
    assert np.mean([len(list_object_vertices(frame, [BRICK, CONE])) for frame in frames]) > 7
    for frame in frames:
        assert all(
            are_linearly_separable(*pair)
            for pair in combinations(list_object_vertices(frame, [BRICK, CONE]), 2)
        )


def test_resting_objects_touch_plane_and_lights_are_above_it():
    for frame in sample_frames([BRICK, CONE], 6, recipe="clutter"):
        to_surface = frame.surface.surface_to_camera.inverse()
        for points in list_object_vertices(frame, [BRICK, CONE]):
            heights = np.sort(to_surface.apply(points)[:, 2])
            assert heights[:3] == pytest.approx(0, abs=2e-3) and heights[0] > -1e-9
        assert to_surface.translation[2] > 0
        assert (to_surface.rotation @ frame.sun.toward_light)[2] >= 0


def test_stable_orientations_include_box_faces_and_exclude_cone_tip():
    assert len(np.unique(compute_stable_orientations(BRICK.mesh).round(3) + 0.0, axis=0)) == 6
    truncated_cone = trimesh.creation.revolve([(0, 0), (1, 0), (0.001, 3), (0, 3)])
    down_z = compute_stable_orientations(make_target_from_shape(truncated_cone).mesh)[:, 2]
    assert down_z.min() == pytest.approx(-1) and down_z.max() < 0.5


@pytest.mark.slow
def test_occluders_partly_hide_target(tmp_path):
    options = {"frames": 8, "window": 64, "overrides": ["scene.occluders=1", "pose=off"]}
    fractions = earthshine.render(BRICK, out=tmp_path, **options).labels["visible_fraction"]
    assert (fractions > 0).all() and (fractions < 0.95).mean() > 0.6


@pytest.mark.slow
def test_clutter_frames_are_independent_of_worker_count(tmp_path):
    overrides = ["trace.shard_size=1", "scene.props={count: 4, look_alikes: 1}"]
    overrides += ["mesh={chance: 0.7, frames_per_variant: 1}"]
    options = {"frames": 4, "window": 64, "recipe": "clutter", "overrides": overrides}
    one_worker, two_workers = (
        earthshine.render(BRICK, CONE, out=tmp_path / str(workers), workers=workers, **options)
        for workers in (1, 2)
    )
    for frame in range(4):
        assert np.array_equal(one_worker.layers(frame).radiance, two_workers.layers(frame).radiance)


@pytest.mark.slow
def test_denoised_frames_are_independent_of_thread_count(tmp_path):
    options = {
        "frames": 3,
        "camera": CAMERAS["plain"].scale_resolution(0.2),
        "overrides": ["trace.shard_size=2"],
    }
    one_worker, two_workers = (
        earthshine.render("hexsat", out=tmp_path / str(workers), workers=workers, **options)
        for workers in (1, 2)
    )
    assert read_shard_bytes(one_worker.folder) == read_shard_bytes(two_workers.folder)


def compute_angle_deg(before, after):
    return np.degrees(Rotation.from_matrix(after @ before.T).magnitude())


@pytest.mark.parametrize("kind", ["approach", "fly_around", "tumble"])
def test_sequence_keeps_scene_until_next_sequence(kind):
    *frames, next_frame = sample_frames([BRICK], 6, f"sequence={kind}", "sequence.frames=5")
    assert [(frame.sequence, frame.time) for frame in frames] == [
        (0, step / 2) for step in range(5)
    ]
    assert (next_frame.sequence, next_frame.time) == (1, 0)

    def get_constant_values(frame):
        return frame.instances[0].materials, frame.look, frame.look_seed, frame.environment.seed

    assert all(
        get_constant_values(frame)
        == get_constant_values(frames[0])
        != get_constant_values(next_frame)
        for frame in frames
    )
    assert len({frame.seed for frame in frames}) == 5


def test_approach_reduces_range_linearly():
    frames = sample_frames([BRICK], 4, "sequence={frames: 4, approach: 4}", "pose.range_m=2")
    centers = [frame.instances[0].body_to_camera.apply(BRICK.mesh.center) for frame in frames]
    assert np.linalg.norm(centers, axis=1) == pytest.approx([8, 6, 4, 2])


@pytest.mark.parametrize(("key", "fixed_frame"), [("fly_around", "body"), ("tumble", "camera")])
def test_sequence_lighting_is_fixed_in_expected_frame(key, fixed_frame):
    frames = sample_frames([BRICK], 3, f"sequence={{frames: 3, {key}_deg_s: 20}}")
    poses = [frame.instances[0].body_to_camera for frame in frames]
    assert [compute_angle_deg(a.rotation, b.rotation) for a, b in pairwise(poses)] == pytest.approx(
        [10, 10]
    )
    assert np.ptp([pose.apply(BRICK.mesh.center) for pose in poses], axis=0).max() < 1e-9
    lighting_axes = [
        np.c_[Rotation.from_rotvec(frame.environment.to_camera).as_matrix(), frame.sun.toward_light]
        for frame in frames
    ]
    if fixed_frame == "body":
        lighting_axes = [
            pose.rotation.T @ axes for pose, axes in zip(poses, lighting_axes, strict=True)
        ]
    assert np.ptp(lighting_axes, axis=0).max() < 1e-9


def test_sequence_accepts_given_poses():
    poses = [make_translation_pose([-5, 0, 2]), make_translation_pose([-5.3, 0.2, 1.5])]
    recipe = load_recipe("randomized", ["sequence.frames=2"])
    first, second = map(
        FrameSampler(recipe, [BRICK], CAMERAS["plain"], 0, poses.__getitem__).sample, (0, 1)
    )
    assert np.allclose(second.instances[0].body_to_camera.matrix, poses[1].matrix)
    assert (first.sun, first.environment) == (second.sun, second.environment)

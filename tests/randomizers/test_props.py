"""Props, printed surfaces and the upright axis of resting scenes."""

from dataclasses import replace

import numpy as np
import pytest
import trimesh
from helpers import CAMERAS, make_target_from_shape, sample_frames

import earthshine
from earthshine.dataset_tools.labels import parse_row_pose
from earthshine.imaging.printed_textures import generate_collage
from earthshine.imaging.render_passes import UNLABELED_ID
from earthshine.targets.prop_shapes import PROP_FAMILIES, get_prop_mesh
from earthshine.targets.target import Part

SLAB = make_target_from_shape(trimesh.creation.box((0.3, 0.2, 0.1)))
PROPS_ONLY = "scene={instances: 1, distractors: 0, occluders: 0, upright: 1, props: off}"


def get_prop_vertices(prop):
    return prop.body_to_camera.apply(prop.mesh.vertices * prop.scale)


@pytest.mark.parametrize("family", PROP_FAMILIES)
def test_prop_meshes_are_centered_with_unit_radius_and_differ(family):
    first, second = (get_prop_mesh(family, variant) for variant in (0, 1))
    assert first.center == pytest.approx(0, abs=1e-3) and first.radius == pytest.approx(1, abs=1e-2)
    assert not np.allclose(first.size, second.size)


def test_props_rest_on_plane_outside_instances():
    for frame in sample_frames([SLAB], 3, PROPS_ONLY, "scene.props.count=10", recipe="clutter"):
        assert len(frame.props) >= 7
        to_surface = frame.surface.surface_to_camera.inverse()
        to_body = frame.instances[0].body_to_camera.inverse()
        for prop in frame.props:
            points = get_prop_vertices(prop)
            assert to_surface.apply(points)[:, 2].min() == pytest.approx(0, abs=1e-3)
            assert (np.abs(to_body.apply(points)) > SLAB.mesh.size / 2).any(axis=1).all()


def test_stacked_prop_lies_on_top_of_instance():
    for frame in sample_frames([SLAB], 3, PROPS_ONLY, "scene.props.stacked=1", recipe="clutter"):
        (prop,) = frame.props
        points = frame.instances[0].body_to_camera.inverse().apply(get_prop_vertices(prop))
        assert 0.05 < points[:, 2].min() < 0.06
        assert np.linalg.norm(points[:, :2].mean(axis=0)) < SLAB.mesh.radius


def test_look_alikes_have_color_and_size_of_target():
    target = replace(SLAB, parts=(Part(color=(0.6, 0.1, 0.05)),))
    look_alikes = "scene.props={look_alikes: 4, look_alike_tint: 0}"
    (frame,) = sample_frames([target], 1, PROPS_ONLY, look_alikes, recipe="clutter")
    assert len(frame.props) == 4
    for prop in frame.props:
        assert prop.color == pytest.approx(frame.instances[0].materials[0].color)
        assert 0.4 < np.mean(prop.scale) / target.mesh.radius < 2


def test_props_are_fixed_to_plane_in_sequence():
    overrides = PROPS_ONLY, "scene.props.count=2", "sequence={frames: 2, fly_around_deg_s: 40}"
    first, second = (
        (frame.surface.surface_to_camera.inverse() @ frame.props[0].body_to_camera).matrix
        for frame in sample_frames([SLAB], 2, *overrides, recipe="clutter")
    )
    assert first == pytest.approx(second)


def test_floating_scene_has_no_props():
    (frame,) = sample_frames([SLAB], 1, "scene.props.count=5")
    assert frame.props == ()


@pytest.mark.parametrize("up_axis", [[0, 0, 1], [0, -1, 0], [2, 0, 0]])
def test_upright_instances_follow_up_axis(up_axis):
    overrides = PROPS_ONLY, f"scene={{instances: 3, up_axis: {up_axis}}}"
    for frame in sample_frames([SLAB], 2, *overrides, recipe="clutter"):
        for instance in frame.instances:
            actual = (
                frame.surface.surface_to_camera.rotation[:, 2] @ instance.body_to_camera.rotation
            )
            assert actual == pytest.approx(up_axis / np.linalg.norm(up_axis), abs=1e-3)


def test_collage_is_seeded_albedo_with_contrast():
    first, repeated, other = map(generate_collage, (1, 1, 2))
    assert np.array_equal(first, repeated) and not np.array_equal(first, other)
    assert first.min() >= 0 and first.max() <= 1 and first.std(axis=(0, 1)).min() > 0.1


@pytest.mark.slow
def test_rendered_prop_has_its_color_and_occludes_instance(tmp_path):
    def cover_odd_frames(frame, rng):
        """Replace the stacked prop with a green carton between the camera and the slab."""
        pose = frame.instances[0].body_to_camera
        carton = replace(
            frame.props[0],
            family="carton",
            variant=0,
            scale=(0.08 / get_prop_mesh("carton", 0).size * (1, 8, 0.1)).tolist(),
            body_to_camera=earthshine.Pose(np.eye(3), 0.5 * pose.translation),
            color=(0.0, 0.8, 0.0),
            print_scale=0.0,
        )
        return replace(frame, props=(carton,) * (frame.index % 2))

    dataset = earthshine.render(
        SLAB,
        out=tmp_path,
        frames=3,
        recipe="clutter",
        overrides=[PROPS_ONLY, "scene.props.stacked=1", "pose=off", "trace.lossy=false"],
        camera=CAMERAS["plain"].scale_resolution(0.1),
        randomizers=[cover_odd_frames],
        workers=1,
    )
    first, covered, last = dataset.labels["visible_fraction"]
    assert min(first, last) > 0.9 and 0.1 < covered < 0.7
    passes = dataset.layers(1)
    assert passes.instances[24, 32] == UNLABELED_ID
    red, green, _ = passes.radiance[:, 24, 32].sum(axis=0)
    assert green > 3 * red
    (row,) = dataset.read_label_rows(1)
    pixels = dataset.manifest.camera.project(parse_row_pose(row).apply(SLAB.keypoints))
    is_behind_carton = np.abs(pixels[:, 0] - 31.5) < 4
    assert is_behind_carton.any() and np.array(row["keypoints_occluded"])[is_behind_carton].all()

"""Masks, visibility, depth and keypoints of rendered scenes, against analytic values."""

from dataclasses import replace

import numpy as np
import pytest
import trimesh
from helpers import CAMERAS, make_sphere_target, make_target_from_shape, make_translation_pose

import earthshine
from earthshine import Pose
from earthshine.dataset_tools.labels import BOX_COLUMNS
from earthshine.geometry.array_ops import normalize_vectors
from earthshine.randomizers.frame import Distractor

SMALL_CAMERA = CAMERAS["plain"].scale_resolution(0.25)  # 160 x 120, with a focal length of 200
CUBE = make_target_from_shape(trimesh.creation.box((1, 1, 1)))
FAST_OVERRIDES = ["trace={samples: 4, denoise: false}", "mesh=off"]

pytestmark = pytest.mark.slow


def render_labeled_images(target, tmp_path, camera=SMALL_CAMERA, overrides=(), **options):
    overrides = [*FAST_OVERRIDES, *overrides]
    dataset = earthshine.render(target, out=tmp_path, camera=camera, overrides=overrides, **options)
    return [earthshine.finish(dataset, frame) for frame in range(len(dataset))]


def test_instance_labels_of_half_occluded_cube(tmp_path):
    def add_cube(frame, rng):
        nearer = replace(frame.instances[0], body_to_camera=make_translation_pose([0.5, 0, 4]))
        return replace(frame, instances=(*frame.instances, nearer))

    (labeled_image,) = render_labeled_images(
        CUBE, tmp_path, poses=[make_translation_pose([0, 0, 5.5])], randomizers=[add_cube]
    )
    far, near = labeled_image.instances
    assert (far.mask.sum(), far.visible_mask.sum()) == (40 * 40, 20 * 40)
    assert not (far.visible_mask & near.visible_mask).any()
    assert np.array_equal(labeled_image.instance_ids, far.visible_mask + 2 * near.visible_mask)
    assert far.box.tolist() == [[59.5, 39.5], [99.5, 79.5]]
    assert far.visible_box.tolist() == [[59.5, 39.5], [79.5, 79.5]]
    for instance, fraction in ((far, 0.5), (near, 1)):
        assert instance.visible_fraction == pytest.approx(fraction, abs=0.01)
        assert instance.row["visible_fraction"] == pytest.approx(fraction, abs=0.02)
    x, _, z = CUBE.keypoints.T
    assert np.array_equal(far.keypoints_occluded, (x > 0) | (z > 0))


def test_keypoint_behind_distractor_is_occluded(tmp_path):
    corner = np.array([-0.5, -0.5, 5])

    def add_distractor(frame, rng):
        distractor = Distractor(
            "ball", 0.002, make_translation_pose(0.6 * corner), frame.instances[0].materials[0]
        )
        return replace(frame, distractors=(distractor,))

    (labeled_image,) = render_labeled_images(
        CUBE, tmp_path, poses=[make_translation_pose([0, 0, 5.5])], randomizers=[add_distractor]
    )
    behind = (CUBE.keypoints == -0.5).all(axis=1) | (CUBE.keypoints[:, 2] > 0)
    assert np.array_equal(labeled_image.instances[0].keypoints_occluded, behind)


def test_keypoint_inside_antenna_tip_is_not_occluded(boxsat, tmp_path):
    (labeled_image,) = render_labeled_images(
        boxsat, tmp_path, poses=[make_translation_pose([0, 0, 6])]
    )
    assert not labeled_image.instances[0].keypoints_occluded[9:11].any()


@pytest.mark.parametrize("window", [None, 64])
def test_depth_normals_and_object_coordinates_lie_on_the_surface(tmp_path, window):
    camera = CAMERAS["distorted"].scale_resolution(0.4)
    overrides = ["lens.distortion={uniform: [-0.2, 0.2]}"]
    labeled_images = render_labeled_images(
        make_sphere_target(1), tmp_path, camera, overrides, frames=3, window=window
    )
    assert len({labeled_image.camera.distortion for labeled_image in labeled_images}) == 3
    for labeled_image in labeled_images:
        (instance,) = labeled_image.instances
        points = labeled_image.object_coordinates[instance.visible_mask]
        assert np.median(np.abs(np.linalg.norm(points, axis=1) - 1)) < 0.01
        outward = normalize_vectors(points) @ instance.body_to_camera.rotation.T
        assert (
            np.median((outward * labeled_image.normals[instance.visible_mask]).sum(axis=1)) > 0.995
        )
        assert np.array_equal(labeled_image.part_ids > 0, labeled_image.depth > 0)


def test_instance_labels_of_truncated_target(tmp_path):
    thin = make_target_from_shape(trimesh.creation.box((1, 1, 1e-3)))
    (labeled_image,) = render_labeled_images(
        thin, tmp_path, poses=[make_translation_pose([2, 0, 5])]
    )
    (instance,) = labeled_image.instances
    assert instance.box == pytest.approx(np.array([[139.5, 39.5], [179.5, 79.5]]), abs=0.02)
    assert instance.visible_box.tolist() == [[139.5, 39.5], [159.5, 79.5]]
    assert [instance.visible_fraction, instance.row["visible_fraction"]] == pytest.approx([0.5] * 2)
    points = instance.body_to_camera.apply(thin.keypoints)
    assert np.array_equal(instance.keypoints_in_frame, points[:, 0] / points[:, 2] < 0.4)


def test_instance_labels_of_subpixel_boom_have_box_and_mask(tmp_path):
    # A fifth of a pixel thick, between two rows.
    boom = make_target_from_shape(trimesh.creation.box((2, 0.005, 0.005)))
    (labeled_image,) = render_labeled_images(
        boom, tmp_path, overrides=["trace.samples=32"], poses=[make_translation_pose([0, 0, 5])]
    )
    (instance,) = labeled_image.instances
    assert instance.box == pytest.approx(np.array([[39.5, 59.4], [119.5, 59.6]]), abs=0.05)
    assert instance.visible_box == pytest.approx(instance.box, abs=3)
    assert labeled_image.depth[instance.visible_mask] == pytest.approx(5, abs=0.01)


def test_instance_labels_are_finite_at_extreme_ranges(boxsat, tmp_path):
    poses = [
        make_translation_pose([0, 0, 140]),
        make_translation_pose([0, 0, 0.6]),
        make_translation_pose([-0.6, 0, 0.1]),
    ]
    for labeled_image in render_labeled_images(boxsat, tmp_path, poses=poses):
        (instance,) = labeled_image.instances
        assert np.isfinite([instance.row[name] for name in BOX_COLUMNS]).all()
        assert np.isfinite(instance.keypoints).all() and np.isfinite(labeled_image.normals).all()
        assert 0 < instance.visible_fraction <= 1 and 0 < instance.row["visible_fraction"] <= 1
        low, high = instance.box + [[-1], [1]]
        assert (low <= instance.visible_box).all() and (instance.visible_box <= high).all()
        behind = instance.body_to_camera.apply(boxsat.keypoints)[:, 2] <= 0
        assert not instance.keypoints_in_frame[behind].any()


def test_render_keeps_given_pose_outside_image(boxsat, tmp_path):
    for labeled_image in render_labeled_images(
        boxsat,
        tmp_path,
        poses=[make_translation_pose([90, 0, 5]), make_translation_pose([0, 0, -5])],
    ):
        (instance,) = labeled_image.instances
        assert instance.row["visible_fraction"] == 0 and instance.visible_box is None
        assert np.isfinite([instance.row[name] for name in BOX_COLUMNS]).all()


def test_render_resamples_frame_without_visible_target(tmp_path):
    def randomly_move_out_of_view(frame, rng):
        (instance,) = frame.instances
        offset = Pose(np.eye(3), np.array([100 * (rng.random() < 0.5), 0, 0]))
        return replace(
            frame, instances=(replace(instance, body_to_camera=offset @ instance.body_to_camera),)
        )

    labeled_images = render_labeled_images(
        CUBE, tmp_path, frames=8, randomizers=[randomly_move_out_of_view]
    )
    assert all(labeled_image.instance_ids.any() for labeled_image in labeled_images)


def test_render_gives_resting_instance_contact_shadow(tmp_path):
    scene = ["scene={resting: true, elevation_deg: 25}", "pose=off", "environment=off"]
    scene += ["trace.samples=64", "materials=off", "materials.paint.albedo=0.01"]
    options = {"frames": 1, "camera": SMALL_CAMERA, "overrides": [*FAST_OVERRIDES, *scene]}

    def move_out_of_view(frame, rng):
        (instance,) = frame.instances
        behind = replace(
            instance, body_to_camera=make_translation_pose([0, -1e3, 0]) @ instance.body_to_camera
        )
        return replace(frame, instances=(behind,))

    sequence = {
        **options,
        "overrides": [*options["overrides"], "sequence.frames=2"],
    }  # not resampled
    shadowed, unshadowed = (
        earthshine.render(
            make_sphere_target(1), out=tmp_path / name, randomizers=changes, **sequence
        ).layers(0)
        for name, changes in (("with", []), ("without", [move_out_of_view]))
    )
    lowest = np.flatnonzero(shadowed.instances[:, 80] == 1).max()
    shade = shadowed.radiance[2].sum(axis=2) / unshadowed.radiance[2].sum(axis=2).clip(min=1e-9)
    assert shade[lowest + 1 : lowest + 4, 75:85].mean() < 0.7
    assert shade[-8:, :8].mean() == pytest.approx(1, abs=0.07)

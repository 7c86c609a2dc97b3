"""The agreement of a batch's labels with its pixels."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from helpers import (
    CAMERAS,
    FORMAT_1,
    compute_weighted_centroid,
    make_sphere_target,
    make_translation_pose,
    sample_random_pose,
)
from pipeline_helpers import (
    build_cyclic_batch,
    create_builder,
    create_image_chunk,
    load_builder,
    project_anchor_points,
)

import earthshine
from earthshine.data_pipeline.data_spec import DataSpec
from earthshine.data_pipeline.occlusion_augmentation import OcclusionAugmentation
from earthshine.data_pipeline.planes import INSTANCE_IDS
from earthshine.dataset_tools.samples import Annotation
from earthshine.methods.detector.data import TILED_DETECTION_DATA
from earthshine.networks.pose_labels import KeypointLabelEncoder

INSTANCE_DATA = DataSpec(label_planes=(INSTANCE_IDS,))
DETECTION_DATA = replace(
    TILED_DETECTION_DATA, background_only_fraction=0, label_planes=(INSTANCE_IDS,)
)
SPHERES = [make_sphere_target(0.3), make_sphere_target(0.4)]
ORIGIN = np.zeros((1, 3))


def annotate(target_index, position, **fields):
    return Annotation(target_index, make_translation_pose(position), **fields)


def create_sphere_chunk():
    """Return one image with three instances, and one with a single instance."""
    row = [annotate(0, [-0.6, 0, 5]), annotate(0, [0.6, 0, 6]), annotate(1, [0, 0, 7])]
    return create_image_chunk(SPHERES, row, [annotate(1, [0, 0, 4], weight=0.5)])


def assert_mask_pixels_lie_in_their_boxes(batch):
    instance_ids = batch.planes[INSTANCE_IDS.name][:, 0].long()
    crop, row, column = instance_ids.nonzero().T
    instance = instance_ids[crop, row, column] - 1
    boxes, pixels = batch.boxes[crop, instance], torch.stack([column, row], 1)
    tolerance = 1 + 0.1 * boxes.diff(dim=1)[:, 0]
    assert ((pixels > boxes[:, 0] - tolerance) & (pixels < boxes[:, 1] + tolerance)).all()
    assert batch.is_valid[crop, instance].all() and instance.max() > 0


def test_batch_puts_anchor_first_and_marks_padding():
    batch = build_cyclic_batch(
        create_builder([create_sphere_chunk()], SPHERES, DataSpec(), 32), 4, 32
    )
    assert batch.body_to_camera[..., 2, 3].tolist() == [[5, 6, 7], [6, 7, 5], [7, 5, 6], [4, 4, 4]]
    assert batch.target_indices.tolist() == [[0, 0, 1], [0, 1, 0], [1, 0, 0], [1, 1, 1]]
    assert batch.is_valid.tolist() == [[True] * 3] * 3 + [[True, False, False]]
    assert batch.sample_weights.tolist() == [1, 1, 1, 0.5]
    assert batch.planes == {}
    fields = {name: value for name, value in vars(batch).items() if name != "planes"}
    assert all(value.isfinite().all() and len(value) == 4 for value in fields.values())


@pytest.mark.parametrize("data_spec", [INSTANCE_DATA, DETECTION_DATA])
def test_batch_instance_ids_follow_anchor_order(data_spec):
    batch = build_cyclic_batch(
        create_builder([create_sphere_chunk()], SPHERES, data_spec, 48), 24, 48
    )
    assert_mask_pixels_lie_in_their_boxes(batch)
    assert set(batch.body_to_camera[:, 0, 2, 3].tolist()) == {4, 5, 6, 7}


def test_batch_background_only_crops_have_no_valid_instance():
    data_spec = replace(INSTANCE_DATA, background_only_fraction=0.5)
    batch = build_cyclic_batch(
        create_builder([create_sphere_chunk()], SPHERES, data_spec, 32), 16, 32
    )
    has_instances = batch.is_valid.any(dim=1)
    assert 0 < has_instances.sum() < 16
    assert torch.equal(batch.planes[INSTANCE_IDS.name].flatten(1).any(dim=1).bool(), has_instances)


def test_batch_projection_is_exact_at_50_km():
    camera = earthshine.Camera(width=64, height=64, fx=2e6, fy=2e6, cx=-199968.5, cy=31.5)
    chunk = create_image_chunk(SPHERES, [annotate(0, [5e3, 0, 5e4])], camera=camera)
    batch = build_cyclic_batch(create_builder([chunk], SPHERES, DataSpec(), 32), 4, 192)
    pixels = project_anchor_points(batch, SPHERES[0].mesh.hull_vertices)
    boxes = np.stack([pixels.min(axis=1), pixels.max(axis=1)], axis=1)
    assert batch.boxes[:, 0].numpy() == pytest.approx(boxes, abs=1e-3)
    assert (np.ptp(boxes, axis=1) > 130).all()


def test_occlusion_removes_mask_pixels_only_in_holes():
    builder = load_builder(FORMAT_1 / "whole", INSTANCE_DATA, 32)
    plain, replaced, erased = (
        build_cyclic_batch(replace(builder, occlusion=occlusion), 8, 32).planes[INSTANCE_IDS.name]
        for occlusion in (
            None,
            OcclusionAugmentation(surroundings=1, holes={"chance": 0, "strength": 0}),
            OcclusionAugmentation(surroundings=0, holes={"chance": 1, "strength": 0.5}),
        )
    )
    assert torch.equal(replaced, plain)
    assert (erased <= plain).all() and 0.2 < erased.sum() / plain.sum() < 0.8


@pytest.mark.slow
@pytest.mark.parametrize("is_composited", [False, True])
def test_batch_labels_lie_on_rendered_pixels(tmp_path, is_composited):
    sphere, rng = make_sphere_target(0.5, finish="paint"), np.random.default_rng(0)
    overrides = ["environment=off", "look=off", "look={background: off, exposure: 1e4}"]
    overrides += ["trace={samples: 4, denoise: false}", "mesh=off"]
    options = {"window": None if is_composited else 256, "camera": CAMERAS["distorted"]}
    poses = [sample_random_pose(rng, distance) for distance in (3, 3.5, 5, 8)]
    dataset = earthshine.render(
        sphere, out=tmp_path / "a", poses=poses, overrides=overrides, **options
    )
    if is_composited:
        dataset = earthshine.convert(dataset, tmp_path / "b", to="speed")
    batch = build_cyclic_batch(load_builder(dataset, INSTANCE_DATA), 12, 160)
    centers = project_anchor_points(batch, ORIGIN)[:, 0]
    silhouettes = batch.images[:, 0].clamp(min=0).numpy()
    assert np.abs(list(map(compute_weighted_centroid, silhouettes)) - centers).max() < 0.15
    masks = (batch.planes[INSTANCE_IDS.name][:, 0] == 1).numpy()
    assert np.abs(list(map(compute_weighted_centroid, masks)) - centers).max() < 0.5
    radii = np.sqrt(silhouettes.sum(axis=(1, 2)) / np.pi)
    keypoints = KeypointLabelEncoder([sphere]).project_canonical_keypoints(batch)
    keypoint_radii = np.linalg.norm(keypoints.numpy() - centers[:, None], axis=2).max(axis=1)
    assert (keypoint_radii < radii + 1).all() and (keypoint_radii > 0.85 * radii).all()

    wide = build_cyclic_batch(load_builder(dataset, DETECTION_DATA), 60, 160)
    is_whole = ((wide.boxes > 0) & (wide.boxes < 159)).flatten(1).all(dim=1)
    is_whole &= (wide.images >= 0).flatten(1).all(dim=1)
    centroids = [compute_weighted_centroid(image[0].numpy()) for image in wide.images[is_whole]]
    assert len(centroids) > 5
    assert np.abs(centroids - wide.boxes[is_whole, 0].mean(dim=1).numpy()).max() < 0.3


@pytest.mark.slow
def test_batch_of_cluttered_scene_is_filled_to_its_corners(tmp_path):
    sphere = make_sphere_target(0.1, finish="paint")
    scene = ["scene={resting: true, instances: 3, elevation_deg: 80}", "pose.apparent_size=0.15"]
    options = {"frames": 3, "window": 128, "overrides": [*scene, "environment=off"]}
    dataset = earthshine.render(sphere, out=tmp_path, **options)
    builder = load_builder(dataset, INSTANCE_DATA)
    instance_count = len(dataset.labels.query("frame > 0 and visible_fraction >= 0.1"))
    assert builder.cache.count == instance_count > 2
    assert (build_cyclic_batch(builder, 3, 160).images.abs() < 0.5).float().mean() < 0.02
    builder = load_builder(dataset, DETECTION_DATA)
    batch = build_cyclic_batch(builder, 2, 160)
    assert builder.cache.count == 2 and batch.is_valid.sum() == instance_count
    assert (batch.boxes[batch.is_valid].diff(dim=1) > 0).all()


@pytest.mark.parametrize("data_spec", [INSTANCE_DATA, DETECTION_DATA])
def test_batch_rendered_masks_match_boxes_and_targets(clutter_dataset, data_spec):
    batch = build_cyclic_batch(load_builder(clutter_dataset, data_spec), 24, 96)
    assert_mask_pixels_lie_in_their_boxes(batch)
    depths, target_indices = batch.body_to_camera[:, 0, 2, 3], batch.target_indices[:, 0]
    expected = clutter_dataset.labels.set_index("z")["target"][depths.tolist()]
    assert target_indices.tolist() == expected.tolist() and set(expected) == {0, 1}

"""A user's albumentations pipeline, and the labels that must follow it."""

import os
import shutil

import numpy as np
import pytest
from helpers import (
    CAMERAS,
    FAST_TRAIN_OVERRIDES,
    compute_weighted_centroid,
    make_sphere_target,
    make_translation_pose,
    train_for_steps,
)

import earthshine
from earthshine import Camera, UserError
from earthshine.data_pipeline.batch import Batch
from earthshine.imaging.albumentations_adapter import AlbumentationsPipeline

os.environ["NO_ALBUMENTATIONS_UPDATE"] = "1"
import albumentations as A  # noqa: E402

DISTORTED_CAMERA = Camera(
    width=200, height=150, fx=250, fy=250, cx=90, cy=80, distortion=(-0.2, 0.1, 0.01, 0)
)
UNIFORM_LIGHTING = [
    "environment=off",
    "look={sun: off, background: off, gamma: 1}",
    "trace.samples=64",
]


def save_pipeline(tmp_path, *transforms, data_format="json"):
    """Return the override that selects a saved pipeline of `transforms`."""
    A.save(
        A.Compose(list(transforms)), tmp_path / f"pipeline.{data_format}", data_format=data_format
    )
    return f"augment={tmp_path}/pipeline.{data_format}"


@pytest.mark.slow
def test_pipeline_updates_pose_camera_and_masks(tmp_path):
    rotation = A.Affine(rotate=(-180, 180), translate_percent=(-0.05, 0.05), p=1)
    override = save_pipeline(
        tmp_path, rotation, A.RandomCrop(130, 170), A.Resize(200, 300), data_format="yaml"
    )
    options = {
        "camera": DISTORTED_CAMERA,
        "recipe": "nominal",
        "overrides": [*UNIFORM_LIGHTING, override],
    }
    poses = [make_translation_pose([0.6, -0.4, 6])] * 3
    dataset = earthshine.render(
        make_sphere_target(0.25), out=tmp_path / "frames", poses=poses, **options
    )
    (tmp_path / "pipeline.yaml").unlink()
    centers = []
    for frame in range(3):
        labeled_image = earthshine.finish(dataset, frame)
        (instance,) = labeled_image.instances
        centers.append(labeled_image.camera.project(instance.body_to_camera.translation))
        assert labeled_image.image.shape == (200, 300, 3)
        assert compute_weighted_centroid(
            labeled_image.image[..., 1].astype(float)
        ) == pytest.approx(centers[-1], abs=0.15)
        assert compute_weighted_centroid(instance.visible_mask) == pytest.approx(
            centers[-1], abs=0.5
        )
        points = labeled_image.object_coordinates[instance.visible_mask]
        assert np.median(np.abs(np.linalg.norm(points, axis=1) - 0.25)) < 0.01
    assert np.ptp(centers, axis=0).max() > 20


@pytest.mark.slow
def test_pipeline_dropout_hides_mask_and_keypoints(tmp_path):
    dropout = A.CoarseDropout((1, 1), (0.8, 0.8), (0.8, 0.8), fill_mask=0, p=1)
    options = {
        "camera": DISTORTED_CAMERA,
        "poses": [make_translation_pose([0, 0, 6])],
        "overrides": [save_pipeline(tmp_path, dropout)],
    }
    dataset = earthshine.render(make_sphere_target(0.5), out=tmp_path / "frames", **options)
    (instance,) = earthshine.finish(dataset, 0).instances
    assert instance.mask.any() and instance.visible_fraction == 0
    assert instance.keypoints_occluded.all()


@pytest.mark.parametrize(
    ("transform", "cause"),
    [
        (A.HorizontalFlip(), "mirrors"),
        (A.Affine(shear=(10, 20)), "shears"),
        (A.Perspective(), "shears"),
        (A.Rotate(border_mode=4), "mirrors|reflects"),
        (A.Normalize(), "8-bit"),
        (A.RandomCrop(900, 900), "fails on the rendered images"),
    ],
)
def test_render_rejects_unsupported_transform_before_writing(tmp_path, transform, cause):
    overrides = [save_pipeline(tmp_path, transform)]
    with pytest.raises(UserError, match=cause):
        earthshine.render(
            "boxsat", out=tmp_path / "frames", camera=DISTORTED_CAMERA, overrides=overrides
        )
    assert not (tmp_path / "frames").exists()


def test_pipeline_rejects_invalid_document():
    with pytest.raises(UserError, match="albumentations.save"):
        AlbumentationsPipeline({"transform": {"__class_fullname__": "os.system"}})


def test_apply_photometric_skips_geometric_transforms():
    transforms = A.OneOf([A.InvertImg(p=1)], p=1), A.Rotate(p=1), A.CenterCrop(4, 4)
    image = np.random.default_rng(0).integers(256, size=(8, 8, 1), dtype=np.uint8)
    pipeline = AlbumentationsPipeline(A.to_dict(A.Compose(list(transforms))))
    assert np.array_equal(pipeline.apply_photometric(image, seed=0), 255 - image)


@pytest.mark.slow
def test_train_applies_dataset_pipeline_to_batches(tmp_path, monkeypatch):
    pixel_values, initialize_batch = set(), Batch.__init__

    def record_pixel_values(batch, *arguments, **fields):
        initialize_batch(batch, *arguments, **fields)
        pixel_values.update((255 * batch.images[batch.images >= 0]).round().unique().tolist())

    monkeypatch.setattr(Batch, "__init__", record_pixel_values)
    transforms = A.Posterize(num_bits=2, p=1), A.InvertImg(p=1), A.RandomRotate90()
    options = {"frames": 2, "window": 32, "overrides": [save_pipeline(tmp_path, *transforms)]}
    dataset = earthshine.render("boxsat", out=tmp_path / "a", camera=CAMERAS["plain"], **options)
    moved = shutil.move(dataset.folder, tmp_path / "b")
    overrides = [*FAST_TRAIN_OVERRIDES, "detector.crop=64"]
    run = train_for_steps(moved, out=tmp_path / "run", steps=4, overrides=overrides)
    assert len(pixel_values) > 1 and pixel_values <= {63, 127, 191, 255}
    assert earthshine.evaluate(moved, run=run, boxes="true").summary["n"] == 2

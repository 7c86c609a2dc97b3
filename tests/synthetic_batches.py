"""Training batches with random images and exact labels, and small networks to run on them."""

from dataclasses import fields, replace

import numpy as np
import torch
from helpers import sample_random_pose

import earthshine
from earthshine.data_pipeline.batch import Batch
from earthshine.data_pipeline.planes import INSTANCE_IDS
from earthshine.geometry.array_ops import compute_bounds
from earthshine.geometry.crop_camera import CropCameras
from earthshine.methods.registry import get_method

CROP_SIZE = 64


def make_batch(target, poses, crops):
    """Return a batch in which each of `crops` has one instance of `target` at each of `poses`."""
    shape = len(crops.homography), len(poses)
    hulls = [pose.apply(target.mesh.hull_vertices) for pose in poses]
    boxes = np.stack([compute_bounds(crops.project(hull)) for hull in hulls], axis=1)
    image_shape = shape[0], 1, crops.size, crops.size
    return Batch(
        images=torch.rand(image_shape, generator=torch.Generator().manual_seed(0)),
        homographies=torch.tensor(crops.homography),
        focal_lengths=torch.tensor(crops.focal),
        camera_to_crop=torch.tensor(crops.rotation),
        body_to_camera=torch.tensor(np.array([[pose.matrix for pose in poses]] * shape[0])),
        boxes=torch.tensor(boxes).float(),
        target_indices=torch.zeros(shape, dtype=torch.long),
        is_valid=torch.ones(shape, dtype=torch.bool),
        sample_weights=torch.ones(shape[0]),
        planes={INSTANCE_IDS.name: torch.ones(image_shape, dtype=torch.uint8)},
    )


def make_instance_crops(target, pose, crop_count, margin=1.3):
    """Return crop cameras around `target` at `pose`, with different roll angles."""
    hull = pose.apply(target.mesh.hull_vertices)
    roll_angles = np.arange(crop_count, dtype=float)
    return CropCameras.from_bounding_points(
        hull, CROP_SIZE, np.full(crop_count, margin), roll_angles
    )


def sample_batch(target, crop_count, margin=1.3):
    pose = sample_random_pose(np.random.default_rng(0), distance=10 * target.mesh.diameter)
    return make_batch(target, [pose], make_instance_crops(target, pose, crop_count, margin))


def select_crops(batch, indices):
    tensor_names = [field.name for field in fields(batch) if field.name != "planes"]
    tensors = {name: getattr(batch, name)[indices] for name in tensor_names}
    planes = {name: plane[indices] for name, plane in batch.planes.items()}
    return replace(batch, **tensors, planes=planes)


def create_small_network(model, **overrides):
    """Return a seeded, untrained network for two targets, of which the first is symmetric."""
    method = get_method(model)
    is_svm = model == "drogue"
    targets = map(earthshine.load_target, ["drogue"] * 2 if is_svm else ["hexsat", "boxsat"])
    backbone = {} if is_svm else {"backbone": "mobilenetv3_small_050"}
    settings = method.settings_type(crop=CROP_SIZE, **backbone, **overrides)
    torch.manual_seed(0)
    return method.import_network_type()(list(targets), settings)

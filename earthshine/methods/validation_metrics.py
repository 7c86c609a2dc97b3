"""Metrics of a network on one batch of held-out crops. Each method's spec names its function.

Each yields (column, value) pairs, and `log.csv` gets the median of each column.
"""

from collections.abc import Callable, Iterator

import numpy as np
from torch import Tensor

from earthshine.data_pipeline.batch import Batch
from earthshine.geometry.array_ops import Array, compute_box_iou
from earthshine.geometry.crop_camera import CropCameras
from earthshine.geometry.pnp import Correspondences, PoseSolution, PoseSolverError
from earthshine.geometry.pose import Pose
from earthshine.geometry.pose_errors import FAILURE_POSE_ERROR, compute_pose_error
from earthshine.geometry.symmetry import Symmetry
from earthshine.methods.keypoint_solver import to_camera_correspondences
from earthshine.networks.base import Network
from earthshine.networks.box_labels import compute_truncation_weight
from earthshine.networks.tensor_ops import gather_per_sample


def compute_loss_metrics(network: Network, batch: Batch) -> Iterator[tuple[str, float]]:
    """Yield the batch's total loss."""
    yield "val_loss", sum(term.item() for term in network.compute_loss(batch).values())


def compute_box_metrics(network: Network, batch: Batch) -> Iterator[tuple[str, float]]:
    """Yield an IoU for each crop that contains at least half of its anchor's box.

    It is that of the top detection of the anchor's target with the closest instance of it.
    """
    crop_size = batch.images.shape[-1]
    anchor_targets = batch.target_indices[:, :1]
    detections = network(batch.images, anchor_targets[:, 0])
    top_boxes = gather_per_sample(detections.boxes[:, :, 0], anchor_targets)
    ious = compute_box_iou(
        _to_array(top_boxes.clamp(-0.5, crop_size - 0.5)),
        _to_array(batch.boxes.clamp(-0.5, crop_size - 0.5)),
    )
    is_same_target = batch.is_valid & (batch.target_indices == anchor_targets)
    is_scored = batch.is_valid & (compute_truncation_weight(batch.boxes, crop_size) == 1)
    for iou in (ious * _to_array(is_same_target)).max(axis=1)[is_scored[:, 0].cpu().numpy()]:
        yield "val_box_iou", iou


def compute_pose_metrics(
    network: Network,
    batch: Batch,
    solve_correspondences: Callable[[Correspondences, Symmetry], PoseSolution],
) -> Iterator[tuple[str, float]]:
    """Yield the rotation error and SPEED score of the pose from each crop alone."""
    target_indices = batch.target_indices[:, 0]
    outputs = network(batch.images, target_indices)._asdict()
    crops = CropCameras(
        _to_array(batch.homographies), _to_array(batch.focal_lengths), batch.images.shape[-1]
    )
    correspondences = to_camera_correspondences(
        {name: _to_array(output) for name, output in outputs.items()}, crops
    )
    true_poses = _to_array(batch.body_to_camera[:, 0])
    for index, target_index in enumerate(target_indices.tolist()):
        symmetry = network.targets[target_index].symmetry
        try:
            estimate = solve_correspondences(correspondences[[index]], symmetry).body_to_camera
            error = compute_pose_error(estimate, Pose.from_matrix(true_poses[index]), symmetry)
        except PoseSolverError:
            error = FAILURE_POSE_ERROR
        yield "val_rotation_deg", np.degrees(error.rotation)
        yield "val_speed_score", error.speed_score


def _to_array(tensor: Tensor) -> Array:
    return tensor.double().cpu().numpy()

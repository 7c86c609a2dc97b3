"""Viewpoint labels: each pose as a view direction, a roll angle and an apparent size."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from earthshine.data_pipeline.batch import Batch
from earthshine.networks.pose_labels import PoseCanonicalizer, compute_camera_positions
from earthshine.targets.target import Target

PRIOR_RADIUS_FRACTION = 0.08  # of the crop size


class Viewpoints(NamedTuple):
    view_directions: Tensor
    """(..., 3): from the mesh's center toward the camera, in the body frame."""
    rolls: Tensor
    """(..., 2): the cosine and sine of the roll angle."""
    log_radii: Tensor
    """(...): the logarithm of the bounding sphere's radius in crop pixels."""

    def to_anchor_space(self, crop_size: int) -> Tensor:
        """Return (..., 4): the view direction, and the log radius relative to the prior."""
        log_scales = self.log_radii - math.log(PRIOR_RADIUS_FRACTION * crop_size)
        return torch.cat([self.view_directions, log_scales[..., None]], dim=-1)


class ViewpointLabelEncoder(nn.Module):
    """The inverse of `geometry.viewpoint.compute_viewpoint_rotation`, for canonical poses."""

    _centers: Tensor
    _radii: Tensor

    def __init__(self, targets: Sequence[Target]) -> None:
        super().__init__()
        centers = np.array([target.mesh.center for target in targets], np.float64)
        radii = np.array([target.mesh.radius for target in targets], np.float64)
        self.register_buffer("_centers", torch.from_numpy(centers), persistent=False)
        self.register_buffer("_radii", torch.from_numpy(radii), persistent=False)
        self._canonicalizer = PoseCanonicalizer(targets)

    def forward(self, batch: Batch) -> Viewpoints:
        """Return the float32 viewpoints (B, N, ...) of the batch's instances."""
        poses = self._canonicalizer(batch.body_to_camera, batch.target_indices)
        body_to_crop = batch.camera_to_crop[:, None] @ poses[..., :3, :]
        centers = self._centers[batch.target_indices]
        camera_positions = compute_camera_positions(poses) - centers
        distances = camera_positions.norm(dim=-1)
        lines_of_sight = (body_to_crop[..., :3] @ centers[..., None])[..., 0] + body_to_crop[..., 3]
        radii_px = batch.focal_lengths[:, None] * self._radii[batch.target_indices] / distances
        return Viewpoints(
            (camera_positions / distances[..., None]).float(),
            _encode_rolls(body_to_crop[..., 2], lines_of_sight).float(),
            radii_px.log().float(),
        )


def _encode_rolls(up_axes: Tensor, lines_of_sight: Tensor) -> Tensor:
    """Return the cosine and sine (..., 2) of the angle of `up_axes` about `lines_of_sight`."""
    forward = functional.normalize(lines_of_sight, dim=-1)
    x, y, z = forward.unbind(-1)
    right = functional.normalize(torch.stack([z, torch.zeros_like(y), -x], dim=-1), dim=-1)
    down = torch.linalg.cross(forward, right)
    angles = torch.atan2((right * up_axes).sum(dim=-1), -(down * up_axes).sum(dim=-1))
    return torch.stack([angles.cos(), angles.sin()], dim=-1)

"""Detection labels: which boxes a crop must detect, and their assignment to grid cells."""

from typing import NamedTuple

import torch
from torch import Tensor

from earthshine.networks.feature_grid import compute_cell_center_grid

_MAX_CELLS_PER_INSTANCE = 8  # the cells of a larger instance share this total weight


class BoxAssignment(NamedTuple):
    """Labels (B, cell) for a grid."""

    centerness: Tensor
    """The expected score: 1 near the center of a box, falling to 0 at its edges."""
    instance_indices: Tensor
    """The box that the cell regresses."""
    box_weights: Tensor
    score_weights: Tensor


def compute_truncation_weight(boxes: Tensor, crop_size: int) -> Tensor:
    """Return the detection weights (...) of `boxes` (..., 2, 2).

    The weight is 1 if half of the box's area is inside the crop, and falls to 0 at a fifth. A
    target that is much larger than the crop is thus left to a wider crop.
    """
    visible_sizes = boxes.clamp(-0.5, crop_size - 0.5).diff(dim=-2)
    visible_fractions = (visible_sizes / boxes.diff(dim=-2).clamp(min=1e-6)).prod(dim=-1)[..., 0]
    return ((visible_fractions - 0.2) / 0.3).clamp(0, 1)


def encode_boxes(
    boxes: Tensor, is_valid: Tensor, crop_size: int, stride: int, min_sigma_cells: float = 0.7
) -> BoxAssignment:
    """Assign each cell to the valid one of `boxes` (B, N, 2, 2) with the highest centerness."""
    visible_boxes = boxes.clamp(-0.5, crop_size - 0.5)
    sigmas = (visible_boxes.diff(dim=2) / 6).clamp(min=min_sigma_cells * stride)
    cell_centers = compute_cell_center_grid(crop_size, stride, boxes)
    offsets = (cell_centers - visible_boxes.mean(dim=2, keepdim=True)) / sigmas
    gaussians = (-0.5 * offsets.square().sum(dim=3)).exp()
    instance_weights = compute_truncation_weight(boxes, crop_size) * is_valid
    scores = (1.5 * gaussians).clamp(max=1) * instance_weights[..., None]
    centerness, instance_indices = scores.max(dim=1)
    areas = gaussians.sum(dim=2).clamp(min=1e-6).gather(1, instance_indices)
    positive_weights = (_MAX_CELLS_PER_INSTANCE / areas).clamp(max=1)
    score_weights = torch.where(centerness > 0.02, positive_weights, 1)
    return BoxAssignment(centerness, instance_indices, centerness / areas, score_weights)


def compute_box_residuals(boxes: Tensor, expected_boxes: Tensor) -> Tensor:
    """Return the mean L1 error (...) of the edges of `boxes` (..., 2, 2), relative to box size."""
    sizes = expected_boxes.diff(dim=-2).clamp(min=4)
    return ((boxes - expected_boxes).abs() / sizes).mean(dim=(-2, -1))

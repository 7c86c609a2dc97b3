"""Non-maximum suppression with box voting, at fixed shapes inside the exported graph."""

import torch
from torch import Tensor

from earthshine.networks.backbones import STRIDES
from earthshine.networks.outputs import BOXES_PER_CROP

CELL_STRIDE = STRIDES[1]

# Distances between box centers, in box sizes.
_MAX_VOTING_DISTANCE = 0.15
_SUPPRESSION_DISTANCE = 0.4


def select_boxes_with_voting(scores: Tensor, boxes: Tensor) -> list[Tensor]:
    """Return boxes (B, `BOXES_PER_CROP`, 2, 2) and scores for the cells' `boxes` (B, N, 2, 2).

    Each is the mean, weighted by squared `scores` (B, N), of the boxes that nearly coincide with
    the best one not yet suppressed.
    """
    centers = boxes.mean(dim=2)
    detections = []
    for _ in range(BOXES_PER_CROP):
        top_score, top_cell = scores.max(dim=1)
        top_box = boxes.gather(1, top_cell[:, None, None, None].expand(-1, 1, 2, 2))
        top_size = top_box[:, :, 1] - top_box[:, :, 0]
        distances = ((centers - top_box.mean(dim=2)).abs() / top_size).amax(dim=2)
        weights = (scores.square() * (distances < _MAX_VOTING_DISTANCE))[..., None, None]
        mean_box = (weights * boxes).sum(dim=1) / weights.sum(dim=1).clamp(min=1e-30)
        detections.append((mean_box, top_score))
        scores = scores * (distances > _SUPPRESSION_DISTANCE)
    return [torch.stack(column, dim=1) for column in zip(*detections, strict=True)]

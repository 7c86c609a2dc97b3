"""Each cell's class, and its keypoints in the closest symmetry-equivalent pose."""

from typing import NamedTuple

import torch
from torch import Tensor

from earthshine.data_pipeline.batch import Batch
from earthshine.data_pipeline.planes import INSTANCE_IDS
from earthshine.methods.segmentation.decoding import CELL_STRIDE
from earthshine.methods.segmentation.settings import SymmetryLoss
from earthshine.networks.pose_labels import KeypointLabelEncoder
from earthshine.networks.tensor_ops import gather_per_sample

# Favors the first candidate, so that untrained cells all select the same pose.
_CANONICAL_DISTANCE_WEIGHT = 0.7


class CellLabels(NamedTuple):
    """Labels (B, cell), from the instance at each cell's center."""

    classes: Tensor
    """1 + the target index, or 0 for the background."""
    is_anchor: Tensor
    is_anchor_target: Tensor
    """Whether the cell shows any instance of the anchor's target."""


def encode_cells(batch: Batch) -> CellLabels:
    centers = slice(CELL_STRIDE // 2, None, CELL_STRIDE)
    instance_ids = batch.planes[INSTANCE_IDS.name][:, 0, centers, centers].flatten(1).long()
    target_indices = batch.target_indices.gather(1, (instance_ids - 1).clamp(min=0))
    classes = (1 + target_indices) * (instance_ids > 0)
    return CellLabels(classes, instance_ids == 1, classes == 1 + batch.target_indices[:, :1])


def encode_candidate_keypoints(
    encoder: KeypointLabelEncoder, batch: Batch, mode: SymmetryLoss
) -> Tensor:
    """Return pixels (B, S, K, 2) in the S poses that a cell may select, the preferred one first."""
    symmetric = encoder.project_symmetric_keypoints(batch)
    if mode == "none" or symmetric.shape[1] == 1:
        return symmetric[:, :1]
    return torch.cat([encoder.project_canonical_keypoints(batch)[:, None], symmetric], dim=1)


@torch.no_grad()
def select_closest_keypoints(
    pixels: Tensor, candidates: Tensor, is_anchor: Tensor, mode: SymmetryLoss
) -> Tensor:
    """Return the one of `candidates` (B, S, K, 2) closest to each cell's `pixels` (B, N, K, 2).

    With `per_image`, the cells where `is_anchor` (B, N) is true select one for all cells.
    """
    distances = torch.cdist(pixels.flatten(2), candidates.flatten(2))
    distances[..., 0] *= _CANONICAL_DISTANCE_WEIGHT
    if mode == "per_image":
        distances = (distances * is_anchor[..., None]).sum(dim=1, keepdim=True)
    return gather_per_sample(candidates, distances.argmin(dim=2)).expand_as(pixels)

"""The descriptor's triplet and pair losses."""

import torch
from torch import Tensor
from torch.nn import functional

_MIN_TRIPLET_MARGIN = 0.1
_PAIR_LOSS_WEIGHT = 0.05


def compute_triplet_and_pair_losses(
    descriptors: Tensor, candidates: Tensor, pose_distances: Tensor, positive_indices: Tensor
) -> tuple[Tensor, Tensor]:
    """Return the triplet and pair losses (B,) of `descriptors` (B, D).

    `positive_indices[i]` selects the positive of descriptor `i` in `candidates` (N, D). Those
    whose `pose_distances` (B, N) exceed the positive's by `_MIN_TRIPLET_MARGIN` are negatives.
    """
    squared_norms = descriptors.square().sum(dim=1, keepdim=True) + candidates.square().sum(dim=1)
    squared_distances = squared_norms - 2 * descriptors @ candidates.T
    positive_distances = squared_distances.gather(1, positive_indices[:, None])
    margins = pose_distances - pose_distances.gather(1, positive_indices[:, None])
    violations = torch.where(
        margins > _MIN_TRIPLET_MARGIN, positive_distances - squared_distances, -1e4
    )
    # A soft maximum pools the triplets, so the hardest negatives dominate the gradient.
    triplet_losses = functional.softplus(violations.logsumexp(dim=1))
    return triplet_losses, _PAIR_LOSS_WEIGHT * positive_distances[:, 0]

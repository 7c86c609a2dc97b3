"""The segmentation network's class, offset, heatmap and confidence losses."""

import torch
from torch import Tensor
from torch.nn import functional

from earthshine.data_pipeline.batch import Batch
from earthshine.methods.segmentation.decoding import OFFSET_SCALE, GridPredictions
from earthshine.methods.segmentation.labels import encode_cells, select_closest_keypoints
from earthshine.methods.segmentation.mean_shift import refine_by_mean_shift
from earthshine.methods.segmentation.settings import SegmentationSettings
from earthshine.networks.heatmaps import HEATMAP_STRIDE, compute_separable_gaussians
from earthshine.networks.tensor_ops import compute_weighted_mean, gather_per_sample

_FOCAL_LOSS_GAMMA = 2
_GOLDEN_RATIO = (1 + 5**0.5) / 2
_SAMPLED_CELL_COUNT = 24  # mean shift on every cell would be slow


def compute_loss_terms(
    cells: GridPredictions, candidates: Tensor, batch: Batch, settings: SegmentationSettings
) -> dict[str, Tensor]:
    """Return the scalar loss terms. `candidates` are from `encode_candidate_keypoints`."""
    crop_size = batch.images.shape[-1]
    mode = settings.symmetry_loss
    labels = encode_cells(batch)
    expected = select_closest_keypoints(cells.pixels, candidates, labels.is_anchor, mode)
    offset_errors = (cells.pixels - expected).abs().sum(dim=3) / (OFFSET_SCALE * crop_size)
    losses = {
        "class": compute_focal_losses(cells.class_logits, labels.classes),
        "offset": _average_over_cells(offset_errors, labels.is_anchor),
    }

    priorities = labels.is_anchor_target + _compute_cell_priorities(batch, labels.classes.shape[1])
    sampled_cells = priorities.topk(_SAMPLED_CELL_COUNT).indices
    votes = gather_per_sample(cells.pixels.detach(), sampled_cells)
    is_anchor = labels.is_anchor.gather(1, sampled_cells)
    if cells.heatmaps is not None:
        keypoints = gather_per_sample(expected, sampled_cells)
        losses["heatmap"] = _compute_mixture_losses(cells.heatmaps, keypoints, is_anchor)
        votes, _ = refine_by_mean_shift(votes, cells.heatmaps.detach())
    residuals = (votes - select_closest_keypoints(votes, candidates, is_anchor, mode)).norm(dim=3)
    # The cells of another instance of the anchor's target must have a confidence of 0.
    expected_confidences = (-settings.tau * residuals / crop_size).exp() * is_anchor[..., None]
    confidence_errors = functional.binary_cross_entropy_with_logits(
        gather_per_sample(cells.confidence_logits, sampled_cells),
        expected_confidences,
        reduction="none",
    )
    is_anchor_target = labels.is_anchor_target.gather(1, sampled_cells)
    losses["confidence"] = _average_over_cells(confidence_errors, is_anchor_target)
    return {name: compute_weighted_mean(losses[name], batch.sample_weights) for name in losses}


def compute_focal_losses(logits: Tensor, classes: Tensor) -> Tensor:
    """Return each crop's mean focal loss (B,) for `logits` (B, N, class) and `classes` (B, N)."""
    log_likelihoods = logits.log_softmax(dim=2).gather(2, classes[..., None])[..., 0]
    return -((1 - log_likelihoods.exp()) ** _FOCAL_LOSS_GAMMA * log_likelihoods).mean(dim=1)


def _compute_cell_priorities(batch: Batch, cell_count: int) -> Tensor:
    """Return values (B, cell) in [0, 1) whose largest are spread evenly over each crop.

    They are a golden-ratio sequence. The focal length, which is random, gives each crop's phase.
    """
    indices = torch.arange(cell_count, device=batch.images.device)
    return (batch.focal_lengths[:, None] + _GOLDEN_RATIO * indices).frac()


def _compute_mixture_losses(logits: Tensor, keypoints: Tensor, cell_mask: Tensor) -> Tensor:
    """Return each crop's cross-entropy (B,) between heatmaps and a mixture of Gaussians.

    `logits` are (B, K, H, W). The mixture has the `keypoints` (B, N, K, 2) of `cell_mask` (B, N).
    """
    crop_size = HEATMAP_STRIDE * logits.shape[-1]
    along_x, along_y = compute_separable_gaussians(keypoints.transpose(1, 2), crop_size)
    cell_weights = cell_mask / cell_mask.sum(dim=1, keepdim=True).clamp(min=1)
    expected = along_y.transpose(2, 3) @ (along_x * cell_weights[:, None, :, None])
    return -(expected.flatten(2) * logits.flatten(2).log_softmax(dim=2)).sum(dim=2).mean(dim=1)


def _average_over_cells(losses: Tensor, cell_mask: Tensor) -> Tensor:
    """Return each crop's mean (B,) of `losses` (B, N, K) over the cells in `cell_mask` (B, N)."""
    return (losses.mean(dim=2) * cell_mask).sum(dim=1) / cell_mask.sum(dim=1).clamp(min=1)

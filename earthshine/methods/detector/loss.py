"""The detector's score and box losses."""

import torch
from torch import Tensor
from torch.nn import functional

from earthshine.data_pipeline.batch import Batch
from earthshine.methods.detector.decoding import CELL_STRIDE
from earthshine.networks.box_labels import compute_box_residuals, encode_boxes
from earthshine.networks.tensor_ops import compute_weighted_mean, gather_per_sample

_BOX_LOSS_WEIGHT = 30


def compute_loss_terms(logits: Tensor, boxes: Tensor, batch: Batch) -> dict[str, Tensor]:
    """Return the scalar terms for the cells' `logits` (B, N, target) and `boxes` (B, N, 2, 2)."""
    labels = encode_boxes(batch.boxes, batch.is_valid, batch.images.shape[-1], CELL_STRIDE)
    target_indices = batch.target_indices.gather(1, labels.instance_indices)
    expected_scores = torch.zeros_like(logits).scatter(
        2, target_indices[..., None], labels.centerness[..., None]
    )
    score_losses = functional.binary_cross_entropy_with_logits(
        logits, expected_scores, labels.score_weights[..., None], reduction="none"
    )
    expected_boxes = gather_per_sample(batch.boxes, labels.instance_indices)
    box_losses = (
        _BOX_LOSS_WEIGHT * labels.box_weights * compute_box_residuals(boxes, expected_boxes)
    )
    return {
        "score": compute_weighted_mean(score_losses.sum(dim=(1, 2)), batch.sample_weights),
        "box": compute_weighted_mean(box_losses.sum(dim=1), batch.sample_weights),
    }

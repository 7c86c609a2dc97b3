"""The viewpoint network's objectness, class, localization and viewpoint losses."""

from typing import NamedTuple

from torch import Tensor
from torch.nn import functional

from earthshine.data_pipeline.batch import Batch
from earthshine.methods.viewpoint.labels import Viewpoints
from earthshine.networks.backbones import STRIDES
from earthshine.networks.box_labels import compute_box_residuals, encode_boxes
from earthshine.networks.tensor_ops import gather_per_sample

CELL_STRIDE = STRIDES[-1]

_ANCHOR_INVERSE_TEMPERATURE = 6
_CLASS_LOSS_WEIGHT = 2
_LOCALIZATION_LOSS_WEIGHT = 8
_VIEWPOINT_LOSS_WEIGHT = 6


class AnchorPredictions(NamedTuple):
    """Predictions with leading axes (B, cell, anchor)."""

    objectness_logits: Tensor
    class_logits: Tensor
    boxes: Tensor
    viewpoints: Viewpoints


def compute_loss_terms(
    predictions: AnchorPredictions, labels: Viewpoints, anchors: Tensor, batch: Batch
) -> dict[str, Tensor]:
    """Return the scalar terms, per instance, for `labels` (B, N, ...) and `anchors` (A, 4)."""
    crop_size = batch.images.shape[-1]
    cells = encode_boxes(batch.boxes, batch.is_valid, crop_size, CELL_STRIDE, min_sigma_cells=0.45)

    def assign_to_cells(instance_labels: Tensor) -> Tensor:
        return gather_per_sample(instance_labels, cells.instance_indices)[:, :, None]

    expected = Viewpoints(*map(assign_to_cells, labels))
    anchor_distances = (expected.to_anchor_space(crop_size) - anchors).square().sum(dim=3)
    anchor_weights = (-_ANCHOR_INVERSE_TEMPERATURE * anchor_distances).softmax(dim=2)
    objectness_errors = functional.binary_cross_entropy_with_logits(
        predictions.objectness_logits,
        cells.centerness[..., None] * anchor_weights,
        reduction="none",
    )
    classes = assign_to_cells(batch.target_indices)[..., None]
    class_errors = -predictions.class_logits.log_softmax(dim=3).take_along_dim(classes, 3)[..., 0]
    estimated = predictions.viewpoints
    box_errors = compute_box_residuals(predictions.boxes, assign_to_cells(batch.boxes))
    radius_errors = (estimated.log_radii - expected.log_radii).abs()
    direction_errors = (estimated.view_directions - expected.view_directions).norm(dim=3)
    roll_errors = (estimated.rolls - expected.rolls).norm(dim=3)
    viewpoint_errors = anchor_weights * (direction_errors + roll_errors / 4)

    sample_weights = batch.sample_weights[:, None] / batch.sample_weights.mean().clamp(min=1e-12)
    cell_weights = sample_weights * cells.box_weights
    weighted_losses = {
        "objectness": sample_weights * objectness_errors.sum(dim=2),
        "class": _CLASS_LOSS_WEIGHT * cell_weights * class_errors.mean(dim=2),
        "box": _LOCALIZATION_LOSS_WEIGHT * cell_weights * (box_errors + radius_errors).mean(dim=2),
        "viewpoint": _VIEWPOINT_LOSS_WEIGHT * cell_weights * viewpoint_errors.sum(dim=2),
    }
    instance_count = cell_weights.sum().clamp(min=1)
    return {name: losses.sum() / instance_count for name, losses in weighted_losses.items()}

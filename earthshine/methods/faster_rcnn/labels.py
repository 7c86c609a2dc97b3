"""A batch's boxes in torchvision's format."""

from torch import Tensor

from earthshine.data_pipeline.batch import Batch
from earthshine.networks.box_labels import compute_truncation_weight


def encode_annotations(batch: Batch) -> list[dict[str, Tensor]]:
    """Return each crop's `boxes` (N, 4) and `labels` (N,), where label 0 is the background."""
    crop_size = batch.images.shape[-1]
    # torchvision puts pixel corners at integers.
    corners = (batch.boxes + 0.5).clamp(0, crop_size).flatten(2)
    is_labeled = batch.is_valid & (compute_truncation_weight(batch.boxes, crop_size) > 0.5)
    return [
        {"boxes": boxes[mask], "labels": 1 + target_indices[mask]}
        for boxes, target_indices, mask in zip(
            corners, batch.target_indices, is_labeled, strict=True
        )
    ]

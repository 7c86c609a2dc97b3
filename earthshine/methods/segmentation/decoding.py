"""From the grid's votes to correspondences, inside the exported graph."""

from typing import NamedTuple

from torch import Tensor

from earthshine.methods.segmentation.mean_shift import refine_by_mean_shift
from earthshine.networks.backbones import STRIDES
from earthshine.networks.outputs import KeypointOutput

CELL_STRIDE = STRIDES[1]
OFFSET_SCALE = 0.25
"""The unit of the offsets that the head outputs, as a fraction of the crop size."""

_MIN_RESIDUAL_FRACTION = 0.003  # of the crop size
_CELLS_PER_KEYPOINT = 2


class GridPredictions(NamedTuple):
    """Predictions for N cells of each crop. The K keypoints are those of the queried target."""

    class_logits: Tensor
    """(B, N, 1 + target), with the background first."""
    pixels: Tensor
    """(B, N, K, 2) votes, in crop pixels."""
    confidence_logits: Tensor
    """(B, N, K)"""
    heatmaps: Tensor | None = None
    """(B, K, H, W) logits, with `snap`."""


def select_top_cells(
    cells: GridPredictions, target_indices: Tensor, points_body: Tensor, crop_size: int, tau: float
) -> KeypointOutput:
    """Return all votes (B, 2 * K, K) of the two most confident cells for each keypoint.

    A cell's votes stay together, because only they refer to the same symmetry-equivalent pose.
    """
    cell_count, keypoint_count = (int(size) for size in cells.pixels.shape[1:3])
    class_indices = (1 + target_indices)[:, None, None].expand(-1, cell_count, 1)
    confidences = cells.confidence_logits.sigmoid()
    weights = cells.class_logits.softmax(dim=2).gather(2, class_indices) * confidences
    top_cells = weights.topk(_CELLS_PER_KEYPOINT, dim=1).indices.flatten(1)
    top_cells = top_cells[..., None].expand(-1, -1, keypoint_count)
    pixels = cells.pixels.gather(1, top_cells[..., None].expand(-1, -1, -1, 2))
    if cells.heatmaps is None:
        residuals = -confidences.gather(1, top_cells).clamp(min=1e-6).log() / tau
        stds = crop_size * residuals.clamp(min=_MIN_RESIDUAL_FRACTION)
    else:
        pixels, stds = refine_by_mean_shift(pixels, cells.heatmaps)
    points = points_body[:, None].expand(-1, _CELLS_PER_KEYPOINT * keypoint_count, -1, -1)
    return KeypointOutput(points, pixels, weights.gather(1, top_cells), stds)

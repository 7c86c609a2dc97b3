"""From heatmaps to correspondences, inside the exported graph."""

import torch
from torch import Tensor

from earthshine.networks.feature_grid import compute_axis_cell_centers
from earthshine.networks.heatmaps import HEATMAP_STRIDE, compute_keypoint_std
from earthshine.networks.outputs import KeypointOutput

_PEAK_COUNT = 3
_PEAK_RADIUS_SIGMAS = 3


def decode_keypoint_output(logits: Tensor, points_body: Tensor, sigma: float = 1) -> KeypointOutput:
    """Return (B, K * P) correspondences between the peaks and `points_body` (B, K, 3)."""
    pixels, weights, stds = (field.flatten(1, 2) for field in decode_heatmaps(logits, sigma))
    points = points_body[:, :, None].expand(-1, -1, _PEAK_COUNT, -1).flatten(1, 2)
    return KeypointOutput(points, pixels, weights, stds)


def decode_heatmaps(logits: Tensor, sigma: float = 1) -> tuple[Tensor, Tensor, Tensor]:
    """Return the P highest peaks of `logits` (B, K, H, W), trained on Gaussians of `sigma` cells.

    They are centroids (B, K, P, 2), probabilities (B, K, P) and standard deviations (B, K, P),
    in pixels.
    """
    sigma_px = sigma * HEATMAP_STRIDE
    probabilities = logits.flatten(2).softmax(dim=2).view_as(logits)
    centers = compute_axis_cell_centers(int(logits.shape[-1]), HEATMAP_STRIDE, logits)
    peaks = []
    for _ in range(_PEAK_COUNT):
        top_cells = torch.stack([probabilities.amax(dim=axis).argmax(dim=2) for axis in (2, 3)], 2)
        is_near = (centers - centers[top_cells][..., None]).abs() <= _PEAK_RADIUS_SIGMAS * sigma_px
        peak = probabilities * is_near[:, :, 0, None, :] * is_near[:, :, 1, :, None]
        probabilities = probabilities - peak
        peak_probability = peak.sum(dim=(2, 3))
        marginals = torch.stack([peak.sum(dim=2), peak.sum(dim=3)], dim=2)
        marginals = marginals / peak_probability[..., None, None].clamp(min=1e-20)
        centroid = (marginals * centers).sum(dim=3)
        variance = (marginals * (centers - centroid[..., None]).square()).sum(dim=3).mean(dim=2)
        peaks.append((centroid, peak_probability, compute_keypoint_std(variance, sigma_px)))
    pixels, weights, stds = (torch.stack(column, dim=2) for column in zip(*peaks, strict=True))
    return pixels, weights, stds

"""Mean-shift refinement of the cells' votes on heatmaps.

Regressed offsets take very long to become precise, while a heatmap is soon sharp. With this
refinement, an offset only has to select one of the heatmap's modes.
"""

import torch
from torch import Tensor

from earthshine.networks.feature_grid import compute_axis_cell_centers
from earthshine.networks.heatmaps import HEATMAP_STRIDE, compute_keypoint_std

_INITIAL_BANDWIDTH_FRACTION = 0.12  # of the crop size
_BANDWIDTH_PX = 6
_ITERATION_COUNT = 3


def refine_by_mean_shift(pixels: Tensor, logits: Tensor) -> tuple[Tensor, Tensor]:
    """Move votes `pixels` (B, N, K, 2) to the nearest mode of heatmaps `logits` (B, K, H, W).

    Return the moved votes and their standard deviations (B, N, K), in crop pixels.
    """
    cell_count = int(logits.shape[-1])
    probabilities = logits.flatten(2).softmax(dim=2).view_as(logits)
    centers = compute_axis_cell_centers(cell_count, HEATMAP_STRIDE, logits)
    pixels = pixels.transpose(1, 2)
    initial_bandwidth = _INITIAL_BANDWIDTH_FRACTION * HEATMAP_STRIDE * cell_count
    for bandwidth in (initial_bandwidth, *[_BANDWIDTH_PX] * _ITERATION_COUNT):
        kernels = (-0.5 * ((centers - pixels[..., None]) / bandwidth).square()).clamp(min=-25).exp()
        kernel_x, kernel_y = kernels.unbind(3)
        marginal_x = kernel_y @ probabilities * kernel_x
        marginal_y = kernel_x @ probabilities.transpose(2, 3) * kernel_y
        marginals = torch.stack([marginal_x, marginal_y], dim=3)
        marginals = marginals / marginals.sum(dim=4, keepdim=True)
        pixels = (marginals * centers).sum(dim=4)
    windowed_variance = (marginals * (centers - pixels[..., None]).square()).sum(dim=4).mean(dim=3)
    # The kernel narrows the mode, as in a product of Gaussians. This inverts that.
    kernel_variance = _BANDWIDTH_PX**2
    difference = (kernel_variance - windowed_variance).clamp(min=0.1 * kernel_variance)
    stds = compute_keypoint_std(windowed_variance * kernel_variance / difference, HEATMAP_STRIDE)
    return pixels.transpose(1, 2), stds.transpose(1, 2)

"""The heatmap loss, with optional hard keypoint mining."""

from torch import Tensor

from earthshine.methods.heatmap.settings import HeatmapSettings


def compute_heatmap_losses(heatmaps: Tensor, expected: Tensor, settings: HeatmapSettings) -> Tensor:
    """Return each crop's loss (B,) for `heatmaps` (B, K, H, W) and the `expected` distributions.

    It is the mean over the `settings.hard_keypoints` keypoints with the largest loss, or all.
    """
    heatmaps = heatmaps.flatten(2)
    expected = expected.flatten(2)
    if settings.loss == "squared":
        peaks = expected.amax(dim=2, keepdim=True).clamp(min=1e-9)
        losses = (heatmaps - expected / peaks).square().sum(dim=2)
    else:
        losses = -(expected * heatmaps.log_softmax(dim=2)).sum(dim=2)
    return losses.sort(dim=1, descending=True).values[:, : settings.hard_keypoints].mean(dim=1)

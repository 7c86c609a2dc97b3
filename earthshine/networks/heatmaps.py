"""Gaussian keypoint heatmaps at the backbone's finest stride."""

from torch import Tensor

from earthshine.networks.backbones import STRIDES
from earthshine.networks.feature_grid import compute_axis_cell_centers

HEATMAP_STRIDE = STRIDES[0]
_MIN_STD_SIGMAS = 0.25


def encode_keypoints(keypoints: Tensor, crop_size: int, sigma: float = 1) -> Tensor:
    """Return Gaussians (B, K, H, W) of `sigma` cells around `keypoints` (B, K, 2).

    Each sums to 1, or is all 0 if its keypoint is outside the crop.
    """
    along_x, along_y = compute_separable_gaussians(keypoints, crop_size, sigma)
    return along_y[..., :, None] * along_x[..., None, :]


def compute_separable_gaussians(
    keypoints: Tensor, crop_size: int, sigma: float = 1
) -> tuple[Tensor, Tensor]:
    """Return the factors (..., W) and (..., H) of the Gaussians around `keypoints` (..., 2)."""
    centers = compute_axis_cell_centers(crop_size // HEATMAP_STRIDE, HEATMAP_STRIDE, keypoints)
    z_scores = (keypoints[..., None] - centers) / (HEATMAP_STRIDE * sigma)
    along_x, along_y = (-0.5 * z_scores**2).clamp(min=-1e4).softmax(-1).unbind(-2)
    is_inside = ((keypoints >= -0.5) & (keypoints <= crop_size - 0.5)).all(dim=-1)
    return along_x * is_inside[..., None], along_y


def compute_keypoint_std(variance: Tensor, label_sigma_px: float) -> Tensor:
    """Return a keypoint's standard deviation in pixels, from the `variance` of its peak.

    The network is trained to output Gaussians of `label_sigma_px`, so only the excess variance
    is uncertainty. The result is at least a quarter of `label_sigma_px`.
    """
    excess_variance = (variance - 0.94 * label_sigma_px**2).clamp(min=0)
    return (excess_variance + (_MIN_STD_SIGMAS * label_sigma_px) ** 2).sqrt()

"""Input channels that are invariant to a crop's gain and black level."""

import torch
from torch import Tensor
from torch.nn import functional

EXTRA_CHANNELS = 2


def normalize_crops(crops: Tensor) -> Tensor:
    """Return (B, C + `EXTRA_CHANNELS`, S, S) for `crops` (B, C, S, S), and 0 outside the image.

    The channels are the standardized crop, its asinh-compressed gray level, which amplifies
    shadows, and the local contrast of that.
    """
    mask = (crops[:, :1] >= 0).to(crops.dtype)
    standardized = _standardize_images(crops, mask)
    gray = standardized.mean(dim=1, keepdim=True)
    black_level = functional.avg_pool2d(gray, 8).amin(dim=(2, 3), keepdim=True)
    compressed = _standardize_images(_compute_asinh((gray - black_level) / 0.05), mask)
    coverage = _compute_local_mean(mask).clamp(min=1e-3)
    detail = (compressed - _compute_local_mean(compressed) / coverage) * mask
    local_contrast = detail * (_compute_local_mean(detail * detail) + 0.02).rsqrt()
    return torch.cat([standardized, compressed, local_contrast], dim=1)


def _standardize_images(images: Tensor, mask: Tensor) -> Tensor:
    """Return `images` with zero mean and unit variance where `mask` is 1, and 0 elsewhere."""
    coverage = mask.mean(dim=(1, 2, 3), keepdim=True).clamp(min=1e-6)
    centered = (images - (images * mask).mean(dim=(1, 2, 3), keepdim=True) / coverage) * mask
    variance = (centered * centered).mean(dim=(1, 2, 3), keepdim=True) / coverage
    return centered * (variance + 1e-10).rsqrt()


def _compute_local_mean(images: Tensor) -> Tensor:
    coarse = functional.avg_pool2d(images, 4)
    coarse = functional.avg_pool2d(coarse, 3, stride=1, padding=1, count_include_pad=False)
    return functional.interpolate(coarse, scale_factor=4, mode="bilinear")


def _compute_asinh(x: Tensor) -> Tensor:
    """`torch.asinh` is not vectorized on CPUs."""
    return x.sign() * (x.abs() + (x * x + 1).sqrt()).log()

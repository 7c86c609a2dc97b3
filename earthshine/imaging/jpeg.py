"""The lossy steps of baseline JPEG (ITU-T T.81) with 4:2:0 chroma, batched on any device."""

import numpy as np
import torch
from scipy.fft import dct
from torch import Tensor
from torch.nn import functional

from earthshine.geometry.array_ops import Array, to_float32
from earthshine.imaging.device_transfer import copy_to_device
from earthshine.imaging.linear_filters import get_device_constant

_BLOCK_SIDE = 8
_DCT_1D = dct(np.eye(_BLOCK_SIDE), axis=0, norm="ortho")
_DCT_2D = to_float32(np.kron(_DCT_1D, _DCT_1D))
_RGB_TO_YCBCR = np.array(
    [[0.299, 0.587, 0.114], [-0.168736, -0.331264, 0.5], [0.5, -0.418688, -0.081312]]
)
# The quantization tables of Annex K, which libjpeg scales by the quality.
_LUMA_STEPS = np.array(
    [
        [16, 11, 10, 16, 24, 40, 51, 61],
        [12, 12, 14, 19, 26, 58, 60, 55],
        [14, 13, 16, 24, 40, 57, 69, 56],
        [14, 17, 22, 29, 51, 87, 80, 62],
        [18, 22, 37, 56, 68, 109, 103, 77],
        [24, 35, 55, 64, 81, 104, 113, 92],
        [49, 64, 78, 87, 103, 121, 120, 101],
        [72, 92, 95, 98, 112, 100, 103, 99],
    ]
)
_CHROMA_STEPS = np.pad(
    [[17, 18, 24, 47], [18, 21, 26, 66], [24, 26, 56, 99], [47, 66, 99, 99]],
    (0, 4),
    constant_values=99,
)


def apply_jpeg_compression(images: Tensor, qualities: Array) -> Tensor:
    """Return `images` (B, 1 or 3, H, W) from 0 to 1 as decoded from JPEG at `qualities` (B,)."""
    _, channel_count, height, width = images.shape
    padding = [0, -width % (2 * _BLOCK_SIDE), 0, -height % (2 * _BLOCK_SIDE)]
    levels = functional.pad(images, padding, mode="replicate").mul_(255).round_().sub_(128)
    if channel_count == 1:
        levels = _quantize_blocks(levels, _LUMA_STEPS, qualities)
    else:
        luma, chroma = _convert_colors(levels, is_inverse=False).split([1, 2], dim=1)
        luma = _quantize_blocks(luma, _LUMA_STEPS, qualities)
        chroma = _quantize_blocks(functional.avg_pool2d(chroma, 2), _CHROMA_STEPS, qualities)
        chroma = functional.interpolate(chroma, luma.shape[2:], mode="bilinear")
        levels = _convert_colors(torch.cat([luma, chroma], dim=1), is_inverse=True)
    return levels.round_().add_(128).clamp_(0, 255).div_(255)[..., :height, :width]


def _quantize_blocks(levels: Tensor, base_steps: Array, qualities: Array) -> Tensor:
    """Quantize the DCT coefficients of the 8×8 blocks of `levels` (B, C, H, W), centred on 0."""
    count, channel_count, height, width = levels.shape
    qualities = qualities.round().clip(1, 100).repeat(channel_count)[:, None, None]
    percentages = np.where(qualities < 50, 5000 // qualities, 200 - 2 * qualities)
    steps = to_float32(((base_steps.reshape(-1, 1) * percentages + 50) // 100).clip(1, 255))
    matrices = np.stack([_DCT_2D / steps, (_DCT_2D * steps).mT])
    encoder, decoder = copy_to_device(matrices, levels.device).unbind()
    blocks = functional.pixel_unshuffle(levels, _BLOCK_SIDE).view(len(steps), _BLOCK_SIDE**2, -1)
    decoded = decoder.bmm(encoder.bmm(blocks).round_()).clamp_(-128, 127)
    return functional.pixel_shuffle(
        decoded.view(count, -1, height // _BLOCK_SIDE, width // _BLOCK_SIDE), _BLOCK_SIDE
    )


def _convert_colors(levels: Tensor, is_inverse: bool) -> Tensor:
    """Convert `levels` (B, 3, H, W) from RGB to YCbCr, or back if `is_inverse`."""
    matrix = get_device_constant(_build_color_matrix, levels.device, is_inverse)
    return matrix.expand(len(levels), 3, 3).bmm(levels.view(len(levels), 3, -1)).view(levels.shape)


def _build_color_matrix(is_inverse: bool) -> Array:
    return np.linalg.inv(_RGB_TO_YCBCR) if is_inverse else _RGB_TO_YCBCR

"""Linear image filters, as batched matrix products and convolutions on any device."""

from collections.abc import Callable
from functools import lru_cache

import cv2
import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from earthshine.geometry.array_ops import Array, to_float32
from earthshine.imaging.device_transfer import copy_to_device

MatrixBuilder = Callable[..., Array]


@lru_cache(maxsize=256)
def get_device_constant(build: MatrixBuilder, device: torch.device, *arguments: float) -> Tensor:
    """Return `build(*arguments)` as a cached float32 tensor, which must not be modified."""
    with torch.inference_mode(False):
        return copy_to_device(to_float32(build(*arguments)), device)


def resize_bilinear(images: Tensor, height: int, width: int) -> Tensor:
    """Equals `interpolate`, but is faster on a CPU for inputs of up to about 64 rows."""
    _, _, row_count, column_count = images.shape
    return _apply_separable(
        images, _build_bilinear_matrix, (row_count, height), (column_count, width)
    )


def resize_smoothly(images: Tensor, height: int, width: int) -> Tensor:
    """Return coarse `images` upsampled bicubically by 3, and then bilinearly to the given size."""
    _, _, row_count, column_count = images.shape
    return _apply_separable(
        images, _build_smooth_matrix, (row_count, height), (column_count, width)
    )


def apply_gaussian_blur(images: Tensor, sigma: float) -> Tensor:
    """Return small `images` (B, C, H, W) blurred with `sigma` in pixels, with replicated edges."""
    _, _, height, width = images.shape
    return _apply_separable(images, _build_gaussian_matrix, (height, sigma), (width, sigma))


def compute_gaussian_taps(sigmas: Array) -> Array:
    """Return normalized kernels (B, K) for `sigmas` (B,), truncated at 2.5 times the largest."""
    radius = max(1, round(2.5 * sigmas.max()))
    taps = np.exp(-0.5 * (np.arange(-radius, radius + 1) / sigmas.clip(min=1e-3)[:, None]) ** 2)
    return taps / taps.sum(axis=1, keepdims=True)


def zero_negligible_taps(kernels: Array) -> Array:
    """Return `kernels` in float32, without the taps whose subnormal products are slow on a CPU."""
    return to_float32(np.where(kernels < 1e-9, 0, kernels))


def convolve_images(images: Tensor, kernels: Array) -> Tensor:
    """Return `images` (B, C, H, W) correlated with `kernels` (B, K, K), with replicated edges."""
    count, channel_count, _, _ = images.shape
    weights = zero_negligible_taps(kernels).repeat(channel_count, axis=0)[:, None]
    padded = functional.pad(images, [kernels.shape[1] // 2] * 4, mode="replicate")
    # Depthwise float32 convolutions have a native CUDA kernel, so cuDNN plans no new shape.
    return functional.conv2d(
        padded.view(1, count * channel_count, *padded.shape[2:]),
        copy_to_device(weights, images.device),
        groups=count * channel_count,
    ).view(images.shape)


def _apply_separable(
    images: Tensor,
    build: MatrixBuilder,
    vertical_arguments: tuple[float, ...],
    horizontal_arguments: tuple[float, ...],
) -> Tensor:
    """Filter both axes of `images` (B, C, H, W) with the matrices (output, input) of `build`."""
    count, channel_count, height, width = images.shape
    vertical = get_device_constant(build, images.device, *vertical_arguments)
    horizontal = get_device_constant(build, images.device, *horizontal_arguments)
    rows = images.view(-1, width).mm(horizontal.t()).view(count * channel_count, height, -1)
    filtered = vertical.expand(count * channel_count, -1, -1).bmm(rows)
    return filtered.view(count, channel_count, *filtered.shape[1:])


def _build_bilinear_matrix(input_size: int, output_size: int) -> Array:
    return cv2.resize(np.eye(input_size), (input_size, output_size))


def _build_smooth_matrix(input_size: int, output_size: int) -> Array:
    bicubic = cv2.resize(np.eye(input_size), None, fx=1, fy=3, interpolation=cv2.INTER_CUBIC)
    return _build_bilinear_matrix(3 * input_size, output_size) @ bicubic


def _build_gaussian_matrix(size: int, sigma: float) -> Array:
    taps = compute_gaussian_taps(np.array([sigma]))
    return cv2.filter2D(np.eye(size), -1, taps.T, borderType=cv2.BORDER_REPLICATE)

"""The sensor model: response curve, noise, clipping and compression."""

import numpy as np
import torch
from torch import Tensor

from earthshine.imaging.device_transfer import copy_to_device
from earthshine.imaging.linear_filters import compute_gaussian_taps
from earthshine.imaging.photometric_params import PhotometricParams


def compute_image_means(images: Tensor) -> Tensor:
    """Return the mean (B, 1, 1, 1) of each of `images` (B, C, H, W)."""
    return images.mean(dim=(1, 2, 3), keepdim=True)


def apply_sensor_model(
    scene: Tensor, alpha: Tensor, params: PhotometricParams, noise_rng: np.random.Generator
) -> Tensor:
    """Return the signal (B, C, H, W) from 0 to 1 for the linear `scene`, which is overwritten."""
    values = params.sampled_values
    if scene.shape[1] > 1 and params.is_enabled("saturation", identity=1):
        gray = scene.sum(dim=1, keepdim=True).mul_((1 - params["saturation"]) / scene.shape[1])
        scene.mul_(params["saturation"]).add_(gray)
    signal = scene.clamp_(1e-12, 1).log_().mul_(params["gamma"]).exp_()  # faster than pow
    if params.is_enabled("blur_px"):
        taps = compute_gaussian_taps(values["blur_px"])
        signal = params.convolve_images(signal, taps[:, None] * taps[..., None])
    if params.is_enabled("read_noise", "shot_noise"):
        _add_noise(signal, alpha, params, noise_rng)
    if params.is_enabled("hot_pixels"):
        _add_hot_pixels(signal, params)
    if params.is_enabled("black_level"):
        signal += params["black_level"]
    torch.minimum(signal.clamp_(min=0), params["white_level"], out=signal)
    return params.transform_active_images(
        signal,
        ("jpeg_quality",),
        lambda images, indices: params.compress_images(images, values["jpeg_quality"][indices]),
    )


def _add_noise(
    signal: Tensor, alpha: Tensor, params: PhotometricParams, noise_rng: np.random.Generator
) -> None:
    buffer = signal * alpha
    coverage = compute_image_means(alpha)
    # An empty image gets the same noise as one with a target, so that noise is no detection cue.
    mean_signal = torch.where(
        coverage > 0, compute_image_means(buffer) / coverage, params["exposure"] ** params["gamma"]
    )
    read_sigma = mean_signal.clamp_(max=0.25).mul_(params["read_noise"])
    sigma = torch.mul(signal, params["shot_noise"] ** 2, out=buffer).add_(read_sigma**2).sqrt_()
    signal.addcmul_(sigma, params.sample_pixel_noise(noise_rng, signal))


def _add_hot_pixels(signal: Tensor, params: PhotometricParams) -> None:
    count, channel_count, height, width = signal.shape
    pixel_counts = params.rng.poisson(params.sampled_values["hot_pixels"] * height * width)
    image_indices = np.arange(count).repeat(pixel_counts)
    rows, columns = params.rng.integers((height, width), size=(len(image_indices), 2)).T
    levels = params.rng.uniform(0.4, 1, len(image_indices))
    # A pixel that is drawn twice is written once, since the order of writes is undefined on CUDA.
    offsets, unique_indices = np.unique(
        (image_indices * channel_count * height + rows) * width + columns, return_index=True
    )
    offsets = offsets[:, None] + height * width * np.arange(channel_count)
    signal.view(-1).scatter_(
        0,
        copy_to_device(offsets.ravel(), params.device),
        params.to_tensor(levels[unique_indices].repeat(channel_count)),
    )

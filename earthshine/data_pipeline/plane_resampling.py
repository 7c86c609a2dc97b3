"""Resampling of cached planes into crops, on the training device."""

import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from earthshine.data_pipeline.planes import Interpolation
from earthshine.data_pipeline.sample_cache import SampleCache
from earthshine.geometry.array_ops import Array
from earthshine.geometry.crop_camera import CropCameras
from earthshine.imaging.device_transfer import copy_to_device
from earthshine.imaging.resample import OVERSAMPLING

_EMPTY_GRID_COORDINATE = -2  # any value well outside [-1, 1] samples the zero padding
_DOWNSAMPLING_FACTORS = (1, 2, 3, 5, 8)


def compute_pixel_rays(crops: CropCameras, device: torch.device) -> Tensor:
    """Return the normalized image coordinates (B, 2, S, S) of the crops' pixels."""
    pixels = torch.arange(crops.size, dtype=torch.float32, device=device)
    pixel_to_ray = copy_to_device(np.linalg.inv(crops.homography), device, torch.float32)
    x_step, y_step, origin = pixel_to_ray[..., None, None].unbind(2)
    rays = (x_step * pixels + origin) + y_step * pixels[:, None]
    return rays[:, :2] / rays[:, 2:].clamp(min=1e-6)


def compute_inside_mask(rays: Tensor, boxes: Array) -> Tensor:
    """Return whether `rays` (B, 2, S, S) are within `boxes` (B, 2, 2), as (B, 1, S, S)."""
    return _to_grid_coordinates(rays, boxes).abs_().amax(dim=1, keepdim=True) <= 1


def resample_planes(
    cache: SampleCache, indices: Array, crops: CropCameras, rays: Tensor, is_empty: Array
) -> dict[str, Tensor]:
    """Return every plane of the samples at `indices` along `rays`, as float32 (B, C, S, S).

    Crops where `is_empty` (B,) is true are all zeros.
    """
    regions = cache.table.regions[indices]
    grid = _to_grid_coordinates(rays, regions)
    grid.index_fill_(
        0, copy_to_device(np.flatnonzero(is_empty), grid.device), _EMPTY_GRID_COORDINATE
    )
    rows = copy_to_device(indices, grid.device)
    source_px_per_crop_px = cache.spec.size / (np.ptp(regions, axis=1).max(axis=1) * crops.focal)
    resampled: dict[str, Tensor] = {}
    for interpolation in ("nearest", "bilinear"):  # one call each, which shares the index work
        planes = [plane for plane in cache.spec.planes if plane.interpolation == interpolation]
        sources = _stack_as_float(
            [cache.planes[plane.name].index_select(0, rows) for plane in planes]
        )
        if interpolation == "bilinear":
            stacked = _sample_antialiased(sources, grid, source_px_per_crop_px)
        else:
            stacked = _sample_grid(sources, grid, "nearest")
        parts = stacked.split([plane.channel_count for plane in planes], dim=1)
        resampled |= {plane.name: part for plane, part in zip(planes, parts, strict=True)}
    return resampled


def _stack_as_float(planes: Sequence[Tensor]) -> Tensor:
    """Concatenate channels and convert them to float32 in a single copy."""
    channel_counts = [plane.shape[1] for plane in planes]
    count, _, height, width = planes[0].shape
    stacked = planes[0].new_empty((count, sum(channel_counts), height, width), dtype=torch.float32)
    for part, plane in zip(stacked.split(channel_counts, dim=1), planes, strict=True):
        part.copy_(plane)
    return stacked


def _sample_antialiased(sources: Tensor, grid: Tensor, source_px_per_crop_px: Array) -> Tensor:
    """Downsample first where a target is small in its crop, or its thin parts would alias."""
    size = sources.shape[-1]
    resampled = _sample_grid(sources, grid, "bilinear")
    ideal_factors = source_px_per_crop_px / OVERSAMPLING
    levels = np.abs(ideal_factors[:, None] - _DOWNSAMPLING_FACTORS).argmin(axis=1)
    for level, factor in enumerate(_DOWNSAMPLING_FACTORS[1:], start=1):
        rows = copy_to_device(np.flatnonzero(levels == level), sources.device)  # often empty
        downsampled = functional.adaptive_avg_pool2d(sources[rows], math.ceil(size / factor))
        resampled.index_copy_(0, rows, _sample_grid(downsampled, grid[rows], "bilinear"))
    return resampled


def _to_grid_coordinates(rays: Tensor, boxes: Array) -> Tensor:
    """Return `rays` in coordinates that run from -1 to 1 across each of `boxes`."""
    low, high = copy_to_device(boxes, rays.device, rays.dtype)[..., None, None].unbind(1)
    return torch.addcmul((low + high) / (low - high), rays, 2 / (high - low))


def _sample_grid(sources: Tensor, grid: Tensor, mode: Interpolation) -> Tensor:
    return functional.grid_sample(sources, grid.permute(0, 2, 3, 1), mode, align_corners=False)

"""The cells of a feature map, and their centers in crop pixels."""

import torch
from torch import Tensor


def flatten_cells(maps: Tensor) -> Tensor:
    """Reshape (B, C, H, W) to (B, H * W, C), with the cells in row-major order."""
    return maps.flatten(2).transpose(1, 2)


def compute_axis_cell_centers(cell_count: int, stride: int, like: Tensor) -> Tensor:
    """Return the centers (cell_count,) along one axis, with the dtype and device of `like`."""
    indices = torch.arange(cell_count, dtype=like.dtype, device=like.device)
    return stride * indices + (stride - 1) / 2


def compute_cell_center_grid(crop_size: int, stride: int, like: Tensor) -> Tensor:
    """Return the (x, y) centers (cell, 2) of a square crop, in the order of `flatten_cells`."""
    centers = compute_axis_cell_centers(crop_size // stride, stride, like)
    y, x = torch.meshgrid(centers, centers, indexing="ij")
    return torch.stack([x, y], dim=2).reshape(-1, 2)

"""Resampling images between cameras that share an optical center."""

import math

import cv2
import numpy as np

from earthshine.geometry.array_ops import Array, compute_bounds, to_float32
from earthshine.geometry.camera import Camera
from earthshine.geometry.crop_camera import CropCameras, compute_cell_centers
from earthshine.imaging.image_io import to_float_image

OUT_OF_BOUNDS_VALUE = -1.0
"""The value of crop pixels that the image does not cover."""

OVERSAMPLING = 1.125
"""Source pixels per crop pixel: more would alias, and fewer would blur."""

_CONTROL_POINT_STRIDE = 4
_MIN_REDUCTION_AFTER_BINNING = 1.5  # so that binning adds little blur to the area average


def resize_image(image: Array, width: int, height: int) -> Array:
    """Return `image` (H, W) or (H, W, C) as (height, width, C), area-averaged if it shrinks."""
    method = cv2.INTER_AREA if width < image.shape[1] else cv2.INTER_LINEAR
    return np.atleast_3d(cv2.resize(image, (width, height), interpolation=method))


def compute_pixel_region(box: Array, camera: Camera) -> tuple[Array, tuple[slice, slice]]:
    """Return the image's pixels that cover `box`, at least one: as a box, and as array slices."""
    size = np.array([camera.width, camera.height])
    low = np.floor(box[0] + 0.5).clip(0, size - 1).astype(int)
    high = np.ceil(box[1] + 0.5).clip(low + 1, size).astype(int)
    return np.array([low, high]) - 0.5, np.s_[low[1] : high[1], low[0] : high[0]]


def extract_crops(image: Array, camera: Camera, crops: CropCameras, channels: int) -> Array:
    """Return antialiased float32 crops (B, channels, S, S) of an image from `camera`."""
    control_points = _project_control_points(camera, crops)
    bounds = compute_bounds(control_points.reshape(-1, 2)) + [[-1], [1]]
    max_scale = OVERSAMPLING * crops.focal.mean() / np.array([camera.fx, camera.fy])
    source, box = _downsample_region(image, camera, bounds, np.minimum(1, max_scale), channels)
    scale = source.shape[1::-1] / (box[1] - box[0])
    low, high = map(tuple, (camera.image_bounds - box[0]) * scale - 0.5)
    coarse_grids = to_float32((control_points - box[0]) * scale - 0.5)
    size, stride = crops.size, _CONTROL_POINT_STRIDE
    output = np.empty((len(coarse_grids), size, size, channels), np.float32)
    for crop, coarse_grid in zip(output, coarse_grids, strict=True):
        grid = cv2.resize(coarse_grid, None, fx=stride, fy=stride)[stride:, stride:][:size, :size]
        cv2.remap(source, grid, None, cv2.INTER_LINEAR, crop, cv2.BORDER_REPLICATE)
        crop[cv2.inRange(grid, low, high) == 0] = OUT_OF_BOUNDS_VALUE
    return output.transpose(0, 3, 1, 2)


def _downsample_region(
    image: Array, camera: Camera, bounds: Array, scale: Array, channels: int
) -> tuple[Array, Array]:
    """Return the float pixels within `bounds`, resized by `scale` (2,), and the box that they fill.

    Most of a large reduction is done by binning, which OpenCV does eight times as fast.
    """
    box, slices = compute_pixel_region(bounds, camera)
    region = to_float_image(image[slices], channels)
    size = np.array(region.shape[1::-1])
    bin_size = min(int(1 / scale.max() / _MIN_REDUCTION_AFTER_BINNING), *size)
    if bin_size > 1:
        size -= size % bin_size
        region = resize_image(region[: size[1], : size[0]], *size // bin_size)
    return resize_image(region, *np.ceil(size * scale).astype(int)), box[0] + [(0, 0), size]


def _project_control_points(camera: Camera, crops: CropCameras) -> Array:
    """Return image pixels (B, N, N, 2) of a coarse grid that extends one stride beyond each crop.

    The mapping is smooth, and the lens model is too slow to evaluate at every pixel.
    """
    stride = _CONTROL_POINT_STRIDE
    count = math.ceil(crops.size / stride) + 2
    rays = crops.unproject_pixels(compute_cell_centers(count * stride, stride) - stride)
    rays[..., 2] = rays[..., 2].clip(min=1e-6)  # rays behind the camera land far outside
    return camera.project(rays).reshape(-1, count, count, 2)

"""Remapping of a render region into a camera's full, distorted image."""

import cv2
import numpy as np

from earthshine.geometry.array_ops import Array, compute_bounds, to_float32
from earthshine.geometry.camera import Camera, sample_box_perimeter
from earthshine.imaging.control_grid import interpolate_pixel_map
from earthshine.imaging.resample import OVERSAMPLING, compute_pixel_region, resize_image

_CONTROL_POINTS_PER_SIDE = 33


class RegionRemapper:
    def __init__(self, region_camera: Camera, camera: Camera) -> None:
        self._region_camera, self._camera = region_camera, camera
        perimeter = sample_box_perimeter(region_camera.image_bounds, _CONTROL_POINTS_PER_SIDE)
        bounds = compute_bounds(camera.project(region_camera.unproject_pixels(perimeter)))
        box, self._region = compute_pixel_region(bounds + [[1e-6], [-1e-6]], camera)
        self._coordinates = (
            None
            if _has_same_pixels(region_camera, camera, box)
            else _compute_remap_coordinates(region_camera, camera, box)
        )

    def remap_linear(self, values: Array) -> Array:
        """Return continuous `values` at the camera's size (H, W, C), with 0 outside the region."""
        coordinates, source = self._coordinates, self._region_camera
        if coordinates is not None and source.fx > OVERSAMPLING * self._camera.fx:
            resized = source.scale_resolution(self._camera.fx / source.fx)
            values = resize_image(values, resized.width, resized.height)
            scale = to_float32([resized.width / source.width, resized.height / source.height])
            coordinates = (coordinates + 0.5) * scale - 0.5
        return np.atleast_3d(self._remap_to_full_image(values, coordinates, cv2.INTER_LINEAR))

    def remap_nearest(self, values: Array) -> Array:
        """Return discrete `values` at the camera's size, (H, W) or (H, W, C), with 0 outside."""
        return self._remap_to_full_image(values, self._coordinates, cv2.INTER_NEAREST)

    def _remap_to_full_image(
        self, values: Array, coordinates: Array | None, interpolation: int
    ) -> Array:
        remapped = (
            values
            if coordinates is None
            else cv2.remap(
                values, coordinates, None, interpolation, borderMode=cv2.BORDER_REPLICATE
            )
        )
        full_image = np.zeros(
            (self._camera.height, self._camera.width, *remapped.shape[2:]), values.dtype
        )
        full_image[self._region] = remapped
        return full_image


def _has_same_pixels(region_camera: Camera, camera: Camera, box: Array) -> bool:
    """Return whether the render region is exactly the pixels of `camera` in `box`."""
    if tuple(box[1] - box[0]) != (region_camera.width, region_camera.height):
        return False
    perimeter = sample_box_perimeter(region_camera.image_bounds, _CONTROL_POINTS_PER_SIDE)
    offsets = camera.project(region_camera.unproject_pixels(perimeter)) - perimeter
    return bool(np.abs(offsets - (box[0] + 0.5)).max() < 1e-4)


def _compute_remap_coordinates(region_camera: Camera, camera: Camera, box: Array) -> Array:
    """Return coordinates (H, W, 2) in the render region for the pixels of `camera` in `box`."""
    columns, rows = (np.arange(low + 0.5, high) for low, high in box.T)
    coordinates = interpolate_pixel_map(
        lambda pixels: region_camera.project(camera.unproject_pixels(pixels)),
        np.linspace(box[0], box[1], _CONTROL_POINTS_PER_SIDE),
        columns,
        rows,
        degree=3,
    )
    return to_float32(coordinates)

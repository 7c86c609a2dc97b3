"""A pinhole camera with OpenCV's lens model."""

from __future__ import annotations

from functools import cached_property, lru_cache
from typing import Annotated

import numpy as np
from pydantic import Field, PositiveFloat, field_validator

from earthshine.common import limits
from earthshine.common.settings import Settings
from earthshine.geometry.array_ops import Array, compute_bounds, from_homogeneous, to_homogeneous

ImageSide = Annotated[int, Field(gt=0, le=limits.MAX_IMAGE_SIDE_PX)]


class Camera(Settings):
    """Intrinsics in pixels, with pixel centers at integers. x is right, y down, z forward."""

    width: ImageSide
    height: ImageSide
    fx: PositiveFloat
    fy: PositiveFloat
    cx: float
    cy: float
    distortion: tuple[float, ...] = ()
    """OpenCV's order: k1 k2 p1 p2 [k3 [k4 k5 k6]]."""

    @field_validator("distortion")
    @classmethod
    def _validate_distortion(cls, coefficients: tuple[float, ...]) -> tuple[float, ...]:
        if len(coefficients) not in (0, 4, 5, 8, 12, 14) or any(coefficients[8:]):
            raise ValueError(
                f"give 4, 5 or 8 coefficients: k1 k2 p1 p2 [k3 [k4 k5 k6]]; got {coefficients}"
            )
        return coefficients[:8] if any(coefficients) else ()

    @property
    def matrix(self) -> Array:
        return np.array([[self.fx, 0, self.cx], [0, self.fy, self.cy], [0, 0, 1]])

    @property
    def image_bounds(self) -> Array:
        """The image's outer corners, as a box [[left, top], [right, bottom]]."""
        return np.array([[0, 0], [self.width, self.height]]) - 0.5

    def project(self, points_camera: Array) -> Array:
        """Return the pixel coordinates (..., 2) of points (..., 3) in front of the camera."""
        distorted = self._distort(from_homogeneous(points_camera), self._calibrated_radius)
        return distorted * (self.fx, self.fy) + (self.cx, self.cy)

    def unproject_pixels(self, pixels: Array) -> Array:
        """Return the rays (..., 3), with z = 1, that project to `pixels` (..., 2)."""
        return to_homogeneous(self._undistort(pixels, self._calibrated_radius))

    def contains(self, pixels: Array) -> Array:
        """Return a mask (...) of the `pixels` (..., 2) that are inside the image."""
        return ((pixels >= self.image_bounds[0]) & (pixels <= self.image_bounds[1])).all(axis=-1)

    def unproject_box_corners(self, box: Array) -> Array:
        """Return the rays (4, 3) through the corners of `box`, [[left, top], [right, bottom]]."""
        return self.unproject_pixels(sample_box_perimeter(box, 1))

    def to_pinhole(self) -> Camera:
        return Camera.model_validate(dict(self) | {"distortion": ()})

    def compute_pinhole_bounds(self) -> Array:
        """Return the box (2, 2), in pixels of `to_pinhole()`, that contains the field of view."""
        rays = self.unproject_pixels(sample_box_perimeter(self.image_bounds, 17))
        return compute_bounds(self.to_pinhole().project(rays))

    def crop_and_resize(self, box: Array, width: int, height: int) -> Camera:
        """Return the camera of the image cropped to `box` and resized to `width` by `height`."""
        scale = np.array([width, height]) / (box[1] - box[0])
        fx, fy = scale * (self.fx, self.fy)
        cx, cy = scale * ((self.cx, self.cy) - box[0]) - 0.5
        return Camera(
            width=width, height=height, fx=fx, fy=fy, cx=cx, cy=cy, distortion=self.distortion
        )

    def scale_resolution(self, factor: float) -> Camera:
        """Return the camera of the image resized by `factor` along each side."""
        width, height = (max(1, round(side * factor)) for side in (self.width, self.height))
        return self.crop_and_resize(self.image_bounds, width, height)

    @cached_property
    def _calibrated_radius(self) -> float:
        """The normalized radius of the image corners, or where distortion stops increasing."""
        if not self.distortion:
            return np.inf
        corners = (self.image_bounds - (self.cx, self.cy)) / (self.fx, self.fy)
        corner_radius = np.hypot(*np.abs(corners).max(axis=0))
        radii = np.geomspace(0.01, 10, 2000) * corner_radius
        distorted = radii * self._compute_radial_gain(radii**2)
        is_invalid = (distorted[1:] > 1.02 * corner_radius) | (
            np.diff(distorted) < 0.1 * np.diff(radii)
        )
        return float(radii[is_invalid.argmax() if is_invalid.any() else -1])

    def _compute_radial_gain(self, r2: Array) -> Array:
        k1, k2, _, _, k3, k4, k5, k6 = (*self.distortion, 0, 0, 0, 0)[:8]
        return (1 + r2 * (k1 + r2 * (k2 + r2 * k3))) / (1 + r2 * (k4 + r2 * (k5 + r2 * k6)))

    def _distort(self, undistorted: Array, radius: float) -> Array:
        """Return distorted normalized coordinates (..., 2). `radius` is the calibrated radius."""
        if not self.distortion:
            return undistorted
        # Beyond the calibrated radius the polynomial can map points back into the image,
        # so the distortion is extrapolated linearly there.
        extrapolation_factor = np.maximum(
            np.linalg.norm(undistorted, axis=-1, keepdims=True) / radius, 1
        )
        x, y = np.moveaxis(undistorted / extrapolation_factor, -1, 0)
        p1, p2 = self.distortion[2:4]
        r2 = x * x + y * y
        gain = self._compute_radial_gain(r2) + 2 * (p1 * y + p2 * x)
        return np.stack([x * gain + p2 * r2, y * gain + p1 * r2], axis=-1) * extrapolation_factor

    def _undistort(self, pixels: Array, radius: float) -> Array:
        """Return undistorted normalized coordinates (..., 2) of `pixels`, by Newton's method."""
        distorted = (pixels - (self.cx, self.cy)) / (self.fx, self.fy)
        undistorted = distorted
        step = 1e-6
        for _ in range(20):
            current = self._distort(undistorted, radius)
            if np.all(np.abs(distorted - current) < 1e-11):
                break
            differences = [
                (self._distort(undistorted + delta, radius) - current) for delta in step * np.eye(2)
            ]
            jacobian = np.stack(differences, axis=-1) / step
            undistorted = (
                undistorted + np.linalg.solve(jacobian, (distorted - current)[..., None])[..., 0]
            )
        return undistorted


@lru_cache(maxsize=16)
def get_normalized_image_bounds(camera: Camera) -> Array:
    """Return `compute_pinhole_bounds()` in normalized image coordinates (x/z, y/z)."""
    return (camera.compute_pinhole_bounds() - (camera.cx, camera.cy)) / (camera.fx, camera.fy)


def sample_box_perimeter(box: Array, count_per_side: int) -> Array:
    """Return points (4 * count_per_side, 2) along `box`, [[left, top], [right, bottom]]."""
    (left, top), (right, bottom) = box
    corners = np.array([[left, top], [right, top], [right, bottom], [left, bottom]])
    return np.linspace(corners, np.roll(corners, -1, axis=0), count_per_side).reshape(-1, 2)


DEFAULT_CAMERA = Camera(width=1024, height=768, fx=1400, fy=1400, cx=511.5, cy=383.5)

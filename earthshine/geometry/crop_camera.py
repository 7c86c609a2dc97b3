"""The square view of the target that is a network's input.

A crop is a virtual pinhole camera rotated toward the target. That removes lens distortion and
off-axis perspective, so a network works with any camera, and rolling a crop is an exact
augmentation.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from earthshine.geometry.array_ops import (
    Array,
    compute_bounds,
    compute_rotation_to_z_axis,
    from_homogeneous,
    normalize_vectors,
    to_homogeneous,
)


@dataclass(frozen=True)
class CropCameras:
    """A batch of B crops, each `size` pixels square."""

    homography: Array
    """(B, 3, 3), from a direction in the real camera's frame to a crop pixel."""
    focal: Array
    """(B,), in crop pixels."""
    size: int

    @classmethod
    def from_bounding_points(
        cls, points: Array, size: int, margin: Array, roll_angles: Array, shift: Array | float = 0
    ) -> CropCameras:
        """Return crops around `points`, (B, N, 3) or (N, 3) points or rays in the camera's frame.

        Each crop is `margin` (B,) times as wide as the projected points, rolled by `roll_angles`
        (B,) radians, and off center by `shift` (B, 2), as a fraction of its width.
        """
        zeros, ones = np.zeros(len(roll_angles)), np.ones(len(roll_angles))
        rotation = _compute_roll_rotations(roll_angles) @ compute_rotation_to_z_axis(
            compute_bounds(normalize_vectors(points)).mean(axis=-2)
        )
        box = compute_bounds(from_homogeneous(points @ rotation.swapaxes(-1, -2)))
        focal = size / (margin * np.ptp(box, axis=1).max(axis=1))
        cx, cy = ((size - 1) / 2 + shift * size - focal[:, None] * box.mean(axis=1)).T
        intrinsics = np.stack([focal, zeros, cx, zeros, focal, cy, zeros, zeros, ones], -1)
        return cls(intrinsics.reshape(-1, 3, 3) @ rotation, focal, size)

    @classmethod
    def from_image_squares(
        cls, centers: Array, sides: Array, size: int, roll_angles: Array | float = 0
    ) -> CropCameras:
        """Return crops of squares in the real camera's image plane, rolled by `roll_angles`.

        `centers` (B, 2) and `sides` (B,) are in normalized image coordinates (x/z, y/z), and the
        angles in radians.
        """
        focal = size / sides
        homography = _compute_roll_rotations(roll_angles + np.zeros(len(sides)))
        homography[:, :2] *= focal[:, None, None]
        homography[:, :2, 2] = (size - 1) / 2 - (homography[:, :2, :2] @ centers[..., None])[..., 0]
        return cls(homography, focal, size)

    @property
    def rotation(self) -> Array:
        """(B, 3, 3), from the real camera's axes to the crop's."""
        pixel_rows, forward = self.homography[:, :2], self.homography[:, 2:]
        image_axes = pixel_rows - pixel_rows @ forward.swapaxes(1, 2) * forward
        return np.concatenate([image_axes / self.focal[:, None, None], forward], axis=1)

    def project(self, points_camera: Array) -> Array:
        """Return the crop pixel coordinates (B, N, 2) of points (B, N, 3) or (N, 3)."""
        return from_homogeneous(points_camera @ self.homography.swapaxes(-1, -2))

    def unproject_pixels(self, pixels: Array) -> Array:
        """Return the rays (B, N, 3) in the camera's frame of crop pixels (B, N, 2) or (N, 2)."""
        return to_homogeneous(pixels) @ np.linalg.inv(self.homography).swapaxes(-1, -2)


def _compute_roll_rotations(angles: Array) -> Array:
    """Return rotations (B, 3, 3) by `angles` (B,), in radians, about the optical axis."""
    cos, sin = np.cos(angles), np.sin(angles)
    zeros, ones = np.zeros(len(angles)), np.ones(len(angles))
    return np.stack([cos, -sin, zeros, sin, cos, zeros, zeros, zeros, ones], -1).reshape(-1, 3, 3)


def compute_cell_centers(size: int, stride: int = 1) -> Array:
    """Return the pixel (x, y) centers (N, 2) of a crop's `stride`-wide cells, row by row."""
    coordinates = np.arange(0, size, stride) + (stride - 1) / 2
    return np.stack(np.meshgrid(coordinates, coordinates), axis=-1).reshape(-1, 2)

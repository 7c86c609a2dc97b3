"""An attitude as a view direction in the body frame and a roll about the line of sight."""

import numpy as np
from scipy.spatial.transform import Rotation

from earthshine.geometry.array_ops import (
    Array,
    compute_look_at_rotation,
    compute_rotation_to_z_axis,
    normalize_vectors,
)

_BODY_UP = np.array([0.0, 0.0, 1.0])


def compute_camera_positions(body_to_camera: Array, center: Array) -> Array:
    """Return the camera's positions (N, 3) relative to `center` in the body frame, in meters."""
    return -np.einsum("nji,nj->ni", body_to_camera[:, :3, :3], body_to_camera[:, :3, 3]) - center


def compute_azimuths_and_elevations(positions: Array) -> tuple[Array, Array]:
    """Return azimuths (N,) about z from x, and elevations (N,) above the x-y plane, in radians."""
    x, y, z = normalize_vectors(positions).T
    return np.arctan2(y, x), np.arcsin(z.clip(-1, 1))


def compute_viewpoint_rotation(
    view_direction: Array, roll: float, line_of_sight: Array, up: Array = _BODY_UP
) -> Array:
    """Return the body-to-camera rotation (3, 3) of a viewpoint.

    `view_direction` points at the camera in the body frame, and `line_of_sight` at the body in the
    camera's frame. `roll` is in radians; at 0, the body's `up` points up in the image.
    """
    roll_rotation = Rotation.from_euler("z", roll).as_matrix()
    return (
        compute_rotation_to_z_axis(line_of_sight).T
        @ roll_rotation
        @ compute_look_at_rotation(-view_direction, up)
    )

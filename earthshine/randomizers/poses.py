"""Randomization of a target's position and attitude."""

from typing import Annotated

import numpy as np
from pydantic import Field

from earthshine.common.settings import Settings
from earthshine.geometry.array_ops import Array, compute_look_at_rotation, normalize_vectors
from earthshine.geometry.camera import Camera
from earthshine.geometry.pose import Pose
from earthshine.geometry.symmetry import Direction
from earthshine.geometry.viewpoint import compute_viewpoint_rotation
from earthshine.randomizers.distributions import (
    Distribution,
    PositiveDistribution,
    Probability,
    make_log_uniform,
    make_uniform,
)
from earthshine.targets.mesh import Mesh

_BODY_UP = np.array([0.0, 0.0, 1.0])


class PoseRandomizer(Settings):
    """The defaults give a uniform attitude, at any position in the field of view."""

    PRESETS = {
        "off": {"cone_deg": 0, "roll_deg": 0, "apparent_size": 0.6, "off_centre": 0, "cut_off": 0},
        "hemisphere": {"cone_deg": 90},
    }

    cone_axis: Direction = (0, 0, 1)
    """The axis of the cone of view directions, as a vector in the body frame."""
    cone_deg: Annotated[float, Field(ge=0, le=180)] = 180
    """The largest angle between `cone_axis` and the direction to the camera, in degrees. 180 gives
    a uniform attitude.
    """
    roll_deg: Distribution = make_uniform(-180, 180)
    """The roll about the line of sight, in degrees. At 0, the body's +z axis or the ground plane's
    normal points up in the image.
    """
    apparent_size: PositiveDistribution = make_log_uniform(0.25, 1.6)
    """The diameter of the target's bounding sphere, as a fraction of the image's shorter side."""
    range_m: PositiveDistribution | None = None
    """The distance to the target's centre, in metres. If given, it replaces `apparent_size`."""
    off_centre: Probability = 1.0
    """The largest offset of the target from the image centre, as a fraction of the offset that
    keeps most of it in view.
    """
    cut_off: Probability = 0.1
    """The probability that the target's centre is near the image border, which truncates it."""

    def sample(self, rng: np.random.Generator, mesh: Mesh, camera: Camera) -> Pose:
        cosine = rng.uniform(np.cos(np.radians(self.cone_deg)), 1)
        toward_camera = compute_direction_about_axis(
            np.array(self.cone_axis), cosine, rng.uniform(0, 2 * np.pi)
        )
        return self.sample_pose_from_direction(rng, mesh, camera, toward_camera, _BODY_UP)

    def sample_pose_from_direction(
        self, rng: np.random.Generator, mesh: Mesh, camera: Camera, toward_camera: Array, up: Array
    ) -> Pose:
        """Return a pose with the body directions `toward_camera` and, at zero roll, `up`."""
        roll = np.radians(self.roll_deg.sample(rng))
        distance = self._sample_distance(rng, mesh, camera)
        radius_px = np.array([camera.fx, camera.fy]) * mesh.radius / distance
        line_of_sight = normalize_vectors(
            camera.unproject_pixels(self._sample_center_pixel(rng, radius_px, camera))
        )
        rotation = compute_viewpoint_rotation(toward_camera, roll, line_of_sight, up)
        return Pose(rotation, distance * line_of_sight - rotation @ mesh.center)

    def _sample_distance(self, rng: np.random.Generator, mesh: Mesh, camera: Camera) -> float:
        if self.range_m is not None:
            return self.range_m.sample(rng)
        tan_half_fov = min(camera.width / camera.fx, camera.height / camera.fy) / 2
        return mesh.radius / np.sin(np.arctan(self.apparent_size.sample(rng) * tan_half_fov))

    def _sample_center_pixel(
        self, rng: np.random.Generator, radius_px: Array, camera: Camera
    ) -> Array:
        image_center = camera.image_bounds.mean(axis=0)
        half_size = np.array([camera.width, camera.height]) / 2
        # At this offset most of the target is in view, if it fits into the image.
        max_offset = half_size - np.minimum(0.7 * radius_px, 0.8 * half_size)
        offset = self.off_centre * max_offset * rng.uniform(-1, 1, 2)
        axis = rng.integers(2)
        side = rng.choice([-1, 1])
        inset = rng.uniform(0, 0.4)
        if rng.random() < self.cut_off:
            offset[axis] = side * max(half_size[axis] - inset * radius_px[axis], max_offset[axis])
        return image_center + offset


def compute_direction_about_axis(axis: Array, cosine: float, azimuth: float) -> Array:
    """Return the unit vector (3,) at `azimuth` radians about `axis`, with that polar `cosine`."""
    sine = np.sqrt(1 - cosine**2)
    direction = [sine * np.cos(azimuth), sine * np.sin(azimuth), cosine]
    return direction @ compute_look_at_rotation(axis, _BODY_UP)

"""Sequences: one scene in motion, with constant materials, lights and background."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from pydantic import PositiveFloat, PositiveInt
from scipy.spatial.transform import Rotation

from earthshine.common.settings import Settings
from earthshine.geometry.array_ops import Array, normalize_vectors
from earthshine.geometry.pose import Pose
from earthshine.randomizers.distributions import Distribution, PositiveDistribution, make_constant
from earthshine.randomizers.frame import Frame, Light
from earthshine.randomizers.poses import compute_direction_about_axis
from earthshine.targets.target import Target


class SequenceRandomizer(Settings):
    PRESETS = {
        "off": {"frames": 1, "approach": 1, "fly_around_deg_s": 0, "tumble_deg_s": 0},
        "approach": {"frames": 100, "approach": {"uniform": [3, 6]}},
        "fly_around": {"frames": 100, "fly_around_deg_s": {"uniform": [2, 7]}},
        "tumble": {"frames": 100, "tumble_deg_s": {"uniform": [2, 10]}},
    }

    frames: PositiveInt = 1
    """The number of frames in each sequence. At 1, frames are independent."""
    rate_hz: PositiveFloat = 2
    """The frame rate, in frames per second."""
    approach: PositiveDistribution = make_constant(1)
    """The ratio of the first frame's range to the last frame's. `pose` samples the last."""
    fly_around_deg_s: Distribution = make_constant(0)
    """The rate at which the camera orbits the target, in degrees per second. The lights and the
    environment stay fixed relative to the target.
    """
    tumble_deg_s: Distribution = make_constant(0)
    """The rate at which each instance rotates about a random axis, in degrees per second. The
    lights and the environment stay fixed relative to the camera.
    """

    @property
    def is_tumbling(self) -> bool:
        return self.frames > 1 and self.tumble_deg_s != make_constant(0)

    def advance(
        self, rng: np.random.Generator, frame: Frame, step: int, targets: Sequence[Target]
    ) -> Frame:
        """Return `frame` as it is at index `step` of its sequence."""
        time_s = step / self.rate_hz
        first_instance = frame.instances[0]
        center = first_instance.body_to_camera.apply(targets[first_instance.target].mesh.center)
        axis = compute_direction_about_axis(center, 0, rng.uniform(0, 2 * np.pi))
        if frame.surface:
            axis = frame.surface.surface_to_camera.rotation[:, 2]
        orbit = _compute_rotation_about_point(
            center, axis, self.fly_around_deg_s.sample(rng) * time_s
        )
        extra_range_fraction = (self.approach.sample(rng) - 1) * (1 - step / (self.frames - 1))
        instances = []
        for instance in frame.instances:
            pivot = targets[instance.target].mesh.center
            angle_deg = self.tumble_deg_s.sample(rng) * time_s
            tumble = _compute_rotation_about_point(pivot, rng.normal(size=3), angle_deg)
            instances.append(replace(instance, body_to_camera=instance.body_to_camera @ tumble))
        frame = replace(frame, instances=tuple(instances))
        motion = Pose(np.eye(3), extra_range_fraction * center) @ orbit
        return _rotate_lighting(transform_objects(frame, motion), orbit)


def transform_objects(frame: Frame, motion: Pose) -> Frame:
    """Return `frame` with a camera-frame `motion` applied to its objects and ground plane."""
    moved_bodies: dict[str, Any] = {
        name: tuple(
            replace(body, body_to_camera=motion @ body.body_to_camera)
            for body in getattr(frame, name)
        )
        for name in ("instances", "distractors", "props")
    }
    surface = frame.surface
    if surface:
        surface = replace(surface, surface_to_camera=motion @ surface.surface_to_camera)
    return replace(frame, surface=surface, **moved_bodies)


def _rotate_lighting(frame: Frame, motion: Pose) -> Frame:
    def rotate_light(light: Light | None) -> Light | None:
        return light and replace(light, toward_light=tuple(motion.rotation @ light.toward_light))

    to_camera = Rotation.from_matrix(motion.rotation) * Rotation.from_rotvec(
        frame.environment.to_camera
    )
    return replace(
        frame,
        sun=rotate_light(frame.sun),
        second_light=rotate_light(frame.second_light),
        environment=replace(frame.environment, to_camera=tuple(to_camera.as_rotvec())),
    )


def _compute_rotation_about_point(point: Array, axis: Array, angle_deg: float) -> Pose:
    rotation = Rotation.from_rotvec(normalize_vectors(axis) * angle_deg, degrees=True).as_matrix()
    return Pose(rotation, point - rotation @ point)

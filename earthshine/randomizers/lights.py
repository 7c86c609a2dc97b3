"""Directions and angular sizes of the lights. `PhotometricRandomizer` samples their intensity."""

from typing import Annotated

import numpy as np

from earthshine.common.settings import Settings
from earthshine.geometry.array_ops import Array, normalize_vectors
from earthshine.geometry.symmetry import Direction
from earthshine.randomizers.distributions import (
    Distribution,
    Probability,
    make_constant,
    make_uniform,
    require_range,
)
from earthshine.randomizers.frame import Light

AngularSizeDistribution = Annotated[Distribution, require_range(0, 180)]


class LightRandomizer(Settings):
    PRESETS = {"off": {"present": False}}

    present: bool = True
    """Whether the light exists."""
    direction: Direction | None = None
    """A fixed vector toward the light, in the camera frame. If given, it replaces `front`."""
    front: Probability = 0.5
    """The probability that the light is in the hemisphere on the camera's side of the target."""
    size_deg: AngularSizeDistribution = make_constant(0.53)
    """The light's angular diameter when it casts hard shadows, in degrees."""
    soft: Probability = 0.5
    """The probability that the light has the size `soft_size_deg`, and casts soft shadows."""
    soft_size_deg: AngularSizeDistribution = make_uniform(5, 70)
    """The light's angular diameter when it casts soft shadows, in degrees."""

    def sample(
        self, rng: np.random.Generator, toward_camera: Array, up: Array | None
    ) -> Light | None:
        """Return the light or None. It stays above the ground plane, whose normal is `up`."""
        direction = normalize_vectors(rng.normal(size=3))
        if (direction @ toward_camera > 0) != (rng.random() < self.front):
            direction = -direction
        if up is not None:
            direction -= 2 * min(0, float(direction @ up)) * up
        if self.direction:
            direction = normalize_vectors(np.array(self.direction))
        hard_size_deg = self.size_deg.sample(rng)
        soft_size_deg = self.soft_size_deg.sample(rng)
        size_deg = soft_size_deg if rng.random() < self.soft else hard_size_deg
        return Light(tuple(direction), size_deg) if self.present else None


class SunRandomizer(LightRandomizer):
    PRESETS = {"off": {"direction": (-0.5, -0.5, -0.7), "soft": 0}}

    front: Probability = 0.75

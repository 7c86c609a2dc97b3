"""Per-frame randomization of the camera's intrinsics and distortion."""

from typing import Annotated

import numpy as np

from earthshine.common.settings import Settings
from earthshine.geometry.camera import Camera
from earthshine.randomizers.distributions import Distribution, make_constant, require_range


class IntrinsicsRandomizer(Settings):
    PRESETS = {"off": {"zoom": 1, "distortion": 0}}

    zoom: Annotated[Distribution, require_range(0.1, 10)] = make_constant(1)
    """The factor that multiplies both focal lengths."""
    distortion: Annotated[Distribution, require_range(-1, 1)] = make_constant(0)
    """The offset added to the radial distortion coefficient k1. Below 0 is barrel distortion."""

    def sample(self, rng: np.random.Generator, camera: Camera) -> Camera:
        zoom = self.zoom.sample(rng)
        k1, *other_coefficients = camera.distortion or (0, 0, 0, 0)
        distortion = (k1 + self.distortion.sample(rng), *other_coefficients)
        changes = {"fx": camera.fx * zoom, "fy": camera.fy * zoom, "distortion": distortion}
        return Camera.model_validate(camera.model_dump() | changes)

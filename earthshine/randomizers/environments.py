"""Environment randomization: the Earth, a procedural room, or one of the user's panoramas."""

from functools import cached_property
from pathlib import Path
from typing import Annotated

import numpy as np
from scipy.spatial.transform import Rotation

from earthshine.common.file_io import IMAGE_SUFFIXES, PANORAMA_SUFFIXES, list_files
from earthshine.common.settings import Settings
from earthshine.geometry.array_ops import Array
from earthshine.randomizers.distributions import (
    Distribution,
    GatedDistribution,
    NonNegativeDistribution,
    Probability,
    UnitIntervalDistribution,
    UnitIntervalGatedDistribution,
    make_log_uniform,
    make_uniform,
    require_range,
)
from earthshine.randomizers.earth_views import EarthRandomizer
from earthshine.randomizers.frame import Environment


class EnvironmentRandomizer(Settings):
    PRESETS = {
        "off": {"panoramas": None, "photographs": None, "contrast": 0, "clutter": 0}
        | dict.fromkeys(("earth", "voronoi", "magic"), "off")
    }

    earth: EarthRandomizer = EarthRandomizer()
    """The Earth as seen from orbit."""
    panoramas: str | None = None
    """The path of a directory of HDR, EXR or 8-bit equirectangular images, for frames without the
    Earth. If it is null, those frames get a procedural room.
    """
    blotch_scale: NonNegativeDistribution = make_log_uniform(0.5, 3)
    """The spatial frequency of the room's low-frequency brightness noise, per radian."""
    contrast: Annotated[Distribution, require_range(0, 3)] = make_uniform(0.3, 1.5)
    """The amplitude of the room's low-frequency noise, in log radiance. 0 is uniform."""
    clutter: UnitIntervalDistribution = make_uniform(0.5, 1)
    """The blend weight of a texture of random shapes in the room."""
    voronoi: UnitIntervalGatedDistribution = GatedDistribution(
        chance=0.12, strength=make_uniform(0.2, 1)
    )
    """The blend weight of coloured Voronoi cells, in any environment."""
    magic: UnitIntervalGatedDistribution = GatedDistribution(
        chance=0.12, strength=make_uniform(0.2, 1)
    )
    """The blend weight of a coloured wave pattern, in any environment."""
    printed: Probability = 0.0
    """The probability that the room's texture is a collage of pictures and text."""
    photographs: str | None = None
    """The path of a directory of images for backgrounds and ground textures. A background image
    does not light the scene.
    """
    photograph_chance: Probability = 0.5
    """The probability that a background or a ground texture is taken from `photographs`."""

    @cached_property
    def panorama_names(self) -> list[str]:
        return list_files(Path(self.panoramas), PANORAMA_SUFFIXES) if self.panoramas else []

    @cached_property
    def photograph_names(self) -> list[str]:
        return list_files(Path(self.photographs), IMAGE_SUFFIXES) if self.photographs else []

    def sample(
        self, rng: np.random.Generator, toward_sun: Array, line_of_sight: Array
    ) -> Environment:
        altitude, zenith_deg, earth_to_camera = self.earth.sample_orbital_position(
            rng, toward_sun, line_of_sight
        )
        random_rotation = Rotation.from_quat(rng.normal(size=4))
        is_earth = rng.random() < self.earth.chance
        panorama = _sample_name(rng, self.panorama_names)
        environment = Environment(
            kind="earth" if is_earth else "panorama" if panorama else "room",
            seed=int(rng.integers(2**31)),
            to_camera=tuple((earth_to_camera if is_earth else random_rotation).as_rotvec()),
            altitude_km=altitude,
            sun_zenith_deg=zenith_deg,
            cloud_cover=self.earth.cloud_cover.sample(rng),
            blotch_scale=self.blotch_scale.sample(rng),
            contrast=self.contrast.sample(rng),
            clutter=self.clutter.sample(rng),
            voronoi=self.voronoi.sample(rng),
            magic=self.magic.sample(rng),
            panorama="" if is_earth else panorama,
            photograph=self.sample_image_name(rng),
        )
        if is_earth and rng.random() < self.earth.distant.chance:
            return self.earth.sample_distant_view(rng, environment, toward_sun, line_of_sight)
        return environment

    def sample_image_name(self, rng: np.random.Generator) -> str:
        """Return a file name in `photographs`, or "" for no image."""
        name = _sample_name(rng, self.photograph_names)
        return name if rng.random() < self.photograph_chance else ""


def _sample_name(rng: np.random.Generator, names: list[str]) -> str:
    quantile = rng.random()
    return names[int(quantile * len(names))] if names else ""

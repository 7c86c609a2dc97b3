"""The camera's position relative to the Earth or another planet."""

from dataclasses import replace
from typing import Annotated, Any

import numpy as np
from scipy.spatial.transform import Rotation

from earthshine.common.settings import Settings, normalize_key_case
from earthshine.geometry.array_ops import Array, compute_look_at_rotation, normalize_vectors
from earthshine.randomizers.distributions import (
    Distribution,
    Probability,
    UnitIntervalDistribution,
    make_log_uniform,
    make_uniform,
    require_range,
)
from earthshine.randomizers.frame import Environment
from earthshine.randomizers.poses import compute_direction_about_axis

EARTH_RADIUS_KM = 6371
_POSITION_CANDIDATE_COUNT = 200
_MAX_LIMB_OFFSET_RAD = np.radians(6)  # from the line of sight to a distant disc that is in view

AltitudeDistribution = Annotated[Distribution, require_range(50, 1e6)]


class DistantEarthRandomizer(Settings):
    PRESETS = {"off": {"chance": 0}, "on": {"chance": 1}}

    chance: Probability = 0.0
    """The probability that a frame with the Earth shows it as a disc, at any phase. Setting
    `earth.altitude_km` or `earth.sun_zenith_deg` resets it to 0.
    """
    altitude_km: AltitudeDistribution = make_log_uniform(2000, 200_000)
    """The camera's altitude above the surface, in kilometres. 35,786 is geostationary."""
    other_planets: Probability = 0.35
    """The probability that the disc is a cratered moon or a banded planet of the same size."""


class EarthRandomizer(Settings):
    PRESETS = {"off": {"chance": 0}, "on": {"chance": 1}}

    chance: Probability = 0.65
    """The probability that the environment is the Earth and stars, and not a room or panorama."""
    in_view: Probability = 0.8
    """The probability that the Earth is placed behind the target, if the sun's direction allows."""
    altitude_km: AltitudeDistribution = make_log_uniform(300, 2000)
    """The camera's altitude above the surface, in kilometres."""
    sun_zenith_deg: Annotated[Distribution, require_range(0, 180)] = make_uniform(0, 95)
    """The sun's zenith angle at the camera's nadir point, in degrees. 90 is the terminator."""
    cloud_cover: UnitIntervalDistribution = make_uniform(0.1, 0.7)
    """The approximate fraction of the surface that clouds cover."""
    day_map: str | None = None
    """The path of an equirectangular image that replaces the procedural land and sea."""
    cloud_map: str | None = None
    """The path of an equirectangular image that replaces the procedural weather fronts."""
    globe: bool = False
    """Whether the Earth above 2,000 km has climate zones, cyclones and ice caps. If false, it has
    the textures of low orbit at any altitude.
    """
    distant: DistantEarthRandomizer = DistantEarthRandomizer()
    """The Earth or another planet as a disc."""

    @classmethod
    def expand_preset(cls, change: Any) -> Any:
        """Disable `distant` along with a change to the position, which it would override."""
        if isinstance(change, dict):
            change = normalize_key_case(change)
            if change.keys() & {"altitude_km", "sun_zenith_deg"}:
                return {"distant": "off"} | change
        return super().expand_preset(change)

    def sample_distant_view(
        self,
        rng: np.random.Generator,
        near_view: Environment,
        toward_sun: Array,
        line_of_sight: Array,
    ) -> Environment:
        """Return `near_view` from far away. The directions (3,) are in the camera frame."""
        altitude = self.distant.altitude_km.sample(rng)
        is_in_view = rng.random() < self.in_view
        angle = rng.uniform(0, _compute_limb_angle(altitude) + _MAX_LIMB_OFFSET_RAD)
        cosine = np.cos(angle) if is_in_view else rng.uniform(-1, 1)
        azimuth = rng.uniform(0, 2 * np.pi)
        zenith = -compute_direction_about_axis(line_of_sight, cosine, azimuth)
        return replace(
            near_view,
            kind="planet" if rng.random() < self.distant.other_planets else "earth",
            to_camera=tuple(_compute_earth_to_camera(zenith, toward_sun).as_rotvec()),
            altitude_km=altitude,
            sun_zenith_deg=float(np.degrees(np.arccos(np.clip(zenith @ toward_sun, -1, 1)))),
        )

    def sample_orbital_position(
        self, rng: np.random.Generator, toward_sun: Array, line_of_sight: Array
    ) -> tuple[float, float, Rotation]:
        """Return altitude (km), solar zenith angle (degrees) and the Earth-to-camera rotation.

        `toward_sun` and `line_of_sight` (3,) are in the camera frame.
        """
        altitude = self.altitude_km.sample(rng)
        zenith_deg = self.sun_zenith_deg.sample_array(rng, _POSITION_CANDIDATE_COUNT)
        zenith_rad = np.radians(zenith_deg)
        azimuth = rng.uniform(0, 2 * np.pi, _POSITION_CANDIDATE_COUNT)
        sun_frame_zeniths = [
            np.sin(zenith_rad) * np.cos(azimuth),
            np.sin(zenith_rad) * np.sin(azimuth),
            np.cos(zenith_rad),
        ]
        zeniths = np.transpose(sun_frame_zeniths) @ compute_look_at_rotation(
            toward_sun, np.eye(3)[1]
        )
        limb_angle = _compute_limb_angle(altitude)
        is_behind_target = -zeniths @ normalize_vectors(line_of_sight) > np.cos(limb_angle)
        index = is_behind_target.argmax() if rng.random() < self.in_view else 0
        to_camera = _compute_earth_to_camera(zeniths[index], toward_sun)
        return altitude, float(zenith_deg[index]), to_camera


def _compute_limb_angle(altitude_km: float) -> float:
    """Return the angular radius of the Earth's disc, in radians."""
    return float(np.arcsin(EARTH_RADIUS_KM / (EARTH_RADIUS_KM + altitude_km)))


def _compute_earth_to_camera(zenith: Array, toward_sun: Array) -> Rotation:
    y, minus_x, z = compute_look_at_rotation(zenith, toward_sun)
    return Rotation.from_matrix(np.column_stack([-minus_x, y, z]))

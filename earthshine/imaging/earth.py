"""The Earth from orbit: land, sea and clouds, its limb and its terminator; or another planet.

Lengths are in Earth radii. The camera is on +z, and the sun is toward +x.
"""

from functools import cache, lru_cache
from pathlib import Path

import cv2
import numpy as np
from scipy.spatial.transform import Rotation

from earthshine.common.color import convert_srgb_to_linear
from earthshine.geometry.array_ops import Array, to_float32
from earthshine.imaging.equirectangular import sample_panorama
from earthshine.imaging.globe import compute_planet_albedo, sample_globe_fields
from earthshine.imaging.image_io import read_image, to_float_image
from earthshine.imaging.textures import generate_fractal_noise, sample_texture
from earthshine.randomizers.earth_views import EARTH_RADIUS_KM, EarthRandomizer
from earthshine.randomizers.frame import Environment

_SEA_ALBEDO, _FOREST_ALBEDO, _DESERT_ALBEDO, _ATMOSPHERE_COLOR = to_float32(
    [(0.01, 0.035, 0.1), (0.06, 0.11, 0.035), (0.42, 0.31, 0.17), (0.2, 0.36, 0.7)]
)
_ATMOSPHERE_SCALE_HEIGHT = 14 / EARTH_RADIUS_KM
_NOISE_SIDE = 1024
_MIN_GLOBE_ALTITUDE_KM = 2000
_LIMB_FADE_COSINE = 0.2  # the outer 2% of an airless disc fades out, which antialiases its limb
_ICE_ALBEDO = np.float32(0.7)


def compute_earth_radiance(
    directions: Array, environment: Environment, settings: EarthRandomizer
) -> Array:
    """Return radiance (H, W, RGB) along unit `directions` (H, W, 3), for a sun of strength 1."""
    if not settings.globe:
        return _compute_surface_radiance(directions, environment, settings)
    # Only the bounding box of the disc and its atmosphere has any radiance.
    outer_radius = 1 + 10 * _ATMOSPHERE_SCALE_HEIGHT
    sine = outer_radius / (1 + environment.altitude_km / EARTH_RADIUS_KM)
    min_cosine = np.sqrt(1 - sine**2) if sine < 1 else -1
    left, top, width, height = cv2.boundingRect((-directions[..., 2] >= min_cosine).view(np.uint8))
    radiance, box = np.zeros_like(directions), np.s_[top : top + height, left : left + width]
    if width:
        radiance[box] = _compute_surface_radiance(directions[box], environment, settings)
    return radiance


def _compute_surface_radiance(
    directions: Array, environment: Environment, settings: EarthRandomizer
) -> Array:
    orbit_radius = 1 + environment.altitude_km / EARTH_RADIUS_KM
    closest_range = np.maximum(-orbit_radius * directions[..., 2:], 0)
    closest_radius = np.sqrt(np.maximum(orbit_radius**2 - closest_range**2, 0))
    half_chord = np.sqrt(np.maximum(1 - closest_radius**2, 0))
    # Where a ray intersects the surface, or else the surface point below its closest approach.
    surface_points = directions * (closest_range - half_chord)
    surface_points[..., 2] += orbit_radius
    surface_points /= np.maximum(closest_radius, 1)
    zenith = np.radians(environment.sun_zenith_deg)
    sun_cosine = (surface_points @ to_float32([np.sin(zenith), 0, np.cos(zenith)]))[..., None]
    if environment.kind == "planet":
        # Lommel-Seeliger reflectance, which keeps a full disc bright up to its limb.
        incidence = sun_cosine.clip(min=0)
        rng = np.random.default_rng(environment.seed)
        albedo = compute_planet_albedo(rng, surface_points @ _sample_globe_rotation(rng))
        coverage = np.square((half_chord / _LIMB_FADE_COSINE).clip(max=1))
        return albedo * (2 * coverage * incidence / (incidence + half_chord + 0.1))
    haze = 1 - np.exp(-0.06 / np.maximum(half_chord, 1e-3))
    atmosphere = (
        _ATMOSPHERE_COLOR
        * np.exp(np.minimum(1 - closest_radius, 0) / _ATMOSPHERE_SCALE_HEIGHT)
        * (sun_cosine + 0.08).clip(0, 1)
    )
    return _blend_linearly(
        _compute_albedo(surface_points, environment, settings) * sun_cosine.clip(min=0),
        atmosphere,
        haze,
    )


def is_occluded_by_earth(directions: Array, environment: Environment) -> Array:
    """Return whether each of the unit `directions` (..., 3) intersects the Earth."""
    return -directions[..., 2] > np.sqrt(1 - (1 + environment.altitude_km / EARTH_RADIUS_KM) ** -2)


def _compute_albedo(
    surface_points: Array, environment: Environment, settings: EarthRandomizer
) -> Array:
    rng = np.random.default_rng(environment.seed)
    # One tiling noise texture at two scales: continents and fronts, and the finest visible detail.
    fine_period = min(0.4, rng.uniform(0.5, 1.2) * environment.altitude_km / EARTH_RADIUS_KM)
    is_globe = settings.globe and environment.altitude_km > _MIN_GLOBE_ALTITUDE_KM
    coarse = None if is_globe else _sample_noise(rng, surface_points, 7.3 * fine_period)
    fine = _sample_noise(rng, surface_points, 0.8 if is_globe else fine_period)
    coast, relief, cirrus, cumulus = np.split(fine * (0.5 if is_globe else 1), 4, axis=-1)
    globe_points = surface_points @ _sample_globe_rotation(rng)
    land, aridity, fronts, ice = (
        sample_globe_fields(rng, globe_points) if coarse is None else np.split(coarse, 4, axis=-1)
    )
    sea_level, cumulus_weight, softness = rng.uniform((-0.6, 0.1, 0.1), (1, 0.6, 0.5)).tolist()
    if is_globe:  # a third of the surface is land, and small clouds are not resolved
        sea_level, softness = 0.4 + 0.3 * sea_level, 0.2 + 0.4 * softness
    if settings.day_map:
        surface = convert_srgb_to_linear(_sample_globe_map(settings.day_map, globe_points))
    else:
        soil = _blend_linearly(
            _FOREST_ALBEDO, _DESERT_ALBEDO, _apply_sigmoid(aridity + 0.3 * coast, 0.6)
        ) * np.exp(0.3 * relief)
        surface = _blend_linearly(
            _SEA_ALBEDO, soil, _apply_sigmoid(land + 0.35 * coast - sea_level, 0.01)
        )
        if is_globe:
            surface = _blend_linearly(surface, _ICE_ALBEDO, _apply_sigmoid(ice, 0.005))
    if settings.cloud_map:
        fronts = 6 * _sample_globe_map(settings.cloud_map, globe_points)[..., :1] - 2
    cloud = (
        0.7 * fronts + 0.6 * cirrus + cumulus_weight * cumulus + 5 * (environment.cloud_cover - 0.6)
    )
    return _blend_linearly(surface, 0.75 + 0.07 * cumulus, _apply_sigmoid(cloud, softness))


def _sample_globe_rotation(rng: np.random.Generator) -> Array:
    return to_float32(Rotation.from_quat(rng.normal(size=4)).as_matrix())


def _sample_noise(rng: np.random.Generator, surface_points: Array, period: float) -> Array:
    angle, offset_x, offset_y = rng.uniform(0, 2 * np.pi, 3).tolist()
    x, y = (
        2 * surface_points[..., axis] / ((1 + surface_points[..., 2]) * period) for axis in (0, 1)
    )
    cos, sin = float(np.cos(angle)), float(np.sin(angle))
    x, y = cos * x - sin * y + offset_x, sin * x + cos * y + offset_y
    return sample_texture(_generate_noise_texture(), x - np.floor(x), y - np.floor(y))


@cache
def _generate_noise_texture() -> Array:
    """Return four tiling noise fields (H, W, 4). The last two are domain-warped, for clouds."""
    rng = np.random.default_rng(0)
    fields = np.dstack(
        [generate_fractal_noise(rng, _NOISE_SIDE, slope) for slope in (1.5, 1.15, 1.35, 0.95)]
    )
    coordinates = (np.indices((_NOISE_SIDE, _NOISE_SIDE))[::-1] + 0.5) / _NOISE_SIDE
    displacement = [
        cv2.resize(generate_fractal_noise(rng, 256, 2.6), (_NOISE_SIDE, _NOISE_SIDE))
        for _ in range(2)
    ]
    warped = sample_texture(fields, *(coordinates + 0.03 * np.array(displacement)))
    return np.dstack([fields[..., :2], warped[..., 2:]])


def _sample_globe_map(path: str, globe_points: Array) -> Array:
    # A globe is seen from outside, and a panorama from inside.
    return to_float_image(
        sample_panorama(_read_map(path), globe_points * to_float32([1, -1, 1])), 3
    )


@lru_cache(maxsize=2)
def _read_map(path: str) -> Array:
    return read_image(Path(path))


def _apply_sigmoid(values: Array, softness: float) -> Array:
    return 0.5 + 0.5 * np.tanh(values / (2 * softness))


def _blend_linearly(bottom: Array, top: Array | np.float32, opacity: Array) -> Array:
    return bottom + (top - bottom) * opacity

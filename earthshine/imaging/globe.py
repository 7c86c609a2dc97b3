"""The albedo of a whole planet, with the large-scale structure that shows in its disc."""

from functools import cache

import cv2
import numpy as np
from scipy.spatial.transform import Rotation

from earthshine.geometry.array_ops import Array, normalize_vectors, to_float32
from earthshine.imaging.equirectangular import (
    compute_equirectangular_coordinates,
    compute_equirectangular_directions,
)
from earthshine.imaging.textures import generate_fractal_noise, sample_texture

_ROW_COUNT = 512
_FLOW_ROW_COUNT = 96
_CYCLONE_COUNT = 22
_CRATER_COUNT = 1500


def sample_globe_fields(rng: np.random.Generator, globe_points: Array) -> list[Array]:
    """Return four fields (H, W, 1) at unit `globe_points` (H, W, 3), whose +z is north.

    They are elevation, aridity, cloudiness and ice. A high value means land, desert,
    cloud and ice cover.
    """
    u, v = _compute_map_coordinates(globe_points)
    land_longitude, cloud_longitude = rng.random(2).tolist()
    elevation, aridity = np.split(
        sample_texture(_generate_land_map(), u + land_longitude, v), 2, -1
    )
    cloudiness = sample_texture(_generate_cloud_map(), u + cloud_longitude, v)
    ice = np.abs(globe_points[..., 2:]) + 0.03 * elevation - 0.93
    return [elevation, aridity, 1.6 * cloudiness + 0.2, ice]


def compute_planet_albedo(rng: np.random.Generator, globe_points: Array) -> Array:
    """Return albedo (H, W, RGB) of a cratered body such as the Moon, or of a banded gas giant."""
    u, v = _compute_map_coordinates(globe_points)
    u += rng.random()
    elevation, roughness = np.split(sample_texture(_generate_land_map(), u, v), 2, -1)
    warmth = rng.choice([0.1, 1]) * rng.uniform(-0.3, 0.7)
    color = to_float32(rng.uniform(0.15, 0.5) * np.exp(warmth * np.array([0.6, 0, -0.8])))
    if rng.random() < 0.25:
        bands = to_float32(rng.normal(0, 0.2, (rng.integers(8, 30), 1, 1)) * (0.7, 1, 1.4))
        return color * np.exp(sample_texture(bands, u, v + 0.004 * roughness[..., 0]))
    maria = np.tanh(3 * (elevation + 0.3 * roughness + rng.uniform(0, 0.8)))
    craters = sample_texture(_generate_crater_map(), u, v)
    return color * np.exp(rng.uniform(0.1, 0.35) * maria + 0.06 * roughness + craters)


def _compute_map_coordinates(globe_points: Array) -> tuple[Array, Array]:
    u, v = compute_equirectangular_coordinates(globe_points)
    return u, v.clip(0.5 / _ROW_COUNT, 1 - 0.5 / _ROW_COUNT)


@cache
def _generate_land_map() -> Array:
    """Return elevation and aridity (H, W, 2). Deserts lie in the subtropics."""
    rng, points = np.random.default_rng(0), compute_equirectangular_directions(_ROW_COUNT)
    subtropics = np.exp(-np.square((np.abs(points[..., 2]) - 0.42) / 0.17))
    aridity = 0.7 * _generate_spherical_noise(rng, points, 1.3) + 2.2 * subtropics - 1.1
    return np.dstack([_generate_spherical_noise(rng, points, 1.9), aridity])


@cache
def _generate_cloud_map() -> Array:
    """Return cloudiness (H, W): noise that zonal winds shear and cyclones twist into spirals."""
    rng = np.random.default_rng(1)
    flow = compute_equirectangular_directions(_FLOW_ROW_COUNT).reshape(-1, 3)
    for _ in range(_CYCLONE_COUNT):
        height, longitude = rng.choice([-1, 1]) * rng.uniform(0.3, 0.9), rng.uniform(0, 2 * np.pi)
        axis = np.array(
            [*np.sqrt(1 - height**2) * np.array([np.cos(longitude), np.sin(longitude)]), height]
        )
        falloff = np.exp(-np.linalg.norm(flow - axis, axis=1) / rng.uniform(0.06, 0.16))
        flow = Rotation.from_rotvec(4.5 * np.sign(height) * falloff[:, None] * axis).apply(flow)
    flow = Rotation.from_rotvec(0.35 * np.cos(5 * flow[:, 2:]) * (0, 0, 1)).apply(flow)
    flow_map = to_float32(flow).reshape(_FLOW_ROW_COUNT, -1, 3)
    points = cv2.resize(flow_map, (2 * _ROW_COUNT, _ROW_COUNT), interpolation=cv2.INTER_CUBIC)
    latitude = np.arcsin(compute_equirectangular_directions(_ROW_COUNT)[:, :1, 2])
    # Clouds gather at the equator and along the storm tracks at 55 degrees.
    belts = 0.45 * np.cos(6.5 * latitude) + 0.5 * np.abs(latitude) - 0.25
    return _generate_spherical_noise(rng, normalize_vectors(points), 1.15) + belts


@cache
def _generate_crater_map() -> Array:
    """Return the log albedo gain (H, W) of craters, whose sizes follow a power law."""
    rng, craters = np.random.default_rng(2), np.full((_ROW_COUNT, 2 * _ROW_COUNT), 128, np.uint8)
    for radius in np.sort(1.2 / rng.uniform(0.003, 1, _CRATER_COUNT) ** 0.55)[::-1]:
        polar_angle = np.arccos(rng.uniform(-0.97, 0.97))
        center = rng.uniform(0, 2 * _ROW_COUNT), _ROW_COUNT * polar_angle / np.pi
        box = center, (2 * radius / np.sin(polar_angle), 2 * radius), 0
        cv2.ellipse(craters, box, (rng.uniform(90, 150),), -1, cv2.LINE_AA)
        cv2.ellipse(craters, box, (rng.uniform(135, 185),), 1, cv2.LINE_AA)
    return cv2.GaussianBlur(to_float32(craters) / 128 - 1, (0, 0), 0.8)


def _generate_spherical_noise(rng: np.random.Generator, points: Array, slope: float) -> Array:
    """Return seamless unit-variance noise (H, W): planar noise, projected along each axis."""
    noise = generate_fractal_noise(rng, _ROW_COUNT, slope)
    coordinates, total = 0.4 * points, np.zeros(points.shape[:2], np.float32)
    for axis in range(3):
        x, y = coordinates[..., axis - 1], coordinates[..., axis - 2]
        # The offset along the axis makes opposite hemispheres differ.
        texels = sample_texture(noise, x + 0.3 * axis, y + 0.2 * points[..., axis])
        total += np.square(points[..., axis]) * texels[..., 0]
    return (total - total.mean()) / total.std()

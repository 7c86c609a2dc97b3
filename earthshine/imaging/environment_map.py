"""An `Environment` as radiance by direction, for both the lighting and the background."""

from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np
from scipy.spatial.transform import Rotation

from earthshine.geometry.array_ops import (
    Array,
    normalize_vectors,
    sample_fibonacci_sphere,
    to_float32,
)
from earthshine.geometry.camera import Camera
from earthshine.imaging import textures
from earthshine.imaging.control_grid import interpolate_pixel_map
from earthshine.imaging.earth import compute_earth_radiance, is_occluded_by_earth
from earthshine.imaging.equirectangular import (
    MEAN_RADIANCE,
    compute_equirectangular_coordinates,
    compute_equirectangular_directions,
    normalize_radiance,
    read_panorama,
    sample_panorama,
)
from earthshine.imaging.image_io import read_image, to_linear
from earthshine.imaging.printed_textures import generate_collage
from earthshine.imaging.resample import resize_image
from earthshine.randomizers.environments import EnvironmentRandomizer
from earthshine.randomizers.frame import Environment

_AMBIENT_RADIANCE = 0.002  # keeps a target on the night side from being entirely black
_STAR_COUNT = 4000
_MAX_VIEW_PIXELS = 800_000
_CONTROL_POINTS_PER_SIDE = 64


@dataclass(frozen=True)
class EnvironmentMap:
    environment: Environment
    settings: EnvironmentRandomizer
    """Holds the directories of the images that `environment` names."""

    def render_equirectangular(self, row_count: int) -> Array:
        """Return the radiance (row_count, 2 * row_count, RGB) in the environment frame."""
        radiance = self._compute_radiance(compute_equirectangular_directions(row_count))
        return radiance + _AMBIENT_RADIANCE * self.environment.is_in_space

    def render_background(self, camera: Camera) -> Array:
        """Return the background's linear radiance (H, W, RGB) in the image of `camera`."""
        if image_path := self.get_image_path(self.environment.photograph):
            return normalize_radiance(
                to_linear(self._crop_to_camera(read_image(image_path), camera))
            )
        scale = min(1, np.sqrt(_MAX_VIEW_PIXELS / (camera.width * camera.height)))
        radiance = self._compute_radiance(
            self._compute_pixel_directions(camera.scale_resolution(scale))
        )
        return resize_image(radiance, camera.width, camera.height)

    def render_stars(self, camera: Camera) -> Array:
        """Return the stars' brightness (H, W, 1) from 0 to 1. Only space has stars."""
        star_image = np.zeros((camera.height, camera.width, 1), np.float32)
        if not self.environment.is_in_space or self.environment.photograph:
            return star_image
        rng = np.random.default_rng(self.environment.seed)
        directions = normalize_vectors(rng.normal(size=(_STAR_COUNT, 3)))
        brightness = rng.random(_STAR_COUNT) ** 4
        rays = directions @ self.to_camera.T
        is_visible = (rays[:, 2] > 0) & ~is_occluded_by_earth(directions, self.environment)
        pixels = camera.project(rays[is_visible]).round()
        is_inside = camera.contains(pixels)
        columns, rows = pixels[is_inside].astype(int).T
        star_image[rows, columns, 0] = brightness[is_visible][is_inside]
        return star_image

    def get_image_path(self, name: str) -> Path | None:
        return Path(self.settings.photographs or "", name) if name else None

    @property
    def to_camera(self) -> Array:
        return Rotation.from_rotvec(self.environment.to_camera).as_matrix()

    def _compute_radiance(self, directions: Array) -> Array:
        environment = self.environment
        if environment.is_in_space:
            radiance = compute_earth_radiance(directions, environment, self.settings.earth)
        elif environment.kind == "panorama":
            path = Path(self.settings.panoramas or "", environment.panorama)
            radiance = sample_panorama(read_panorama(path), directions)
        else:
            radiance = self._compute_room_radiance(directions)
        scale = float(np.random.default_rng(environment.seed).uniform(3, 12))
        if weight := environment.voronoi:
            cells = _sample_tiled_texture(
                textures.generate_voronoi_texture(), directions, scale / 2
            )
            radiance = radiance + weight * (MEAN_RADIANCE * cells - radiance) / 2
        if weight := environment.magic:
            waves = textures.evaluate_magic_texture(2 * scale * directions)
            radiance = radiance + weight * (MEAN_RADIANCE * waves - radiance) / 2
        return radiance

    def _compute_room_radiance(self, directions: Array) -> Array:
        """Return radiance (H, W, RGB): low-frequency noise, modulated by a texture of shapes."""
        environment = self.environment
        rng = np.random.default_rng(environment.seed)
        wave_vectors = to_float32(rng.normal(0, 1.5 * environment.blotch_scale, (3, 6)))
        phases = to_float32(rng.uniform(0, 2 * np.pi, 6))
        amplitudes = np.full((6, 1), environment.contrast / 3**0.5, np.float32)

        def compute_noise_gain(unit_vectors: Array) -> Array:
            return np.exp(np.sin(unit_vectors @ wave_vectors + phases) @ amplitudes)

        gain = MEAN_RADIANCE / float(compute_noise_gain(sample_fibonacci_sphere(500)).mean())
        repeat_count, is_printed = rng.uniform(2, 6), rng.random() < self.settings.printed
        texture = (generate_collage if is_printed else textures.get_clutter_texture)(
            environment.seed
        )
        texels = _sample_tiled_texture(texture, directions, repeat_count)
        shapes = to_float32(texels) / float(texture[::8].mean())
        return gain * compute_noise_gain(directions) * (1 + environment.clutter * (shapes - 1))

    def _compute_pixel_directions(self, camera: Camera) -> Array:
        """Return the unit direction (H, W, 3) of each pixel, in the environment frame."""
        rays = interpolate_pixel_map(
            lambda pixels: to_float32(camera.unproject_pixels(pixels) @ self.to_camera),
            np.linspace((0, 0), (camera.width - 1, camera.height - 1), _CONTROL_POINTS_PER_SIDE),
            np.arange(camera.width),
            np.arange(camera.height),
            degree=1,
        )
        return rays / np.sqrt(np.einsum("ijk,ijk->ij", rays, rays))[..., None]

    def _crop_to_camera(self, image: Array, camera: Camera) -> Array:
        rng = np.random.default_rng(self.environment.seed)
        output_shape = np.array([camera.height, camera.width])
        image_shape = np.array(image.shape[:2])
        largest_crop = output_shape * (image_shape / output_shape).min()
        rows, columns = np.ceil(largest_crop * rng.uniform(0.7, 1)).astype(int)
        top, left = rng.integers(image_shape - (rows, columns) + 1)
        return resize_image(
            image[top : top + rows, left : left + columns], camera.width, camera.height
        )


def _sample_tiled_texture(texture: Array, directions: Array, repeat_count: float) -> Array:
    u, v = compute_equirectangular_coordinates(directions)
    return textures.sample_texture(
        texture, 2 * repeat_count * u, repeat_count * v, cv2.BORDER_REFLECT
    )

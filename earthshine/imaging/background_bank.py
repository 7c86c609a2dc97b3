"""A bank of pre-rendered backgrounds, from which every training image takes a new crop."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from earthshine.common.system_resources import choose_thread_count, limit_blas_threads
from earthshine.geometry.array_ops import Array, normalize_vectors
from earthshine.geometry.camera import Camera
from earthshine.imaging.device_transfer import copy_to_device
from earthshine.imaging.environment_map import EnvironmentMap
from earthshine.imaging.image_io import to_float_image
from earthshine.randomizers.environments import EnvironmentRandomizer

_OPTICAL_AXIS = np.array([0, 0, 1])
_STORED_SIDE_FRACTION = 0.75
_MAX_THREAD_COUNT = 8  # more threads only contend for the GIL


class BackgroundBank:
    def __init__(
        self,
        rng: np.random.Generator,
        count: int,
        size: int,
        channel_count: int,
        environments: EnvironmentRandomizer,
        focal_range: tuple[float, float],
        device: torch.device | str = "cpu",
    ) -> None:
        """Render `count` views of `size` pixels, whose crops have half that size.

        `focal_range` is in view widths. Only the centre of each view is rendered and stored.
        """
        low, high = np.log(focal_range)
        focal_lengths = size * np.exp(rng.uniform(low, high, count))
        seeds = rng.integers(2**63, size=count)
        self._crop_side, side = size // 2, round(_STORED_SIDE_FRACTION * size)
        images = np.empty((count, channel_count + 1, side, side), np.float16)

        def render_image(index: int) -> None:
            image_rng = np.random.default_rng(seeds[index])
            image = _render_background(
                image_rng, side, focal_lengths[index], channel_count, environments
            )
            # Every other image is transposed, so that photographs appear in all orientations.
            images[index] = image.transpose((2, 1, 0) if index % 2 else (2, 0, 1))

        thread_count = min(_MAX_THREAD_COUNT, choose_thread_count())
        with limit_blas_threads(), ThreadPoolExecutor(thread_count) as executor:
            list(executor.map(render_image, range(count)))
        self._images = torch.from_numpy(images).to(device)

    def sample_crops(
        self, rng: np.random.Generator, count: int, size: int, with_stars: bool = True
    ) -> Tensor:
        """Return flipped crops (count, C, size, size), and stars in channel C if `with_stars`."""
        image_count, plane_count, image_side, _ = self._images.shape
        side = self._crop_side
        offset_count = image_side - side + 1
        draws = rng.integers([image_count, 2, offset_count, offset_count], size=(count, 4))
        index, is_flipped, top, left = draws.T[..., None, None]
        planes = index * plane_count + np.arange(plane_count - (not with_stars))[:, None]
        rows = top + np.where(is_flipped, np.arange(side)[::-1], np.arange(side))
        offsets = copy_to_device(
            ((planes * image_side + rows) * image_side + left).ravel(), self._images.device
        )
        # Each row of a crop is one contiguous copy, so the whole batch shares its horizontal flip.
        crops = self._images.view(-1).unfold(0, side, 1).index_select(0, offsets)
        crops = crops.flip([1] if rng.integers(2) else []).float().view(count, -1, side, side)
        return crops if side == size else functional.interpolate(crops, size, mode="bilinear")


def _render_background(
    rng: np.random.Generator,
    size: int,
    focal_length: float,
    channel_count: int,
    environments: EnvironmentRandomizer,
) -> Array:
    """Return (size, size, C + 1): linear radiance, and stars in the last channel."""
    center = (size - 1) / 2
    camera = Camera(width=size, height=size, fx=focal_length, fy=focal_length, cx=center, cy=center)
    # The sun is mostly behind the camera, so that the Earth in view is lit.
    toward_sun = normalize_vectors(rng.normal(size=3) - _OPTICAL_AXIS)
    environment = EnvironmentMap(environments.sample(rng, toward_sun, _OPTICAL_AXIS), environments)
    background = to_float_image(environment.render_background(camera), channel_count)
    return np.dstack([background, environment.render_stars(camera)])

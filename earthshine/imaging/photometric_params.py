"""Photometric parameters and noise, shaped to broadcast against images (B, C, H, W).

`PhotometricParams` composites a stored frame, and `CropParams` a training batch. They differ in
their random number generators, and in the operations whose best implementation depends on that use.
"""

from collections.abc import Callable, Mapping

import cv2
import numpy as np
import torch
from torch import Tensor

from earthshine.geometry.array_ops import Array, to_float32
from earthshine.imaging import linear_filters
from earthshine.imaging.device_transfer import copy_to_device
from earthshine.imaging.jpeg import apply_jpeg_compression

_NOISE_TABLE_SIZE = 2**20


class PhotometricParams:
    """For frames on a CPU. Stored seeds reproduce patterns, so the order of draws is fixed."""

    def __init__(
        self,
        sampled_values: Mapping[str, Array],
        rng: np.random.Generator,
        device: torch.device | str = "cpu",
    ) -> None:
        """`sampled_values` is from `PhotometricRandomizer.sample_params`. `rng` drives patterns."""
        sampled_values = _resolve_overrides(sampled_values)
        self.sampled_values, self.rng, self.device = sampled_values, rng, torch.device(device)
        values = np.stack(list(sampled_values.values()))
        tensors = self.to_tensor(values[..., None, None, None]).unbind()
        self._values = dict(zip(sampled_values, tensors, strict=True))
        self.count = values.shape[1]

    def __getitem__(self, name: str) -> Tensor:
        return self._values[name]

    def get_active_indices(self, *names: str) -> list[int]:
        """Return the indices of the images to which any of the effects `names` applies."""
        return np.flatnonzero(sum(self.sampled_values.get(name, 0) for name in names)).tolist()

    def is_enabled(self, *names: str, identity: float = 0) -> bool:
        """Return whether any of the effects `names`, which do nothing at `identity`, has to run."""
        return any(np.any(self.sampled_values.get(name, identity) != identity) for name in names)

    def transform_active_images(
        self, images: Tensor, names: tuple[str, ...], transform: Callable[[Tensor, Array], Tensor]
    ) -> Tensor:
        """Replace the images that have any of the effects `names` by `transform(images, indices)`.

        `images` may be overwritten. Without an active image, an enabled effect still runs on one
        image, whose result is discarded.
        """
        if not self.is_enabled(*names):
            return images
        active = self.get_active_indices(*names)
        indices = np.array(active or [0], np.int64)
        device_indices = copy_to_device(indices, self.device)
        result = transform(images.index_select(0, device_indices), indices)
        return images.index_copy_(
            0, device_indices.narrow(0, 0, len(active)), result.narrow(0, 0, len(active))
        )

    def to_tensor(self, array: Array) -> Tensor:
        return copy_to_device(to_float32(array), self.device)

    def sample_normal(self, *shape: int) -> Array:
        """Return standard normal values (B, *shape) on the host."""
        return _sample_seeded_normal(self.rng, (self.count, *shape)).numpy()

    def sample_pixel_noise(self, rng: np.random.Generator, reference: Tensor) -> Tensor:
        """Return standard normal noise with the shape of `reference`."""
        return _sample_seeded_normal(rng, reference.shape)

    def sample_smooth_noise(
        self,
        cell_count: int,
        reference: Tensor,
        sigma: Array | float = 1,
        mean: Array | float = 0,
    ) -> Tensor:
        """Return noise (B, 1, H, W) upsampled from `cell_count`² normal values for each image."""
        scale, offset = (np.reshape(value, (-1, 1, 1, 1)) for value in (sigma, mean))
        cells = self.to_tensor(offset + scale * self.sample_normal(1, cell_count, cell_count))
        return linear_filters.resize_smoothly(cells, *reference.shape[2:])

    def convolve_images(self, images: Tensor, kernels: Array) -> Tensor:
        """Return `images` correlated with `kernels` (B, K, K), with replicated edges."""
        source, result = images.numpy(), np.empty(images.shape, np.float32)
        kernels = linear_filters.zero_negligible_taps(kernels)
        for index in np.ndindex(images.shape[:2]):
            kernel = kernels[index[0]]
            cv2.filter2D(source[index], -1, kernel, result[index], borderType=cv2.BORDER_REPLICATE)
        return torch.from_numpy(result)

    def resize_images(self, images: Tensor, height: int, width: int) -> Tensor:
        """Return `images` upsampled bilinearly."""
        source, result = images.numpy(), np.empty((*images.shape[:2], height, width), np.float32)
        for index in np.ndindex(images.shape[:2]):
            cv2.resize(source[index], (width, height), result[index])
        return torch.from_numpy(result)

    def compress_images(self, images: Tensor, qualities: Array) -> Tensor:
        """Return `images`, which may be overwritten, as decoded from JPEG at `qualities` (B,)."""
        for image, quality in zip(images, qualities.tolist(), strict=True):
            pixels = cv2.merge(list(image.mul_(255).round_().byte().numpy()[::-1]))
            _, encoded = cv2.imencode(".jpg", pixels, [cv2.IMWRITE_JPEG_QUALITY, round(quality)])
            decoded = np.asarray(cv2.imdecode(encoded, cv2.IMREAD_UNCHANGED))
            np.divide(cv2.split(decoded)[::-1], np.float32(255), out=image.numpy())
        return images


class CropParams(PhotometricParams):
    """For a training batch on any device: no operator depends on the batch size or the draw."""

    def is_enabled(self, *names: str, identity: float = 0) -> bool:
        return any(name in self.sampled_values for name in names)

    def sample_normal(self, *shape: int) -> Array:
        return self.rng.standard_normal((self.count, *shape), np.float32)

    def sample_pixel_noise(self, rng: np.random.Generator, reference: Tensor) -> Tensor:
        """Copy each row from a random offset in a table, which is faster than `torch.randn`."""
        table = linear_filters.get_device_constant(_build_noise_table, self.device)
        width = reference.shape[-1]
        offsets = rng.integers(_NOISE_TABLE_SIZE - width, size=reference.numel() // width)
        rows = table.unfold(0, width, 1).index_select(0, copy_to_device(offsets, self.device))
        return rows.view(reference.shape)

    def convolve_images(self, images: Tensor, kernels: Array) -> Tensor:
        return linear_filters.convolve_images(images, kernels)

    def resize_images(self, images: Tensor, height: int, width: int) -> Tensor:
        return linear_filters.resize_bilinear(images, height, width)

    def compress_images(self, images: Tensor, qualities: Array) -> Tensor:
        return apply_jpeg_compression(images, qualities)


def _resolve_overrides(sampled_values: Mapping[str, Array]) -> dict[str, Array]:
    """Apply the keys that only modify others. Datasets that predate a key have no value for it."""
    values = dict(sampled_values)
    if "sun_only" in values:
        gain = np.where((values["sun_only"] > 0) & (values["sun"] > 0), values["sun_only"], 1)
        values |= {name: gain * values[name] for name in ("second_light", "environment")}
    if "underexposure" in values:
        exposure = values["underexposure"] ** (1 / values["gamma"])
        values["exposure"] = np.where(values["underexposure"] > 0, exposure, values["exposure"])
    if "exposure" in values:
        exposure = values.get("overexposure", np.zeros(1))
        values["object_exposure"] = np.where(exposure > 0, exposure, values["exposure"])
    return values


def _sample_seeded_normal(rng: np.random.Generator, shape: tuple[int, ...]) -> Tensor:
    return torch.randn(shape, generator=torch.Generator().manual_seed(int(rng.integers(2**63))))


def _build_noise_table() -> Array:
    return np.random.default_rng(0).standard_normal(_NOISE_TABLE_SIZE, np.float32)

"""Photometric randomization of a batch's crops."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from torch import Tensor

from earthshine.data_pipeline.planes import ALPHA, RADIANCE_NAME, REGION_IDS
from earthshine.geometry.array_ops import Array
from earthshine.imaging.albumentations_adapter import AlbumentationsPipeline
from earthshine.imaging.background_bank import BackgroundBank
from earthshine.imaging.compositing import RenderPassBatch, composite_batch
from earthshine.imaging.image_io import quantize_image
from earthshine.randomizers.frame import LIGHT_GROUPS
from earthshine.randomizers.photometric import OPTIONAL_KEYS, PhotometricRandomizer


@dataclass(frozen=True)
class CropCompositor:
    """Turns resampled planes into images, with new lights, backgrounds and sensor effects."""

    render_pass_randomizer: PhotometricRandomizer
    image_randomizer: PhotometricRandomizer
    """For samples of real or pre-composited images."""
    backgrounds: BackgroundBank
    augmentation: AlbumentationsPipeline | None = None

    def composite_crops(
        self,
        planes: Mapping[str, Tensor],
        is_composited: Array,
        is_background_only: Array,
        rng: np.random.Generator,
    ) -> Tensor:
        """Return images (B, C, S, S) in [0, 1]. Both flags are (B,)."""
        passes = RenderPassBatch(
            planes[RADIANCE_NAME].unflatten(1, (len(LIGHT_GROUPS), -1)),
            planes[ALPHA.name],
            planes[REGION_IDS.name].long(),
        )
        params = self._sample_params(is_composited, is_background_only, rng)
        return self._augment_images(composite_batch(passes, params, self.backgrounds, rng), rng)

    def _sample_params(
        self, is_composited: Array, is_background_only: Array, rng: np.random.Generator
    ) -> dict[str, Array]:
        count = len(is_composited)
        params = self.render_pass_randomizer.sample_params(rng, count)
        image_params = self.image_randomizer.sample_params(rng, count)
        # A black crop teaches little, so background-only crops take the non-zero gains first.
        gains = self.render_pass_randomizer.background.sample_array(rng, count)
        gains = gains[np.argsort(gains == 0, kind="stable")]
        params["background"][is_background_only] = gains[: is_background_only.sum()]
        shows_image = is_composited & ~is_background_only
        return {
            name: np.where(shows_image, image_params[name], params[name])
            for name in params
            if not self._is_disabled(name)
        }

    def _is_disabled(self, name: str) -> bool:
        """Return whether `name` is an optional effect that neither randomizer ever applies."""
        randomizers = self.render_pass_randomizer, self.image_randomizer
        return name in OPTIONAL_KEYS and not any(getattr(item, name).chance for item in randomizers)

    def _augment_images(self, images: Tensor, rng: np.random.Generator) -> Tensor:
        if self.augmentation is None:
            return images
        augmented = [
            self.augmentation.apply_photometric(image, int(rng.integers(2**31)))
            for image in quantize_image(images.permute(0, 2, 3, 1).contiguous().cpu().numpy(), 8)
        ]
        return images.new_tensor(np.stack(augmented)).permute(0, 3, 1, 2) / 255

"""Background replacement and random erasing, since rendered scenes have little varied clutter."""

import numpy as np
from scipy.special import ndtri
from torch import Tensor

from earthshine.common.settings import Settings
from earthshine.geometry.array_ops import Array
from earthshine.imaging.photometric_params import CropParams
from earthshine.randomizers.distributions import (
    GatedDistribution,
    Probability,
    UnitIntervalGatedDistribution,
    make_uniform,
)


class OcclusionAugmentation(Settings):
    PRESETS = {"off": {"surroundings": 0, "holes": "off"}}

    surroundings: Probability = 0.5
    """Probability that a background replaces everything but the instances."""
    holes: UnitIntervalGatedDistribution = GatedDistribution(
        chance=0.3, strength=make_uniform(0.05, 0.3)
    )
    """The fraction of the crop that is erased, in smooth patches."""

    def sample_keep_mask(
        self, is_instance: Tensor, is_exempt: Array, rng: np.random.Generator
    ) -> Tensor:
        """Return which pixels (B, 1, H, W) are kept. Crops where `is_exempt` (B,) keep all."""
        count = len(is_instance)
        values = {
            "replaces_background": rng.random(count) < self.surroundings,
            "erased_fraction": self.holes.sample_array(rng, count),
        }
        values = {name: np.where(is_exempt, 0, value) for name, value in values.items()}
        params = CropParams(values, rng, is_instance.device)
        threshold = 0.85 * ndtri(1 - values["erased_fraction"].clip(1e-12, 1 - 1e-12))
        is_erased = params.sample_smooth_noise(5, is_instance, mean=-threshold) > 0
        return (is_instance | (params["replaces_background"] == 0)) & ~is_erased

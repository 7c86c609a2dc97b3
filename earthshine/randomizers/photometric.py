"""The distributions of the photometric parameters with which render passes are composited."""

from typing import Annotated, Literal

import numpy as np

from earthshine.common.settings import Settings
from earthshine.geometry.array_ops import Array
from earthshine.randomizers.distributions import (
    Distribution,
    GatedDistribution,
    NonNegativeDistribution,
    PositiveDistribution,
    UnitIntervalDistribution,
    UnitIntervalGatedDistribution,
    make_constant,
    make_log_uniform,
    make_uniform,
    require_range,
)

BlurEffect = Annotated[GatedDistribution, require_range(0, 64)]

IMAGE_SPACE_PATTERNS = ("part_texture", "shading", "blemishes")
OPTIONAL_KEYS = ("sun_only", "underexposure", "overexposure", "overflow", "ghost", "sun_disc")
"""Effects that are off where their key is absent, as in the labels of an older dataset."""
_DEGRADATION_KEYS = (
    *("light_tint", "part_gain", *IMAGE_SPACE_PATTERNS, "bloom", "veil", "vignetting"),
    *("defocus_px", "motion_blur_px", "hot_pixels", "jpeg_quality", *OPTIONAL_KEYS),
)

SAMPLED_KEYS = (
    *("sun", "second_light", "environment", "light_tint", "part_gain", "part_texture", "shading"),
    *("blemishes", "background", "stars", "exposure", "bloom", "veil", "vignetting", "defocus_px"),
    *("motion_blur_px", "saturation", "gamma", "blur_px", "read_noise", "shot_noise"),
    *("hot_pixels", "black_level", "white_level", "jpeg_quality", *OPTIONAL_KEYS),
)
"""They share one random stream, so their order decides every frame. Add new keys at the end."""


class PhotometricRandomizer(Settings):
    """The recipe's `look`. Signal values range from 0 to 1, where the sensor saturates."""

    PRESETS = {
        "off": dict.fromkeys(_DEGRADATION_KEYS, "off")
        | dict.fromkeys(("sun", "environment", "background", "stars", "saturation"), 1)
        | dict.fromkeys(("blur_px", "read_noise", "shot_noise", "black_level"), 0)
        | {"second_light": 0.3, "metering": "fixed", "exposure": 1, "gamma": 0.4545}
        | {"white_level": 1}
    }

    sun: GatedDistribution = GatedDistribution(chance=0.85, strength=make_log_uniform(0.1, 1))
    """The gain of the sun's render pass. With all three lights at 1, the Earth's brightness is
    consistent with the sun's.
    """
    second_light: GatedDistribution = GatedDistribution(
        chance=0.5, strength=make_log_uniform(0.03, 1)
    )
    """The gain of the second light's render pass, on the scale of `sun`."""
    environment: GatedDistribution = GatedDistribution(strength=make_log_uniform(0.005, 2.5))
    """The gain of the environment's render pass, on the scale of `sun`."""
    sun_only: UnitIntervalGatedDistribution = GatedDistribution(
        chance=0, strength=make_log_uniform(0.001, 0.03)
    )
    """A factor on `second_light` and `environment` wherever the sun is on. Shadows become black,
    and a target with the sun behind it is lit only along an edge.
    """
    light_tint: GatedDistribution = GatedDistribution(chance=0.5, strength=make_uniform(0, 0.15))
    """The standard deviation of the log gain of each light's colour channels."""
    part_gain: GatedDistribution = GatedDistribution(strength=make_uniform(0, 0.8))
    """The standard deviation of the log gain of each part's brightness."""
    part_texture: UnitIntervalGatedDistribution = GatedDistribution(
        chance=0.75, strength=make_uniform(0.3, 1)
    )
    """The blend weight of a random image that modulates the albedo of 40% of the parts."""
    shading: GatedDistribution = GatedDistribution(strength=make_uniform(0, 0.7))
    """The standard deviation of the log of a smooth gain field across the target."""
    blemishes: UnitIntervalGatedDistribution = GatedDistribution(
        chance=0.4, strength=make_uniform(0.01, 0.15)
    )
    """The fraction of the target under dark patches (albedo dropout), which model details that the
    mesh lacks.
    """
    background: GatedDistribution = GatedDistribution(
        chance=0.6, strength=make_log_uniform(0.03, 10)
    )
    """The gain of the background's radiance."""
    stars: GatedDistribution = GatedDistribution(chance=0.6, strength=make_log_uniform(0.05, 2))
    """The signal of the brightest star, as a fraction of saturation."""

    metering: Literal["target", "fixed"] = "target"
    """The radiance that `exposure` refers to: the objects' mean (`target`), or 1 (`fixed`)."""
    exposure: NonNegativeDistribution = make_log_uniform(0.03, 2.5)
    """The linear signal of the metered radiance, as a fraction of saturation."""
    underexposure: UnitIntervalGatedDistribution = GatedDistribution(
        chance=0, strength=make_log_uniform(0.006, 0.04)
    )
    """Replaces `exposure`, for nearly black images: the signal of the metered radiance after the
    response curve, as a fraction of saturation.
    """
    overexposure: GatedDistribution = GatedDistribution(chance=0, strength=make_log_uniform(1, 8))
    """Replaces `exposure` for the objects but not the background, so that lit faces saturate."""
    overflow: GatedDistribution = GatedDistribution(chance=0, strength=make_log_uniform(0.05, 0.6))
    """The fraction of the signal above saturation that spreads to nearby pixels, so that saturated
    faces grow past the silhouette.
    """
    ghost: GatedDistribution = GatedDistribution(chance=0, strength=make_log_uniform(0.005, 0.15))
    """The signal of a blurred, inverted image of the saturated faces, which reflections in the lens
    cause, as a fraction of saturation.
    """
    sun_disc: UnitIntervalGatedDistribution = GatedDistribution(
        chance=0, strength=make_log_uniform(0.008, 0.08)
    )
    """The radius of a saturated sun at a random position behind the objects, as a fraction of the
    image's shorter side. It has a halo, diffraction spikes and ghosts.
    """
    bloom: GatedDistribution = GatedDistribution(strength=make_log_uniform(0.001, 0.2))
    """The gain of the glare around bright surfaces, relative to their unclipped signal."""
    veil: GatedDistribution = GatedDistribution(chance=0.4, strength=make_log_uniform(0.001, 0.4))
    """The veiling glare from lights outside the field of view, as a fraction of `exposure`."""
    vignetting: UnitIntervalGatedDistribution = GatedDistribution(
        chance=0.3, strength=make_uniform(0.1, 0.6)
    )
    """The fraction of light lost in the image's corners."""
    defocus_px: BlurEffect = GatedDistribution(chance=0.06, strength=make_uniform(1.5, 4))
    """The diameter of the defocus disc, in pixels."""
    motion_blur_px: BlurEffect = GatedDistribution(chance=0.06, strength=make_uniform(2, 6))
    """The length of the linear motion blur, in pixels."""
    saturation: NonNegativeDistribution = make_uniform(0.6, 1.2)
    """The factor that multiplies colour saturation. 0 is grey, and 1 is unchanged."""
    gamma: PositiveDistribution = make_uniform(0.45, 1)
    """The exponent of the sensor's response curve. 1 is linear."""
    blur_px: Annotated[Distribution, require_range(0, 16)] = make_uniform(0.1, 0.9)
    """The standard deviation of a Gaussian blur, in pixels."""
    read_noise: NonNegativeDistribution = make_log_uniform(0.003, 0.4)
    """The standard deviation of the read noise, as a fraction of the objects' mean signal or of
    0.25, whichever is less.
    """
    shot_noise: NonNegativeDistribution = make_log_uniform(0.002, 0.03)
    """The standard deviation of the shot noise at saturation, as a fraction of saturation. It
    scales with the square root of the signal.
    """
    hot_pixels: UnitIntervalGatedDistribution = GatedDistribution(
        chance=0.2, strength=make_log_uniform(1e-5, 5e-4)
    )
    """The expected fraction of pixels that are hot."""
    black_level: UnitIntervalDistribution = make_uniform(0, 0.15)
    """The offset added to the signal, as a fraction of saturation."""
    white_level: UnitIntervalDistribution = make_constant(1)
    """The level at which the signal is clipped, as a fraction of the full range."""
    jpeg_quality: Annotated[GatedDistribution, require_range(1, 100)] = GatedDistribution(
        chance=0.15, strength=make_uniform(60, 95)
    )
    """The quality of a JPEG compression of the image. It applies only to 8-bit images."""
    mono: bool = False
    """Whether images are monochrome, with one channel."""
    bits: Literal[8, 16] = 8
    """The number of bits in each channel of an image."""

    @property
    def channels(self) -> int:
        return 1 if self.mono else 3

    def sample_params(self, rng: np.random.Generator, count: int) -> dict[str, Array]:
        """Return each parameter's values (count,) by key, with 0 where an effect is not applied."""
        values = {key: getattr(self, key).sample_array(rng, count) for key in SAMPLED_KEYS}
        values["jpeg_quality"] *= self.bits == 8  # JPEG supports only 8 bits
        return values | {"metered": np.full(count, float(self.metering == "target"))}

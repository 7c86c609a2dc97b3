"""The settings of `earthshine train --set` that are not those of one network."""

from typing import Any, Literal

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat

from earthshine.common.settings import Settings, apply_overrides
from earthshine.data_pipeline.occlusion_augmentation import OcclusionAugmentation
from earthshine.randomizers.environments import EnvironmentRandomizer
from earthshine.randomizers.photometric import PhotometricRandomizer

# A composited or real image already has lighting, a background and noise, so these are mild.
_COMPOSITED_IMAGE_RANDOMIZER = apply_overrides(
    PhotometricRandomizer(),
    [
        "second_light=off",
        "environment=off",
        "part_gain=off",
        "part_texture=off",
        "background=off",
        "stars=off",
        "bloom=off",
        "blemishes.chance=0.2",
        "sun=1",
        "metering=fixed",
        "exposure={log_uniform: [0.3, 2.5]}",
        "gamma={uniform: [0.38, 0.65]}",
        "veil.chance=0.1",
        "shading={uniform: [0, 0.4]}",
        "read_noise={log_uniform: [0.003, 0.15]}",
    ],
)


class TrainSettings(Settings):
    look: PhotometricRandomizer
    """This and the next two default to the recipe of the first rendered dataset."""
    environment: EnvironmentRandomizer
    augment: dict[str, Any] | None
    finished_look: PhotometricRandomizer = _COMPOSITED_IMAGE_RANDOMIZER
    """Replaces `look` for real and already composited images."""
    masking: OcclusionAugmentation = OcclusionAugmentation()
    """Applies to rendered scenes with more than one object."""
    relight: bool = True
    """If false, each rendered frame is composited once, and then treated as a real image."""
    source_weights: tuple[PositiveFloat, ...] | None = None
    """Each dataset's relative fraction of a batch. By default all samples are equally likely."""
    weights: str = "hub"
    """The backbone's pretrained weights: `hub`, `none`, or a local file."""
    batch: int = Field(default=32, ge=2)
    """The batch size on each device."""
    optimizer: Literal["muon", "adam"] = "muon"
    learning_rate: PositiveFloat = 3e-3
    weight_decay: NonNegativeFloat = 0.02
    precision: Literal["auto", "bf16", "fp32"] = "auto"
    cache_mb: PositiveFloat = 1024
    """Memory for decoded frames, per color channel. A larger dataset streams through it."""
    calibration_samples: int = Field(default=256, ge=32)
    """Held-out instances to calibrate on, whatever the budget."""
    seed: NonNegativeInt = 0

"""The settings that all networks share. Importing this module does not import torch."""

from typing import Annotated

from pydantic import Field, PositiveFloat

from earthshine.common.settings import Settings

CropSize = Annotated[int, Field(ge=64, le=2048, multiple_of=32)]
Scale = Annotated[float, Field(gt=0, le=1)]


class NetworkSettings(Settings):
    """With the targets, all that is needed to build a network. Field names are stored keys."""

    backbone: str = "mobilenetv3_large_100.ra_in1k"
    """The name of a timm model."""
    crop: CropSize = 192
    """The side length of the input, in pixels."""
    early_scale: Scale = 1
    """Scales `crop` in the first two thirds of training, which gains more from more samples."""
    color: bool = False
    """Whether the input is RGB. Otherwise it is grayscale."""
    time_share: PositiveFloat = 4
    """The network's weight when the training budget is split among the run's networks."""

    @property
    def early_crop(self) -> int:
        return max(64, 32 * round(self.crop * self.early_scale / 32))

    @property
    def channels(self) -> int:
        return 3 if self.color else 1

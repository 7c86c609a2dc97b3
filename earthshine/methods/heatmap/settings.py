"""The `heatmap.*` settings."""

from typing import Annotated, Literal

from pydantic import Field, PositiveInt

from earthshine.networks.settings import NetworkSettings, Scale


class HeatmapSettings(NetworkSettings):
    early_scale: Scale = 0.67
    widths: tuple[PositiveInt, PositiveInt, PositiveInt, PositiveInt] | None = (32, 64, 128, 128)
    """Decoder channels at strides 4, 8, 16 and 32. If None, the head reads the stride-4 map."""
    sigma: Annotated[float, Field(ge=0.5, le=16)] = 1
    """The standard deviation of the target Gaussian, in heatmap cells."""
    loss: Literal["cross_entropy", "squared"] = "cross_entropy"
    hard_keypoints: PositiveInt | None = None
    """Online hard keypoint mining: the number of largest keypoint losses kept in each crop."""
    dilation: PositiveInt = 1
    """The dilation of an HRNet's downsampling fusion convolutions."""

"""The `detector.*` settings."""

from pydantic import PositiveFloat, PositiveInt

from earthshine.networks.settings import CropSize, NetworkSettings


class DetectorSettings(NetworkSettings):
    crop: CropSize = 128
    time_share: PositiveFloat = 1
    widths: tuple[PositiveInt, PositiveInt, PositiveInt] = (64, 128, 128)
    """Decoder channels at strides 8, 16 and 32."""

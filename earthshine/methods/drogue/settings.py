"""The `drogue.*` settings."""

from typing import Literal

from earthshine.networks.settings import CropSize, NetworkSettings


class DrogueSettings(NetworkSettings):
    backbone: Literal["hog"] = "hog"
    crop: CropSize = 64
    part: str = "port"
    """The name of the mesh part that is the dark, circular opening."""

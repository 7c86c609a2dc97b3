"""The `descriptor.*` settings."""

from pydantic import PositiveInt

from earthshine.networks.settings import CropSize, NetworkSettings


class DescriptorSettings(NetworkSettings):
    crop: CropSize = 64
    size: PositiveInt = 16
    """The dimension of the embedding."""
    templates: PositiveInt = 3000
    """The number of templates for each target."""

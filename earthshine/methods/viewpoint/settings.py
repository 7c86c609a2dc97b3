"""The `viewpoint.*` settings."""

from typing import Annotated

from pydantic import Field, PositiveInt

from earthshine.networks.settings import CropSize, NetworkSettings, Scale


class ViewpointSettings(NetworkSettings):
    crop: CropSize = 416
    early_scale: Scale = 0.7
    width: PositiveInt = 256
    """The number of channels in the neck."""
    anchors: Annotated[int, Field(ge=1, le=64)] = 12
    """The number of viewpoint anchors in each cell."""
    cluster: bool = True
    """Whether anchors are k-means centers of the training data, or uniform on the sphere."""
    balance: bool = True
    """Whether images with rare classes and azimuths are oversampled."""
    normalize: bool = True
    """Whether a cell's best anchor gets the summed objectness of all its anchors."""
    suppress: bool = True
    """Whether non-maximum suppression is applied to the boxes."""

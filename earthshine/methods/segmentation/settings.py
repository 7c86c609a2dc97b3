"""The `segmentation.*` settings."""

from typing import Literal

from pydantic import PositiveFloat, PositiveInt

from earthshine.networks.settings import CropSize, NetworkSettings, Scale

SymmetryLoss = Literal["per_cell", "per_image", "none"]


class SegmentationSettings(NetworkSettings):
    crop: CropSize = 256
    early_scale: Scale = 0.67
    widths: tuple[PositiveInt, PositiveInt, PositiveInt, PositiveInt] = (32, 64, 128, 128)
    """Keypoint decoder channels at strides 4, 8, 16 and 32."""
    class_widths: tuple[PositiveInt, PositiveInt, PositiveInt] = (32, 32, 64)
    """Class decoder channels at strides 8, 16 and 32."""
    symmetry_loss: SymmetryLoss = "per_cell"
    """Whether the closest symmetry-equivalent pose is selected for each cell or each image."""
    tau: PositiveFloat = 20
    """A vote's confidence label is exp(-tau * residual), with the residual in crop widths."""
    snap: bool = True
    """Whether mean shift moves the votes to heatmap peaks. The papers have no such step."""
    whole_images: bool = False
    """Whether the network also learns to detect its targets, so that it needs no detector."""

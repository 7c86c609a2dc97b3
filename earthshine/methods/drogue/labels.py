"""The SVM's labels, and the augmentation that makes its negatives hard."""

import torch
from torch import Tensor
from torch.nn import functional

from earthshine.data_pipeline.batch import Batch
from earthshine.methods.drogue.port_geometry import PORT_MARGIN

# Limits on the largest offset between a port's box and a centered one, in port diameters.
_MAX_POSITIVE_OFFSET = 0.25
_MIN_NEGATIVE_OFFSET = 0.6
_DISC_PROBABILITY = 0.8
_BLUR_PROBABILITY = 0.6


def encode_labels(batch: Batch) -> Tensor:
    """Return (B,): 1 if a port is centered in the crop, -1 if none is near, and 0 in between."""
    crop_size = batch.images.shape[-1]
    diameter = crop_size / PORT_MARGIN
    corners = torch.linspace(-diameter / 2, diameter / 2, 2, device=batch.boxes.device)
    centered_box = (crop_size - 1) / 2 + corners[:, None]
    offsets = (batch.boxes - centered_box).abs().amax(dim=(2, 3)) / diameter
    offsets = offsets.masked_fill(~batch.is_valid, torch.inf).amin(dim=1)
    return (offsets < _MAX_POSITIVE_OFFSET).float() - (offsets > _MIN_NEGATIVE_OFFSET).float()


def augment_negatives(images: Tensor, is_negative: Tensor) -> Tensor:
    """Return `images` with a dark disc at the center of most crops where `is_negative` (B,).

    In prediction, every candidate is a dark blob, so the SVM must learn from the surroundings.
    """
    axis = torch.linspace(-PORT_MARGIN, PORT_MARGIN, images.shape[-1], device=images.device)
    width, height, disc_draw, opacity = torch.rand(4, len(images), 1, 1, 1, device=images.device)
    is_negative = is_negative.view_as(opacity)
    x = axis / (0.8 + 0.4 * width)
    y = axis[:, None] / (0.8 + 0.4 * height)
    disc = (4 * (1.1 - (x**2 + y**2).sqrt())).clamp(0, 1)
    darkened = images * (1 - opacity * disc * (is_negative & (disc_draw < _DISC_PROBABILITY)))
    # Most blobs are small, so their crops are blurry. Blur must not indicate a distant port.
    downsampled = functional.avg_pool2d(darkened, 2)
    blurred = functional.interpolate(downsampled, scale_factor=2, mode="bicubic")
    is_blurred = is_negative & (torch.rand_like(opacity) < _BLUR_PROBABILITY)
    return torch.where(images < 0, images, torch.where(is_blurred, blurred, darkened))

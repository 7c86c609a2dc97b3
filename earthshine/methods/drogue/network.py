"""The drogue tracker's classifier: a linear SVM on histograms of oriented gradients (HOG)."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from earthshine.data_pipeline.batch import Batch
from earthshine.methods.drogue.labels import augment_negatives, encode_labels
from earthshine.methods.drogue.port_geometry import find_port
from earthshine.methods.drogue.settings import DrogueSettings
from earthshine.networks.base import Network
from earthshine.networks.tensor_ops import compute_weighted_mean, disable_autocast
from earthshine.targets.target import Target

_ORIENTATION_BIN_COUNT = 12
_CELL_SIZE_PX = 4
_FALSE_POSITIVE_WEIGHT = 8  # an image has one port and about a hundred other blobs


class SvmOutput(NamedTuple):
    margins: Tensor
    """(B,), above 0 if a port is centered in the crop."""


class HogSvmClassifier(Network):
    outputs = SvmOutput
    settings: DrogueSettings

    def __init__(
        self, targets: Sequence[Target], settings: DrogueSettings, weights: str = "none"
    ) -> None:
        super().__init__(targets, settings)
        for target in targets:
            find_port(target, settings.part)  # raises `UserError` before any output is written
        feature_count = _ORIENTATION_BIN_COUNT * (settings.crop // _CELL_SIZE_PX) ** 2
        self.svm = nn.Linear(feature_count, len(targets))

    def forward(self, crops: Tensor, target_indices: Tensor) -> SvmOutput:
        with disable_autocast(crops):
            margins = self.svm(compute_hog_features(crops).flatten(1))
        return SvmOutput(margins.gather(1, target_indices[:, None])[:, 0])

    def compute_loss(self, batch: Batch) -> dict[str, Tensor]:
        """Return the hinge loss. The optimizer's weight decay is the SVM's regularizer."""
        labels = encode_labels(batch)
        (margins,) = self(augment_negatives(batch.images, labels < 0), batch.target_indices[:, 0])
        class_weights = (labels > 0) + _FALSE_POSITIVE_WEIGHT * (labels < 0)
        losses = class_weights * (1 - labels * margins).relu()
        return {"hinge": compute_weighted_mean(losses, batch.sample_weights)}


def compute_hog_features(crops: Tensor) -> Tensor:
    """Return (B, bin, cell, cell). Orientations are signed, because a port is dark inside."""
    gray = functional.pad(crops.mean(dim=1, keepdim=True), [1] * 4, mode="replicate")
    dx = gray[..., 1:-1, 2:] - gray[..., 1:-1, :-2]
    dy = gray[..., 2:, 1:-1] - gray[..., :-2, 1:-1]
    magnitude = (dx * dx + dy * dy + 1e-12).sqrt()
    bins = torch.arange(_ORIENTATION_BIN_COUNT, dtype=crops.dtype, device=crops.device)
    angles = bins[:, None, None] * (2 * torch.pi / _ORIENTATION_BIN_COUNT)
    alignment = ((dx * angles.cos() + dy * angles.sin()) / magnitude).relu()
    is_inside = functional.max_pool2d(-gray, 3, stride=1) < 0.5  # excludes the image's border
    cells = functional.avg_pool2d(
        is_inside * magnitude * alignment.square().square().square(), _CELL_SIZE_PX
    )
    energy = cells.square().sum(dim=1, keepdim=True)
    block_energy = functional.avg_pool2d(energy, 3, stride=1, padding=1, count_include_pad=False)
    energy_floor = 0.05 * energy.mean(dim=(2, 3), keepdim=True) + 1e-12
    return (cells * (block_energy + energy_floor).rsqrt()).clamp(max=0.6) / 4

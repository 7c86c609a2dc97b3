"""A small one-stage detector: each cell predicts a centerness for each target, and a box."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from earthshine.data_pipeline.batch import Batch
from earthshine.methods.detector.decoding import CELL_STRIDE, select_boxes_with_voting
from earthshine.methods.detector.loss import compute_loss_terms
from earthshine.methods.detector.settings import DetectorSettings
from earthshine.networks.backbones import Backbone
from earthshine.networks.base import Network
from earthshine.networks.feature_grid import compute_cell_center_grid, flatten_cells
from earthshine.networks.fpn import FpnDecoder
from earthshine.networks.outputs import BOXES_PER_CROP, DetectionOutput
from earthshine.networks.tensor_ops import disable_autocast
from earthshine.targets.target import Target

_PRIOR_BOX_SIZE_FRACTION = 0.3  # of the crop size
_PRIOR_LOGIT = -4.0


class Detector(Network):
    outputs = DetectionOutput
    has_per_crop_loss = True
    settings: DetectorSettings

    def __init__(
        self, targets: Sequence[Target], settings: DetectorSettings, weights: str = "none"
    ) -> None:
        super().__init__(targets, settings)
        self.backbone = Backbone(settings, weights)
        self.pyramid = FpnDecoder(self.backbone.channels, settings.widths)
        self.box_head = nn.Conv2d(settings.widths[0], len(targets) + 4, 3, padding=1)
        nn.init.normal_(self.box_head.weight, std=1e-3)

    def forward(self, crops: Tensor, target_indices: Tensor) -> DetectionOutput:
        logits, cell_boxes = self._predict_cells(crops)
        target_count = len(self.targets)
        boxes, scores = select_boxes_with_voting(
            logits.sigmoid().transpose(1, 2).flatten(0, 1),
            cell_boxes[:, None].expand(-1, target_count, -1, -1, -1).flatten(0, 1),
        )
        shape = -1, target_count, BOXES_PER_CROP
        return DetectionOutput(boxes.reshape(*shape, 2, 2), scores.reshape(shape))

    def compute_loss(self, batch: Batch) -> dict[str, Tensor]:
        logits, boxes = self._predict_cells(batch.images)
        with disable_autocast(logits):
            return compute_loss_terms(logits, boxes, batch)

    def _predict_cells(self, crops: Tensor) -> tuple[Tensor, Tensor]:
        """Return each cell's logits (B, N, target) and box (B, N, 2, 2) in crop pixels."""
        crop_size = int(crops.shape[-1])
        features = self.pyramid(self.backbone(crops))
        with disable_autocast(crops):
            cells = flatten_cells(self.box_head(features.float()))
        sizes = _PRIOR_BOX_SIZE_FRACTION * crop_size * cells[..., -2:].clamp(-4, 4).exp()
        cell_centers = compute_cell_center_grid(crop_size, CELL_STRIDE, cells)
        centers = cell_centers + sizes * cells[..., -4:-2]
        boxes = torch.stack([centers - sizes / 2, centers + sizes / 2], dim=2)
        return cells[..., :-4] + _PRIOR_LOGIT, boxes

"""Segmentation-driven pose estimation, after Hu et al. and Kajak et al.

Each cell of a grid predicts which target it shows, and votes for every keypoint of that target.
"""

from collections.abc import Sequence

from torch import Tensor, nn

from earthshine.data_pipeline.batch import Batch
from earthshine.methods.segmentation.decoding import (
    CELL_STRIDE,
    OFFSET_SCALE,
    GridPredictions,
    select_top_cells,
)
from earthshine.methods.segmentation.labels import encode_candidate_keypoints
from earthshine.methods.segmentation.loss import compute_loss_terms
from earthshine.methods.segmentation.settings import SegmentationSettings
from earthshine.networks.backbones import Backbone
from earthshine.networks.base import Network
from earthshine.networks.feature_grid import compute_cell_center_grid, flatten_cells
from earthshine.networks.fpn import FpnDecoder
from earthshine.networks.heads import PerTargetHead
from earthshine.networks.outputs import KeypointOutput
from earthshine.networks.pose_labels import KeypointLabelEncoder
from earthshine.networks.tensor_ops import disable_autocast
from earthshine.targets.target import Target


class SegmentationNetwork(Network):
    outputs = KeypointOutput
    has_per_crop_loss = True
    settings: SegmentationSettings

    def __init__(
        self, targets: Sequence[Target], settings: SegmentationSettings, weights: str = "none"
    ) -> None:
        super().__init__(targets, settings)
        self.keypoints = KeypointLabelEncoder(targets)
        keypoint_count = self.keypoints.keypoint_count
        widths = settings.widths
        self.backbone = Backbone(settings, weights)
        self.class_pyramid = FpnDecoder(self.backbone.channels, settings.class_widths)
        self.class_head = nn.Conv2d(settings.class_widths[0], 1 + len(targets), 1)
        self.pyramid = FpnDecoder(self.backbone.channels, widths if settings.snap else widths[1:])
        self.head = PerTargetHead(widths[1], 3 * keypoint_count, len(targets))
        self.map_head = (
            PerTargetHead(widths[0], keypoint_count, len(targets)) if settings.snap else None
        )

    def predict_cells(self, crops: Tensor, target_indices: Tensor) -> GridPredictions:
        crop_size = int(crops.shape[-1])
        maps = self.backbone(crops)
        class_logits = flatten_cells(self.class_head(self.class_pyramid(maps)).float())
        levels = self.pyramid.decode_levels(maps)
        heatmaps = self.map_head(levels[0], target_indices).float() if self.map_head else None
        with disable_autocast(crops):
            votes = flatten_cells(self.head(levels[-3].float(), target_indices))
        centers = compute_cell_center_grid(crop_size, CELL_STRIDE, votes)
        votes = votes.reshape(-1, len(centers), self.keypoints.keypoint_count, 3)
        pixels = centers[:, None] + OFFSET_SCALE * crop_size * votes[..., :2]
        return GridPredictions(class_logits, pixels, votes[..., 2], heatmaps)

    def forward(self, crops: Tensor, target_indices: Tensor) -> KeypointOutput:
        cells = self.predict_cells(crops, target_indices)
        points_body = self.keypoints.points_body[target_indices]
        with disable_autocast(crops):
            return select_top_cells(
                cells, target_indices, points_body, int(crops.shape[-1]), self.settings.tau
            )

    def compute_loss(self, batch: Batch) -> dict[str, Tensor]:
        cells = self.predict_cells(batch.images, batch.target_indices[:, 0])
        with disable_autocast(batch.images):
            mode = self.settings.symmetry_loss
            candidates = encode_candidate_keypoints(self.keypoints, batch, mode)
            return compute_loss_terms(cells, candidates, batch, self.settings)

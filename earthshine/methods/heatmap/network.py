"""A keypoint network with one heatmap for each keypoint."""

from collections.abc import Sequence

from torch import Tensor, nn

from earthshine.data_pipeline.batch import Batch
from earthshine.methods.heatmap.decoding import decode_keypoint_output
from earthshine.methods.heatmap.loss import compute_heatmap_losses
from earthshine.methods.heatmap.settings import HeatmapSettings
from earthshine.networks.backbones import Backbone
from earthshine.networks.base import Network
from earthshine.networks.fpn import FpnDecoder
from earthshine.networks.heads import PerTargetHead
from earthshine.networks.heatmaps import encode_keypoints
from earthshine.networks.outputs import KeypointOutput
from earthshine.networks.pose_labels import KeypointLabelEncoder
from earthshine.networks.tensor_ops import compute_weighted_mean, disable_autocast
from earthshine.targets.target import Target


class HeatmapNetwork(Network):
    outputs = KeypointOutput
    has_per_crop_loss = True
    settings: HeatmapSettings

    def __init__(
        self, targets: Sequence[Target], settings: HeatmapSettings, weights: str = "none"
    ) -> None:
        super().__init__(targets, settings)
        self.keypoints = KeypointLabelEncoder(targets)
        self.backbone = Backbone(settings, weights)
        if settings.dilation > 1:
            self.backbone.dilate_fusions(settings.dilation)
        channels = self.backbone.channels
        self.pyramid = FpnDecoder(channels, settings.widths) if settings.widths else None
        head_channels = (settings.widths or channels)[0]
        self.head = PerTargetHead(head_channels, self.keypoints.keypoint_count, len(targets))
        if settings.loss == "squared":  # nearly every cell's label is 0
            nn.init.normal_(self.head.weight, std=1e-4)
            nn.init.zeros_(self.head.get_parameter("bias"))

    def predict_heatmaps(self, crops: Tensor, target_indices: Tensor) -> Tensor:
        """Return (B, K, H, W): logits, or with the squared loss, heatmaps that peak at 1."""
        maps = self.backbone(crops)
        return self.head(self.pyramid(maps) if self.pyramid else maps[0], target_indices).float()

    def forward(self, crops: Tensor, target_indices: Tensor) -> KeypointOutput:
        logits = self.predict_heatmaps(crops, target_indices)
        sigma = self.settings.sigma
        if self.settings.loss == "squared":  # squaring the heatmap suppresses its noise floor
            logits = 2 * logits.clamp(min=1e-6).log()
            sigma /= 2**0.5
        with disable_autocast(crops):
            return decode_keypoint_output(logits, self.keypoints.points_body[target_indices], sigma)

    def compute_loss(self, batch: Batch) -> dict[str, Tensor]:
        heatmaps = self.predict_heatmaps(batch.images, batch.target_indices[:, 0])
        with disable_autocast(heatmaps):
            keypoints = self.keypoints.project_canonical_keypoints(batch)
            expected = encode_keypoints(keypoints, batch.images.shape[-1], self.settings.sigma)
            losses = compute_heatmap_losses(heatmaps, expected, self.settings)
            return {"heatmap": compute_weighted_mean(losses, batch.sample_weights)}

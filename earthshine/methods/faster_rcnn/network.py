"""torchvision's Faster R-CNN on a timm backbone."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional
from torchvision.models.detection import FasterRCNN
from torchvision.models.detection.anchor_utils import AnchorGenerator
from torchvision.models.detection.image_list import ImageList
from torchvision.ops import FeaturePyramidNetwork

from earthshine.data_pipeline.batch import Batch
from earthshine.methods.faster_rcnn.labels import encode_annotations
from earthshine.methods.faster_rcnn.settings import FasterRcnnSettings
from earthshine.networks.backbones import STRIDES, Backbone, resize_feature_maps
from earthshine.networks.base import Network
from earthshine.networks.outputs import BOXES_PER_CROP, DetectionOutput
from earthshine.targets.target import Target

_NECK_WIDTH = 256
_ANCHOR_SIZE_FRACTIONS = (0.1, 0.2, 0.4, 0.8)  # of the crop size, one at each stride
# The names that torchvision's RoI pooling expects.
_LEVEL_NAMES = [str(level) for level in range(len(STRIDES))]


class PooledPyramid(nn.Module):
    """Merges all maps at the finest stride, and average-pools the result into each level."""

    def __init__(self, channels: Sequence[int], width: int) -> None:
        super().__init__()
        self.merge = nn.Conv2d(sum(channels), width, 1)
        self.blend = nn.ModuleList(nn.Conv2d(width, width, 3, padding=1) for _ in channels)

    def forward(self, maps: dict[str, Tensor]) -> dict[str, Tensor]:
        size = maps[_LEVEL_NAMES[0]].shape[-1]
        resized = [resize_feature_maps(feature_map, size) for feature_map in maps.values()]
        merged = self.merge(torch.cat(resized, dim=1))
        return {
            name: blend(functional.avg_pool2d(merged, 2**level))
            for level, (name, blend) in enumerate(zip(maps, self.blend, strict=True))
        }


class FasterRcnn(Network):
    outputs = DetectionOutput
    exports_any_batch = False
    settings: FasterRcnnSettings

    def __init__(
        self, targets: Sequence[Target], settings: FasterRcnnSettings, weights: str = "none"
    ) -> None:
        super().__init__(targets, settings)
        self.backbone = Backbone(settings, weights)
        neck_type = PooledPyramid if settings.pyramid == "pooled" else FeaturePyramidNetwork
        self.neck = neck_type(self.backbone.channels, _NECK_WIDTH)
        self.proposals, self.regions = _build_rpn_and_roi_heads(settings.crop, len(targets))

    def forward(self, crops: Tensor, target_indices: Tensor) -> DetectionOutput:
        detections, _ = self._run_heads(crops, self._compute_pyramid(crops), None)
        boxes, scores = (
            _stack_detections(detections, key, len(self.targets)) for key in ("boxes", "scores")
        )
        shape = -1, len(self.targets), BOXES_PER_CROP
        return DetectionOutput(boxes.reshape(*shape, 2, 2) - 0.5, scores.reshape(shape))

    def compute_loss(self, batch: Batch) -> dict[str, Tensor]:
        """torchvision averages over its crops, so the heads run once for each distinct weight."""
        maps = self._compute_pyramid(batch.images)
        annotations = encode_annotations(batch)
        total_weight = batch.sample_weights.sum().clamp(min=1e-12)
        terms: dict[str, Tensor] = {}
        for weight in batch.sample_weights.unique():
            indices = (batch.sample_weights == weight).nonzero()[:, 0].tolist()
            rows = indices if len(indices) < len(annotations) else slice(None)  # avoids a copy
            _, losses = self._run_heads(
                batch.images[rows],
                {name: feature_map[rows] for name, feature_map in maps.items()},
                [annotations[index] for index in indices],
            )
            for key, loss in losses.items():
                name = key.removeprefix("loss_")
                terms[name] = terms.get(name, 0) + loss * (weight * len(indices) / total_weight)
        return terms

    def _compute_pyramid(self, crops: Tensor) -> dict[str, Tensor]:
        return self.neck(dict(zip(_LEVEL_NAMES, self.backbone(crops), strict=True)))

    def _run_heads(
        self, crops: Tensor, maps: dict[str, Tensor], annotations: list[dict[str, Tensor]] | None
    ) -> tuple[list[dict[str, Tensor]], dict[str, Tensor]]:
        """Return each crop's detections in evaluation mode, and the losses in training mode."""
        images = ImageList(crops, [(int(crops.shape[2]), int(crops.shape[3]))] * len(crops))
        proposals, rpn_losses = self.proposals(images, maps, annotations)
        detections, roi_losses = self.regions(maps, proposals, images.image_sizes, annotations)
        return detections, rpn_losses | roi_losses


def _build_rpn_and_roi_heads(crop_size: int, target_count: int) -> tuple[nn.Module, nn.Module]:
    """Return the two stages without torchvision's transform: crops need no resizing."""
    sizes = tuple((round(fraction * crop_size),) for fraction in _ANCHOR_SIZE_FRACTIONS)
    placeholder_backbone = nn.Module()
    placeholder_backbone.out_channels = _NECK_WIDTH  # type: ignore[assignment]
    model = FasterRCNN(
        placeholder_backbone,
        num_classes=1 + target_count,
        rpn_anchor_generator=AnchorGenerator(sizes, ((0.5, 1.0, 2.0),) * len(sizes)),
        rpn_post_nms_top_n_train=256,  # the defaults are for scenes with many objects
        rpn_post_nms_top_n_test=64,
        box_batch_size_per_image=64,
        box_score_thresh=0.0,
        box_detections_per_img=BOXES_PER_CROP * target_count,
    )
    return model.rpn, model.roi_heads


def _stack_detections(detections: list[dict[str, Tensor]], key: str, target_count: int) -> Tensor:
    """Return the field `key` as (B * target, `BOXES_PER_CROP`, ...), padded with zeros."""
    rows = []
    for crop_detections in detections:
        for label in range(1, 1 + target_count):
            values = crop_detections[key].float()[crop_detections["labels"] == label]
            padding = values.new_zeros(BOXES_PER_CROP, *values.shape[1:])
            rows.append(torch.cat([values, padding])[:BOXES_PER_CROP])
    return torch.stack(rows)

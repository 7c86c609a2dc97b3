"""A single-shot network: each anchor of a coarse grid predicts a class, a box and a viewpoint."""

import math
from collections.abc import Iterable, Sequence
from itertools import islice
from typing import NamedTuple

import numpy as np
import torch
from scipy.cluster.vq import kmeans
from torch import Tensor, nn

from earthshine.data_pipeline.batch import Batch
from earthshine.geometry.array_ops import sample_fibonacci_sphere
from earthshine.methods.viewpoint.labels import (
    PRIOR_RADIUS_FRACTION,
    ViewpointLabelEncoder,
    Viewpoints,
)
from earthshine.methods.viewpoint.loss import CELL_STRIDE, AnchorPredictions, compute_loss_terms
from earthshine.methods.viewpoint.settings import ViewpointSettings
from earthshine.networks.backbones import Backbone
from earthshine.networks.base import Network
from earthshine.networks.box_labels import compute_truncation_weight
from earthshine.networks.feature_grid import compute_cell_center_grid, flatten_cells
from earthshine.networks.fpn import make_conv_batch_norm
from earthshine.networks.tensor_ops import disable_autocast
from earthshine.targets.target import Target

_MAX_DETECTION_COUNT = 32
_PRIOR_LOGIT = -6.0
_CLUSTERING_BATCH_COUNT = 8


class ViewpointOutput(NamedTuple):
    """M detections for each of B crops and T targets, by descending score."""

    scores: Tensor
    """(B, T, M)"""
    boxes: Tensor
    """(B, T, M, 2, 2) in crop pixels."""
    sides: Tensor
    """(B, T, M, 3): view directions in the body frame, which encode azimuth and elevation."""
    ups: Tensor
    """(B, T, M, 2): the cosine and sine of the roll angle."""
    log_radii: Tensor
    """(B, T, M), of the bounding sphere in crop pixels, which gives the range with any camera."""


class ViewpointNetwork(Network):
    outputs = ViewpointOutput
    settings: ViewpointSettings
    anchors: Tensor
    """(A, 4), as from `Viewpoints.to_anchor_space`."""

    def __init__(
        self, targets: Sequence[Target], settings: ViewpointSettings, weights: str = "none"
    ) -> None:
        super().__init__(targets, settings)
        self.backbone = Backbone(settings, weights)
        width = settings.width
        fine_channels, coarse_channels = self.backbone.channels[-2:]
        self.pass_through = nn.Sequential(
            make_conv_batch_norm(fine_channels, width // 4, 1), nn.PixelUnshuffle(2)
        )
        self.narrow = make_conv_batch_norm(coarse_channels, width, 1)
        self.blend = make_conv_batch_norm(width + width // 4 * 4, width, 3)
        self._field_sizes = (1, len(targets), 2, 2, 3, 2, 1)
        self.grid_head = nn.Conv2d(width, settings.anchors * sum(self._field_sizes), 1)
        nn.init.normal_(self.grid_head.weight, std=1e-3)
        uniform_anchors = np.pad(sample_fibonacci_sphere(settings.anchors), ((0, 0), (0, 1)))
        self.register_buffer("anchors", torch.from_numpy(uniform_anchors).float())
        self._label_encoder = ViewpointLabelEncoder(targets)

    def initialize_from_data(self, batches: Iterable[Batch]) -> None:
        """With `cluster`, set the anchors to the k-means centroids of the visible instances."""
        if not self.settings.cluster:
            return
        views = []
        for batch in islice(batches, _CLUSTERING_BATCH_COUNT):
            crop_size = batch.images.shape[-1]
            is_visible = batch.is_valid & (compute_truncation_weight(batch.boxes, crop_size) > 0)
            views.append(self._label_encoder(batch).to_anchor_space(crop_size)[is_visible])
        points = torch.cat(views).cpu().numpy()
        if len(points) >= len(self.anchors):
            centroids, _ = kmeans(points, len(self.anchors), seed=0)
            self.anchors[: len(centroids)] = torch.from_numpy(centroids)

    def forward(self, crops: Tensor, target_indices: Tensor) -> ViewpointOutput:
        predictions = self._predict_anchors(crops)
        objectness = predictions.objectness_logits.sigmoid()
        if self.settings.normalize:
            total = objectness.sum(dim=2, keepdim=True).clamp(max=1)
            objectness = total * objectness / objectness.amax(dim=2, keepdim=True).clamp(min=1e-30)
        scores = objectness[..., None] * predictions.class_logits.softmax(dim=3)
        scores = scores.flatten(1, 2).transpose(1, 2)
        scores, top_anchors = scores.topk(min(_MAX_DETECTION_COUNT, int(scores.shape[2])))
        crop_indices = torch.arange(scores.shape[0], device=scores.device)[:, None, None]
        fields = predictions.boxes, *predictions.viewpoints
        return ViewpointOutput(
            scores, *(field.flatten(1, 2)[crop_indices, top_anchors] for field in fields)
        )

    def compute_loss(self, batch: Batch) -> dict[str, Tensor]:
        predictions = self._predict_anchors(batch.images)
        with disable_autocast(batch.images):
            return compute_loss_terms(predictions, self._label_encoder(batch), self.anchors, batch)

    def _predict_anchors(self, crops: Tensor) -> AnchorPredictions:
        crop_size = int(crops.shape[-1])
        *_, fine, coarse = self.backbone(crops)
        merged = torch.cat([self.pass_through(fine), self.narrow(coarse)], dim=1).relu()
        features = self.blend(merged).relu()
        with disable_autocast(crops):
            grid = flatten_cells(self.grid_head(features.float()))
        cell_centers = compute_cell_center_grid(crop_size, CELL_STRIDE, grid)[:, None]
        grid = grid.reshape(-1, len(cell_centers), len(self.anchors), sum(self._field_sizes))
        logits, class_logits, offsets, log_extents, directions, rolls, log_scales = grid.split(
            self._field_sizes, dim=3
        )
        log_radii = log_scales + self.anchors[:, 3:] + math.log(PRIOR_RADIUS_FRACTION * crop_size)
        centers = cell_centers + CELL_STRIDE * offsets
        half_sizes = (log_radii + log_extents).clamp(max=9).exp()
        return AnchorPredictions(
            logits[..., 0] + _PRIOR_LOGIT,
            class_logits,
            torch.stack([centers - half_sizes, centers + half_sizes], dim=3),
            Viewpoints(directions + self.anchors[:, :3], rolls, log_radii[..., 0]),
        )

"""A short descriptor of a crop, and the templates nearest to it, after Wohlhart and Lepetit."""

from collections.abc import Iterable, Sequence

import torch
from torch import Tensor, nn

from earthshine.data_pipeline.batch import Batch
from earthshine.geometry.array_ops import stack_with_cyclic_padding
from earthshine.methods.descriptor.labels import (
    ViewPoses,
    compute_pose_distances,
    encode_views,
    sample_proxy_views,
)
from earthshine.methods.descriptor.loss import compute_triplet_and_pair_losses
from earthshine.methods.descriptor.settings import DescriptorSettings
from earthshine.methods.descriptor.templates import TemplateIndex, TemplateMatches
from earthshine.networks.backbones import Backbone
from earthshine.networks.base import Network
from earthshine.networks.input_normalization import EXTRA_CHANNELS, normalize_crops
from earthshine.networks.tensor_ops import compute_weighted_mean, disable_autocast
from earthshine.targets.target import Target

_HIDDEN_WIDTH = 256
_SYMMETRY_STEPS_PER_REVOLUTION = 72
_CLASS_ENCODING_SIZE = 32


class DescriptorNetwork(Network):
    outputs = TemplateMatches
    settings: DescriptorSettings
    _symmetries: Tensor
    """(target, S, 3, 3)"""

    def __init__(
        self, targets: Sequence[Target], settings: DescriptorSettings, weights: str = "none"
    ) -> None:
        super().__init__(targets, settings)
        is_small = settings.backbone == "small"
        self.backbone = _WohlhartBackbone(settings) if is_small else Backbone(settings, weights)
        with torch.no_grad():
            blank_crop = torch.zeros(1, settings.channels, settings.crop, settings.crop)
            feature_count = self.backbone.eval()(blank_crop)[-1].numel()
        self.head = nn.Sequential(
            nn.Flatten(),
            nn.Linear(feature_count, _HIDDEN_WIDTH),
            nn.BatchNorm1d(_HIDDEN_WIDTH),
            nn.ReLU(),
            nn.Linear(_HIDDEN_WIDTH, settings.size),
        )
        self.templates = TemplateIndex(settings.size)
        self.atlas = _ProxyEmbedding(settings.size)
        transforms = [
            target.symmetry.sample_transforms(_SYMMETRY_STEPS_PER_REVOLUTION) for target in targets
        ]
        rotations = torch.from_numpy(stack_with_cyclic_padding(transforms)[..., :3, :3]).float()
        self.register_buffer("_symmetries", rotations, persistent=False)
        self.train()

    def embed_crops(self, crops: Tensor) -> Tensor:
        """Return the descriptors (B, size) of `crops`."""
        return self.head(self.backbone(crops)[-1]).float()

    def forward(self, crops: Tensor, target_indices: Tensor) -> TemplateMatches:
        return self.templates(self.embed_crops(crops))

    def compute_loss(self, batch: Batch) -> dict[str, Tensor]:
        """Crop `i` and crop `i + B / 2` of `batch` are each other's positives."""
        descriptors = self.embed_crops(batch.images)
        with disable_autocast(descriptors):
            views = encode_views(batch)
            symmetries = self._symmetries[views.target_indices]
            indices = torch.arange(len(descriptors), device=descriptors.device)
            losses = {}
            distances = compute_pose_distances(views, symmetries, views)
            losses["triplet"], losses["pair"] = compute_triplet_and_pair_losses(
                descriptors, descriptors, distances, indices.roll(len(indices) // 2)
            )
            # A batch has few hard negatives. Embedded poses add thousands, and need no images.
            proxies = sample_proxy_views(views, symmetries)
            distances = compute_pose_distances(views, symmetries, proxies)
            losses["proxy_triplet"], losses["proxy_pair"] = compute_triplet_and_pair_losses(
                descriptors, self.atlas.embed_views(proxies), distances, indices
            )
        return {name: compute_weighted_mean(losses[name], batch.sample_weights) for name in losses}

    @property
    def finalization_crop_count(self) -> int:
        return self.settings.templates

    @torch.no_grad()
    def finalize_from_data(self, batches: Iterable[Batch]) -> None:
        """Build the template database from the crops of `batches`."""
        self.eval()
        self.templates.replace(
            (self.embed_crops(batch.images), *encode_views(batch)) for batch in batches
        )


class _ProxyEmbedding(nn.Sequential):
    """An MLP from a target index and a rotation to a descriptor. Only training uses it."""

    def __init__(self, descriptor_size: int) -> None:
        super().__init__(
            nn.Linear(9 + _CLASS_ENCODING_SIZE, _HIDDEN_WIDTH),
            nn.GELU(),
            nn.Linear(_HIDDEN_WIDTH, _HIDDEN_WIDTH),
            nn.GELU(),
            nn.Linear(_HIDDEN_WIDTH, descriptor_size),
        )

    def embed_views(self, views: ViewPoses) -> Tensor:
        # A sinusoidal encoding has no weights for each class, so `enrol` can add classes.
        device = views.rotations.device
        frequencies = torch.arange(1, _CLASS_ENCODING_SIZE + 1, device=device).sqrt()
        class_encoding = ((views.target_indices[:, None] + 1) * frequencies * 7).sin()
        return 4 * self(torch.cat([4 * views.rotations.flatten(1), class_encoding], dim=1))


class _WohlhartBackbone(nn.Sequential):
    """The paper's two convolutions."""

    def __init__(self, settings: DescriptorSettings) -> None:
        super().__init__(
            nn.Conv2d(settings.channels + EXTRA_CHANNELS, 16, 8),
            nn.ReLU(),
            nn.MaxPool2d(2),
            nn.Conv2d(16, 7, 5),
            nn.ReLU(),
            nn.MaxPool2d(2),
        )

    def forward(self, crops: Tensor) -> list[Tensor]:
        return [super().forward(normalize_crops(crops))]

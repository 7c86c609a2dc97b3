"""timm backbones and their pretrained weights, as feature maps at strides 4, 8, 16 and 32."""

from typing import Any

import timm
import torch
from torch import Tensor, nn
from torch.nn import functional

from earthshine.common.errors import UserError
from earthshine.common.progress import suppress_logging
from earthshine.networks.input_normalization import EXTRA_CHANNELS, normalize_crops
from earthshine.networks.pretrained import fetch_hub_weights
from earthshine.networks.settings import NetworkSettings
from earthshine.networks.tensor_ops import disable_autocast

STRIDES = (4, 8, 16, 32)
_PATCH_STRIDE = 16
_TIMM_OPTIONS: dict[str, dict[str, Any]] = {
    "hrnet": {"feature_location": ""},  # the branch outputs, without the classifier's layers
    "vit": {"dynamic_img_size": True, "out_indices": len(STRIDES)},
}


class Backbone(nn.Module):
    """Maps unnormalized crops (B, C, S, S) to a feature map at each of `STRIDES`.

    `channels` holds the channel counts of those maps.
    """

    def __init__(self, settings: NetworkSettings, weights: str = "none") -> None:
        super().__init__()
        self.model = _create_timm_model(
            settings.backbone, settings.channels + EXTRA_CHANNELS, weights
        )
        strides = self.model.feature_info.reduction()
        channels = self.model.feature_info.channels()
        self._is_vit = strides == strides[:1] * len(STRIDES)
        if not self._is_vit and not set(STRIDES) <= set(strides):
            raise UserError(
                f"backbone {settings.backbone} has maps at strides {strides}; "
                "choose a ViT, or one with maps at strides 4 to 32"
            )
        self._levels = range(len(STRIDES)) if self._is_vit else list(map(strides.index, STRIDES))
        self.channels = [channels[level] for level in self._levels]

    def forward(self, crops: Tensor) -> list[Tensor]:
        with disable_autocast(crops):
            inputs = normalize_crops(crops).contiguous(memory_format=torch.channels_last)
        maps = self._compute_transformer_maps(inputs) if self._is_vit else self.model(inputs)
        return [maps[level] for level in self._levels]

    def dilate_fusions(self, dilation: int) -> None:
        """Dilate the 3x3, stride-2 convolutions by which HRNet's branches feed coarser ones."""
        layers = [
            layer
            for name, layer in self.model.named_modules()
            if "fuse_layers" in name and isinstance(layer, nn.Conv2d) and layer.stride == (2, 2)
        ]
        if not layers:
            raise UserError(f"dilation={dilation} needs an HRNet backbone; set it to 1")
        for layer in layers:
            layer.dilation = layer.padding = (dilation, dilation)

    def _compute_transformer_maps(self, inputs: Tensor) -> list[Tensor]:
        """A ViT keeps one resolution, so its last four blocks are resampled to the strides."""
        crop_size = inputs.shape[-1]
        patch_size = self.model.feature_info.reduction(0)
        maps = self.model(resize_feature_maps(inputs, crop_size // _PATCH_STRIDE * patch_size))
        return [
            resize_feature_maps(feature_map, crop_size // stride)
            for feature_map, stride in zip(maps, STRIDES, strict=True)
        ]


def resize_feature_maps(maps: Tensor, size: int) -> Tensor:
    return functional.interpolate(maps, (size, size), mode="bilinear")


def _create_timm_model(name: str, in_channels: int, weights: str) -> Any:
    """`weights` is `hub`, `none` or a file of the timm model's weights."""
    if not timm.is_model(name):
        raise UserError(f"backbone: timm has no model '{name}'; see timm.list_models()")
    weights = fetch_hub_weights(name) if weights == "hub" else weights
    try:
        with suppress_logging("timm"):  # it warns of the classifier's weights, which are unused
            return timm.create_model(
                name,
                features_only=True,
                in_chans=in_channels,
                pretrained=weights != "none",
                pretrained_cfg_overlay=None if weights == "none" else {"file": weights},
                **_TIMM_OPTIONS.get(name.partition("_")[0], {}),
            )
    except Exception as error:  # the weight loaders raise many exception types
        reason = str(error).partition("\n")[0]
        raise UserError(f"weights={weights}: cannot build {name} from that ({reason})") from error

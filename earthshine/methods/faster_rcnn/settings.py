"""The `faster_rcnn.*` settings."""

from typing import Literal

from earthshine.networks.settings import CropSize, NetworkSettings


class FasterRcnnSettings(NetworkSettings):
    backbone: str = "hrnet_w18.ms_aug_in1k"
    crop: CropSize = 768
    pyramid: Literal["pooled", "top_down"] = "pooled"
    """`pooled` merges all maps at the finest stride and average-pools; `top_down` is an FPN."""

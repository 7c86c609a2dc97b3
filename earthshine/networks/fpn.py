"""A feature pyramid decoder, which merges a backbone's maps from the coarsest to a finer one."""

from collections.abc import Sequence
from itertools import pairwise

from torch import Tensor, nn
from torch.nn import functional


class FpnDecoder(nn.Module):
    def __init__(self, channels: Sequence[int], widths: Sequence[int]) -> None:
        """`channels` (input) and `widths` (output) are channel counts from fine to coarse.

        Both end at the coarsest map, and only the last `len(widths)` maps are decoded.
        """
        super().__init__()
        widths = widths[::-1]
        pairs = zip(channels[::-1], widths, strict=False)
        self.laterals = nn.ModuleList(make_conv_batch_norm(*pair, 1) for pair in pairs)
        self.narrow = nn.ModuleList(make_conv_batch_norm(*pair, 1) for pair in pairwise(widths))
        self.blend = nn.ModuleList(make_conv_batch_norm(width, width, 3) for width in widths)

    def forward(self, maps: Sequence[Tensor]) -> Tensor:
        return self.decode_levels(maps)[0]

    def decode_levels(self, maps: Sequence[Tensor]) -> list[Tensor]:
        """Return one map for each of `widths`, from fine to coarse."""
        levels: list[Tensor] = []
        for index, lateral in enumerate(self.laterals):
            features = lateral(maps[-1 - index])
            if index:
                top_down = self.narrow[index - 1](levels[0])
                top_down = functional.interpolate(top_down, scale_factor=2, mode="bilinear")
                features = features + top_down
            levels.insert(0, self.blend[index](features.relu()).relu_())
        return levels


def make_conv_batch_norm(in_channels: int, out_channels: int, kernel_size: int) -> nn.Module:
    """Return a convolution that keeps the map's size, followed by batch normalization."""
    padding = kernel_size // 2
    convolution = nn.Conv2d(in_channels, out_channels, kernel_size, padding=padding, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(out_channels))

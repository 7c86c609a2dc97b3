"""Output layers for a network that serves several targets."""

from torch import Tensor, nn


class PerTargetHead(nn.Linear):
    """A 1x1 convolution with one set of weights per target. A crop computes only its target's."""

    def __init__(self, in_channels: int, out_channels: int, target_count: int) -> None:
        super().__init__(in_channels, target_count * out_channels)
        self._out_channels = out_channels

    def forward(self, features: Tensor, target_indices: Tensor) -> Tensor:  # type: ignore[override]
        """Map `features` (B, in_channels, S, S) to (B, out_channels, S, S)."""
        weights = self.weight.reshape(-1, self._out_channels, self.in_features)[target_indices]
        biases = self.get_parameter("bias").reshape(-1, self._out_channels, 1)[target_indices]
        size = int(features.shape[-1])
        return (weights @ features.flatten(2) + biases).reshape(-1, self._out_channels, size, size)

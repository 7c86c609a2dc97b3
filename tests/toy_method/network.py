from typing import NamedTuple

from torch import Tensor, nn

from earthshine.networks.base import Network


class ToyOutput(NamedTuple):
    poses: Tensor
    """(B, 3, 4): the first three rows of `body_to_camera`."""


class ToyNetwork(Network):
    outputs = ToyOutput

    def __init__(self, targets, settings, weights="none"):
        super().__init__(targets, settings)
        self.regressor = nn.Linear(1, 12)

    def forward(self, crops, target_indices):
        intensities = crops.clamp(min=0).mean(dim=(2, 3))
        return ToyOutput(self.regressor(intensities).reshape(-1, 3, 4))

    def compute_loss(self, batch):
        (poses,) = self(batch.images, batch.target_indices[:, 0])
        residuals = poses - batch.body_to_camera[:, 0, :3].float()
        return {"pose": self.settings.loss_scale * residuals.square().mean()}

from earthshine.networks.settings import CropSize, NetworkSettings


class ToySettings(NetworkSettings):
    backbone: str = "none"
    crop: CropSize = 64
    loss_scale: float = 1

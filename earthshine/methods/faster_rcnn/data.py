"""The training data of the `faster_rcnn` method, which searches as `detector` does."""

from earthshine.data_pipeline.data_spec import DataSpec
from earthshine.methods.detector.data import TILED_DETECTION_DATA
from earthshine.networks.settings import NetworkSettings


def create_data_spec(settings: NetworkSettings) -> DataSpec:
    return TILED_DETECTION_DATA

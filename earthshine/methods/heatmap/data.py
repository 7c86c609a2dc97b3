"""The training data of the `heatmap` method: tight crops of single instances."""

from earthshine.data_pipeline.data_spec import DataSpec
from earthshine.networks.settings import NetworkSettings


def create_data_spec(settings: NetworkSettings) -> DataSpec:
    return DataSpec()

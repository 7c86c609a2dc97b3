"""The randomization parameters that were in effect in a training, for `diagnose` to advise on."""

from collections.abc import Sequence

from earthshine.dataset_tools.formats.protocols import DatasetReader
from earthshine.inference.image_statistics import ParameterRanges
from earthshine.randomizers.distributions import Distribution
from earthshine.training.settings import TrainSettings


def list_parameter_ranges(
    readers: Sequence[DatasetReader], settings: TrainSettings
) -> ParameterRanges:
    """Return each parameter's range by its key. One that another setting overrides is left out."""
    datasets = [reader.rendered_dataset for reader in readers]
    manifests = [dataset.manifest for dataset in datasets if dataset is not None]
    group = "look" if manifests and settings.relight else "finished_look"
    randomizer = getattr(settings, group)
    parameters = {
        f"{group}.{name}": value for name, value in randomizer if isinstance(value, Distribution)
    }
    if randomizer.mono:
        del parameters[f"{group}.saturation"]
    if manifests and not manifests[0].poses:
        pose = manifests[0].recipe.pose
        name = "apparent_size" if pose.range_m is None else "range_m"
        parameters[f"pose.{name}"] = getattr(pose, name)
    return {key: (value.low, value.high) for key, value in parameters.items()}

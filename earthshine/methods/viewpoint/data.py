"""The training data of the `viewpoint` method: whole images, optionally balanced by view."""

from collections.abc import Sequence

import numpy as np

from earthshine.data_pipeline.crop_samplers import sample_whole_image_crops
from earthshine.data_pipeline.data_spec import DETECTION_BACKGROUNDS, DataSpec
from earthshine.data_pipeline.index_samplers import sample_independent_indices
from earthshine.data_pipeline.sample_table import SampleTable
from earthshine.geometry.array_ops import Array
from earthshine.geometry.viewpoint import compute_azimuths_and_elevations
from earthshine.imaging.resample import OVERSAMPLING
from earthshine.methods.viewpoint.settings import ViewpointSettings
from earthshine.targets.target import Target

_AZIMUTH_BIN_COUNT = 12


def create_data_spec(settings: ViewpointSettings) -> DataSpec:
    return DataSpec(
        crop_sampler=sample_whole_image_crops,
        index_sampler=sample_class_balanced if settings.balance else sample_independent_indices,
        background_only_fraction=0.02,
        backgrounds=DETECTION_BACKGROUNDS,
        whole_image_scale=OVERSAMPLING,
        batch_scale=0.25,
    )


def sample_class_balanced(
    table: SampleTable, targets: Sequence[Target], count: int, rng: np.random.Generator
) -> Array:
    """Draw samples by the mean inverse frequency of their instances' (target, azimuth) classes."""
    indices = range(len(table))
    instance_counts = [len(table.target_indices[index]) for index in indices]
    target_indices = np.concatenate([table.target_indices[index] for index in indices])
    directions = np.concatenate([table.view_directions[index] for index in indices])
    azimuths, _ = compute_azimuths_and_elevations(directions)
    azimuth_bins = np.floor(azimuths / (2 * np.pi) * _AZIMUTH_BIN_COUNT) % _AZIMUTH_BIN_COUNT
    classes = target_indices * _AZIMUTH_BIN_COUNT + azimuth_bins.astype(int)
    inverse_frequencies = 1 / np.bincount(classes)[classes]
    sums = np.bincount(np.repeat(indices, instance_counts), inverse_frequencies)
    return table.sample_indices(count, rng, sums / instance_counts)

"""The training data of the `detector` method: the crops that a tiled search takes."""

from functools import partial

from earthshine.data_pipeline.crop_samplers import sample_detection_crops
from earthshine.data_pipeline.data_spec import DETECTION_BACKGROUNDS, DataSpec
from earthshine.methods.tiled_detection import REFINEMENT_CROP_MARGIN
from earthshine.networks.settings import NetworkSettings

TILED_DETECTION_DATA = DataSpec(
    crop_sampler=partial(sample_detection_crops, refinement_margin=REFINEMENT_CROP_MARGIN),
    background_only_fraction=0.2,
    backgrounds=DETECTION_BACKGROUNDS,
    whole_image_scale=3,
)


def create_data_spec(settings: NetworkSettings) -> DataSpec:
    return TILED_DETECTION_DATA

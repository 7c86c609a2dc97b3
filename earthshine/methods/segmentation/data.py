"""The training data of the `segmentation` method: crops with instance masks."""

from dataclasses import replace

import numpy as np

from earthshine.data_pipeline.crop_samplers import AnchorInstances, sample_instance_crops
from earthshine.data_pipeline.data_spec import DataSpec
from earthshine.data_pipeline.planes import INSTANCE_IDS
from earthshine.geometry.array_ops import Array
from earthshine.geometry.crop_camera import CropCameras
from earthshine.methods.detector.data import TILED_DETECTION_DATA
from earthshine.methods.segmentation.settings import SegmentationSettings


def create_data_spec(settings: SegmentationSettings) -> DataSpec:
    if not settings.whole_images:
        return DataSpec(label_planes=(INSTANCE_IDS,))
    return replace(
        TILED_DETECTION_DATA,
        crop_sampler=sample_mixed_crops,
        validation_crop_sampler=sample_instance_crops,
        background_only_fraction=0.1,
        label_planes=(INSTANCE_IDS,),
    )


def sample_mixed_crops(
    anchors: AnchorInstances, size: int, rng: np.random.Generator
) -> tuple[CropCameras, Array]:
    """Return half instance crops and half detection crops, as the network does both jobs."""
    half = anchors.crop_count // 2
    tight, tight_bounds = sample_instance_crops(anchors.select_rows(np.s_[:half]), size, rng)
    sample_detection_crops = TILED_DETECTION_DATA.crop_sampler
    wide, wide_bounds = sample_detection_crops(anchors.select_rows(np.s_[half:]), size, rng)
    homographies = np.concatenate([tight.homography, wide.homography])
    focal_lengths = np.concatenate([tight.focal, wide.focal])
    bounds = np.concatenate([tight_bounds, wide_bounds])
    return CropCameras(homographies, focal_lengths, size), bounds

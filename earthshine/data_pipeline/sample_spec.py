"""The size, extent and planes of the samples that a network's cache holds."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from earthshine.data_pipeline.cached_samples import SampleSpec
from earthshine.data_pipeline.data_spec import DataSpec
from earthshine.data_pipeline.planes import ALPHA, INSTANCE_IDS, REGION_IDS, create_radiance_plane
from earthshine.imaging.resample import OVERSAMPLING

_CLUTTER_CONTEXT_SCALE = 2
_MAX_WHOLE_IMAGE_SIZE_PX = 1024


def choose_sample_spec(
    data_spec: DataSpec,
    crop_size: int,
    color_channel_count: int,
    is_single_object: bool,
    estimate_instance_size_px: Callable[[], float] = lambda: np.inf,
) -> SampleSpec:
    """Return the smallest samples that can fill the crops of `data_spec`.

    A sample of a cluttered scene gives an instance no more pixels than the images do, which is
    `estimate_instance_size_px()`. That reads labels, so it is called only when needed.
    """
    planes = [create_radiance_plane(color_channel_count), ALPHA, REGION_IDS]
    if not is_single_object:  # for the occlusion augmentation, which skips labeled images
        planes.append(replace(INSTANCE_IDS, read_image=None))
    unique_planes = {plane.name: plane for plane in (*planes, *data_spec.label_planes)}
    spec = SampleSpec(
        round(crop_size * OVERSAMPLING),
        tuple(unique_planes.values()),
        is_single_object=is_single_object,
        min_visible_fraction=data_spec.min_visible_fraction,
    )
    if is_single_object:
        return spec
    if data_spec.whole_image_scale is not None:
        max_size = max(crop_size, _MAX_WHOLE_IMAGE_SIZE_PX)
        size = min(round(data_spec.whole_image_scale * crop_size), max_size)
        return replace(spec, size=size, is_whole_image=True)
    instance_size = np.clip(estimate_instance_size_px(), crop_size / 2, crop_size * OVERSAMPLING)
    size = round(_CLUTTER_CONTEXT_SCALE * instance_size)
    return replace(spec, size=size, context_scale=_CLUTTER_CONTEXT_SCALE)

"""Checking that a BOP dataset's labels and meshes have the same unit of length."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from earthshine.common.errors import UserError
from earthshine.dataset_tools.samples import Annotation
from earthshine.geometry.camera import Camera
from earthshine.targets.bop_models import MM_PER_METER
from earthshine.targets.target import Target

_SAMPLE_COUNT = 50
_MAX_SIZE_RATIO = 5  # centimetres for millimetres give 10
_MIN_RANGE_IN_DIAMETERS = 0.1
_MIN_SIZE_PX = 0.5


class BopInstance(NamedTuple):
    annotation: Annotation
    camera: Camera
    box: Sequence[float] | None
    """`bbox_obj` (left, top, width, height) in pixels, if scene_gt_info.json gives it."""


def check_units(path: Path, target: Target, instances: Sequence[BopInstance]) -> None:
    """Raise a `UserError` if most labelled poses give `target` an impossible apparent size."""
    sample = instances[:: 1 + len(instances) // _SAMPLE_COUNT]
    if 2 * sum(_has_impossible_size(target, instance) for instance in sample) <= len(sample):
        return
    median_range = np.median(
        [np.linalg.norm(instance.annotation.body_to_camera.translation) for instance in sample]
    )
    raise UserError(
        f"{path}: cam_t_m2c puts {target.name} at a range of {median_range * MM_PER_METER:.4g} mm, "
        f"which does not fit the images of a mesh {target.mesh.diameter * MM_PER_METER:.4g} mm "
        "across; the units differ, so give both scene_gt.json and the models in millimetres"
    )


def _has_impossible_size(target: Target, instance: BopInstance) -> bool:
    annotation, camera, box = instance
    pose = annotation.body_to_camera
    size_px = np.ptp(target.project_bounding_box(pose, camera), axis=0).max()
    if box is None or min(box[2:]) <= 0:
        range_in_diameters = np.linalg.norm(pose.translation) / target.mesh.diameter
        return bool(range_in_diameters < _MIN_RANGE_IN_DIAMETERS or size_px < _MIN_SIZE_PX)
    left, top, width, height = box
    is_inside = (
        min(left, top, camera.width - 1 - left - width, camera.height - 1 - top - height) > 0
    )
    if not target.mesh.is_in_front(pose):
        return is_inside
    ratio = size_px / (max(width, height) + 1)
    # A box that reaches the image's edge may have been clipped.
    return bool(ratio < 1 / _MAX_SIZE_RATIO or (is_inside and ratio > _MAX_SIZE_RATIO))

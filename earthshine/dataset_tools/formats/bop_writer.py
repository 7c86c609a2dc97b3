"""Writing the BOP format: millimetres, ideal pinhole cameras, and scenes of numbered images."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from earthshine.common.file_io import write_json
from earthshine.dataset_tools.dataset import Dataset
from earthshine.dataset_tools.formats.protocols import DatasetWriter
from earthshine.dataset_tools.labeled_image import InstanceLabels, LabeledImage
from earthshine.geometry.array_ops import Array
from earthshine.imaging.image_io import write_image
from earthshine.targets.bop_models import (
    MM_PER_METER,
    get_object_ids,
    write_models,
)

_FRAMES_PER_SCENE = 1000
_MIN_DEPTH_SCALE_MM = 0.1

# The least loss that JPEG allows, since compression artifacts are the recipe's to add.
_JPEG_OPTIONS = (
    *(cv2.IMWRITE_JPEG_QUALITY, 100),
    *(cv2.IMWRITE_JPEG_SAMPLING_FACTOR, cv2.IMWRITE_JPEG_SAMPLING_FACTOR_444),
)


class BopWriter(DatasetWriter):
    requires_pinhole = True
    layout_version = 2  # 1 had PNG images, which would remain beside the JPEG ones

    def write_frame(self, labeled_image: LabeledImage, dataset: Dataset, directory: Path) -> Any:
        sequence_length = dataset.manifest.recipe.sequence.frames
        scene_length = sequence_length if sequence_length > 1 else _FRAMES_PER_SCENE
        scene, image_id = divmod(labeled_image.frame, scene_length)
        split, image_pattern = _choose_layout(dataset)
        scene_directory = directory / split / f"{scene:06d}"
        object_ids = get_object_ids(dataset.targets)
        image_path = scene_directory / image_pattern.format(image_id)
        options = _JPEG_OPTIONS if image_path.suffix == ".jpg" else ()
        write_image(image_path, labeled_image.image, options)
        depth_scale = _choose_depth_scale(float(labeled_image.depth.max()))
        depth = np.round(labeled_image.depth * np.float32(MM_PER_METER / depth_scale)).astype(
            np.uint16
        )
        write_image(scene_directory / "depth" / f"{image_id:06d}.png", depth)
        for index, instance in enumerate(labeled_image.instances):
            for kind, mask in (("mask", instance.mask), ("mask_visib", instance.visible_mask)):
                write_image(
                    scene_directory / kind / f"{image_id:06d}_{index:06d}.png", mask * np.uint8(255)
                )
        camera = labeled_image.camera
        return {
            "scene": scene,
            "number": image_id,
            "camera": camera.model_dump(exclude={"distortion"}) | {"depth_scale": depth_scale},
            "scene_camera": {"cam_K": camera.matrix.ravel().tolist(), "depth_scale": depth_scale},
            "scene_gt": [
                _build_scene_gt_entry(instance, object_ids[instance.row["target"]])
                for instance in labeled_image.instances
            ],
            "scene_gt_info": [
                _build_scene_gt_info_entry(instance) for instance in labeled_image.instances
            ],
        }

    def write_index(self, records: Sequence[Any], dataset: Dataset, directory: Path) -> None:
        write_models(directory, dataset.targets)
        write_json(directory / "camera.json", records[0]["camera"])
        split, _ = _choose_layout(dataset)
        scenes = defaultdict(list)
        for record in records:
            scenes[record["scene"]].append(record)
        for scene, frames in scenes.items():
            for name in ("scene_camera", "scene_gt", "scene_gt_info"):
                content = {frame["number"]: frame[name] for frame in frames}
                write_json(directory / split / f"{scene:06d}" / f"{name}.json", content)


def _choose_layout(dataset: Dataset) -> tuple[str, str]:
    """Return the split's name, and the pattern of an image's path within its scene.

    bop_toolkit reads `rgb` as JPEG in a `pbr` split and as PNG in any other. JPEG holds 8 bits.
    """
    photometric = dataset.manifest.recipe.look
    if photometric.channels == 1:
        return "train_pbr", "gray/{:06d}.png"
    return (
        ("train_pbr", "rgb/{:06d}.jpg")
        if photometric.bits == 8
        else ("train_synt", "rgb/{:06d}.png")
    )


def _choose_depth_scale(max_depth_m: float) -> float:
    """Return millimetres per step: the smallest power of ten at which 16 bits hold the range."""
    return float(
        10 ** np.ceil(np.log10(max(max_depth_m * MM_PER_METER / 65_000, _MIN_DEPTH_SCALE_MM)))
    )


def _build_scene_gt_entry(instance: InstanceLabels, object_id: int) -> dict[str, Any]:
    return {
        "cam_R_m2c": instance.body_to_camera.rotation.ravel().tolist(),
        "cam_t_m2c": (instance.body_to_camera.translation * MM_PER_METER).tolist(),
        "obj_id": object_id,
    }


def _build_scene_gt_info_entry(instance: InstanceLabels) -> dict[str, Any]:
    visible_count = int(instance.visible_mask.sum())
    in_image_count = int(instance.mask.sum())
    fraction = instance.visible_fraction
    return {
        "bbox_obj": _to_bop_box(instance.box if visible_count else None),
        "bbox_visib": _to_bop_box(instance.visible_box),
        "px_count_all": round(visible_count / fraction) if fraction else in_image_count,
        "px_count_valid": in_image_count,
        "px_count_visib": visible_count,
        "visib_fract": fraction,
    }


def _to_bop_box(edges: Array | None) -> list[int]:
    """Return left, top, width and height, measured between the outermost pixels in `edges`."""
    if edges is None:
        return [-1] * 4
    first, last = np.ceil(edges[0]), np.floor(edges[1])
    return np.r_[first, (last - first).clip(min=0)].astype(int).tolist()

"""COCO: boxes, run-length masks and keypoints. Pixel corners are at integers."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from pycocotools import mask as run_lengths

from earthshine.common.file_io import write_json
from earthshine.dataset_tools.dataset import Dataset
from earthshine.dataset_tools.formats.protocols import DatasetWriter
from earthshine.dataset_tools.labeled_image import InstanceLabels, LabeledImage
from earthshine.dataset_tools.splits import SPLITS, get_frame_split
from earthshine.geometry.array_ops import Array
from earthshine.imaging.image_io import write_image


class CocoWriter(DatasetWriter):
    def write_frame(self, labeled_image: LabeledImage, dataset: Dataset, directory: Path) -> Any:
        name = f"{labeled_image.frame:06d}.png"
        camera = labeled_image.camera
        write_image(directory / "images" / name, labeled_image.image)
        image = {"id": labeled_image.frame + 1, "file_name": name}
        visible_instances = [
            instance for instance in labeled_image.instances if instance.visible_box is not None
        ]
        return {
            "split": get_frame_split(dataset, labeled_image.frame),
            "image": image | {"width": camera.width, "height": camera.height},
            "annotations": [
                {"image_id": image["id"]} | _build_annotation(instance)
                for instance in visible_instances
            ],
        }

    def write_index(self, records: Sequence[Any], dataset: Dataset, directory: Path) -> None:
        annotations = (annotation for record in records for annotation in record["annotations"])
        for number, annotation in enumerate(annotations, start=1):
            annotation["id"] = number
        categories = [
            {"id": number, "name": target.name, "supercategory": "target", "skeleton": []}
            | {"keypoints": [str(index) for index in range(len(target.keypoints))]}
            for number, target in enumerate(dataset.targets, start=1)
        ]
        records_by_split = {
            split: [record for record in records if record["split"] == split] for split in SPLITS
        }
        for name, subset in {"annotations": records, **records_by_split}.items():
            content = {
                "info": {"description": "Rendered with Earthshine"},
                "licenses": [],
                "categories": categories,
                "images": [record["image"] for record in subset],
                "annotations": [
                    annotation for record in subset for annotation in record["annotations"]
                ],
            }
            write_json(directory / f"{name}.json", content, indent=None)


def get_keypoints_with_visibility(instance: InstanceLabels) -> Array:
    """Return (K, 3): x and y in COCO's pixels, and the visibility flag. All 0 if out of frame."""
    rows = np.column_stack([instance.keypoints + 0.5, instance.keypoint_flags])
    return np.where(instance.keypoints_in_frame[:, None], rows, 0)


def _build_annotation(instance: InstanceLabels) -> dict[str, Any]:
    mask = run_lengths.encode(np.asfortranarray(instance.visible_mask, np.uint8))
    keypoints = get_keypoints_with_visibility(instance).round(3).tolist()
    return {
        "category_id": instance.row["target"] + 1,
        "iscrowd": 0,
        "bbox": run_lengths.toBbox(mask).tolist(),
        "area": int(run_lengths.area(mask)),
        "segmentation": {"size": mask["size"], "counts": mask["counts"].decode()},
        "keypoints": [number for x, y, flag in keypoints for number in (x, y, int(flag))],
        "num_keypoints": int(instance.keypoints_in_frame.sum()),
    }

"""Writing the SPEED+ format: one synthetic domain, with a label file for each split."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from earthshine.common.errors import UserError
from earthshine.common.file_io import write_json
from earthshine.dataset_tools.dataset import Dataset
from earthshine.dataset_tools.formats.protocols import DatasetWriter
from earthshine.dataset_tools.formats.speed import PIXEL_PITCH_M, POSITION_KEY, QUATERNION_KEY
from earthshine.dataset_tools.labeled_image import LabeledImage
from earthshine.dataset_tools.labels import CAMERA_COLUMNS
from earthshine.dataset_tools.splits import SPLITS, get_frame_split
from earthshine.geometry.camera import Camera
from earthshine.imaging.image_io import write_image
from earthshine.targets.target_io import save_target_with_mesh

_DOMAIN = "synthetic"
_MULTIPLE_CAMERAS_MESSAGE = (
    "--to speed: the format has one camera, so set lens=off and use no geometric augment"
)


class SpeedWriter(DatasetWriter):
    def check_dataset(self, dataset: Dataset) -> None:
        labels = dataset.columns("instance", *CAMERA_COLUMNS)
        if len(dataset.targets) > 1 or labels["instance"].any():
            raise UserError("--to speed: the format has one target in each image; use bop or coco")
        if labels["fx"].nunique() > 1 or len(set(map(tuple, labels["distortion"]))) > 1:
            raise UserError(_MULTIPLE_CAMERAS_MESSAGE)

    def write_frame(self, labeled_image: LabeledImage, dataset: Dataset, directory: Path) -> Any:
        suffix = "jpg" if labeled_image.image.itemsize == 1 else "png"
        name = f"img{labeled_image.frame + 1:06d}.{suffix}"
        write_image(directory / _DOMAIN / "images" / name, labeled_image.image)
        pose = labeled_image.instances[0].body_to_camera
        return {
            "split": get_frame_split(dataset, labeled_image.frame),
            "camera": labeled_image.camera.model_dump(mode="json"),
            "label": {
                "filename": name,
                QUATERNION_KEY: pose.quaternion.elements.tolist(),
                POSITION_KEY: pose.translation.tolist(),
            },
        }

    def write_index(self, records: Sequence[Any], dataset: Dataset, directory: Path) -> None:
        camera, *other_cameras = (Camera(**record["camera"]) for record in records)
        if any(not np.allclose(other.matrix, camera.matrix) for other in other_cameras):
            raise UserError(_MULTIPLE_CAMERAS_MESSAGE)
        write_json(directory / "camera.json", _serialize_camera(camera))
        save_target_with_mesh(dataset.targets[0], directory / "target.yaml")
        for split in SPLITS:
            if labels := [record["label"] for record in records if record["split"] == split]:
                write_json(directory / _DOMAIN / f"{split}.json", labels)


def _serialize_camera(camera: Camera) -> dict[str, Any]:
    return {
        "Nu": camera.width,
        "Nv": camera.height,
        "ppx": PIXEL_PITCH_M,
        "ppy": PIXEL_PITCH_M,
        "fx": camera.fx * PIXEL_PITCH_M,
        "fy": camera.fy * PIXEL_PITCH_M,
        "ccx": camera.cx,
        "ccy": camera.cy,
        "cameraMatrix": camera.matrix.tolist(),
        "distCoeffs": [*camera.distortion, *[0] * (5 - len(camera.distortion))],
    }

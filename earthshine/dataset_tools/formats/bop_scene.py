"""The labels, cameras and image files of one BOP scene."""

from collections.abc import Sequence
from functools import cached_property, lru_cache, partial
from pathlib import Path
from typing import Any

import numpy as np
import scipy  # its subpackages load on first use
from PIL import Image

from earthshine.common.errors import UserError, wrap_parse_errors
from earthshine.common.yaml_io import parse_json
from earthshine.dataset_tools.formats.bop_layout import CAMERA_FILE, LABEL_FILE
from earthshine.dataset_tools.formats.bop_targets import ImageId
from earthshine.dataset_tools.formats.bop_units import BopInstance
from earthshine.dataset_tools.formats.label_images import load_checked_image
from earthshine.dataset_tools.samples import Annotation, ImageSample
from earthshine.geometry.array_ops import Array
from earthshine.geometry.camera import Camera
from earthshine.geometry.camera_io import check_intrinsics
from earthshine.geometry.pose import Pose
from earthshine.targets.bop_models import MM_PER_METER

_EXPECTED_IMAGE_FORMATS = "a JPEG, PNG or TIFF image"
_MAX_SKEW_PX = 0.1


class BopScene:
    """Files are read on first use. An `image_id` is the number of an image within the scene."""

    def __init__(self, directory: Path) -> None:
        self.directory = directory
        self._cameras_by_image: dict[int, Camera] = {}

    @cached_property
    def object_ids(self) -> dict[int, list[int]]:
        """For each image id, the object id of each instance."""
        with wrap_parse_errors(self.directory / LABEL_FILE, "BOP labels"):
            return {
                image_id: [int(label["obj_id"]) for label in labels]
                for image_id, labels in self._labels.items()
            }

    @property
    def scene_id(self) -> int:
        if not self.directory.name.isdecimal():
            raise UserError(f"{self.directory}: a BOP scene's name is its number, such as 000002")
        return int(self.directory.name)

    @property
    def has_visibility(self) -> bool:
        return bool(self._infos)

    def get_full_id(self, image_id: int) -> ImageId:
        return self.scene_id, image_id

    def get_image_name(self, image_id: int) -> str:
        return "/".join([*self.directory.parts[-2:], f"{image_id:06d}"])

    def read_instances(self, image_id: int, object_id: int, target_index: int) -> list[BopInstance]:
        """Return the instances of one object in one image, in the order of the labels."""
        if object_id not in self.object_ids[image_id]:
            return []
        labels = self._labels[image_id]
        infos = self._infos.get(image_id) or [{}] * len(labels)
        camera = self._get_cached_camera(image_id)
        expected = f"poses for image {image_id}, each with one entry in scene_gt_info.json if any"
        with wrap_parse_errors(self.directory / LABEL_FILE, expected):
            return [
                BopInstance(_parse_label(target_index, label, info), camera, info.get("bbox_obj"))
                for label, info in zip(labels, infos, strict=True)
                if int(label["obj_id"]) == object_id
            ]

    def build_sample(self, image_id: int, annotations: Sequence[Annotation]) -> ImageSample:
        """Return the image's sample. Without `annotations`, its camera is read only on loading."""
        path = self._get_image_path(image_id)
        camera = self._get_cached_camera(image_id) if annotations else None
        # Training pickles the loaders of annotated images, so those must not hold the scene.
        load = (
            partial(load_checked_image, path, camera)
            if camera
            else partial(self._load_image, image_id)
        )
        name = self.get_image_name(image_id)
        return ImageSample(name, camera, load, annotations, path, split=self.directory.parent.name)

    def read_camera(self, image_id: int, image_path: Path) -> Camera:
        """Return the image's camera. The size is the file's, or the scene's if that is missing."""
        size = _read_image_size(image_path) if image_path.is_file() else self._default_size
        path = self.directory / CAMERA_FILE
        with wrap_parse_errors(path, f"the camera of image {image_id}"):
            return _build_camera(size, tuple(self._camera_entries[image_id]["cam_K"]), path)

    def _get_cached_camera(self, image_id: int) -> Camera:
        """All objects of an image share one read of its header."""
        if image_id not in self._cameras_by_image:
            camera = self.read_camera(image_id, self._get_image_path(image_id))
            self._cameras_by_image[image_id] = camera
        return self._cameras_by_image[image_id]

    def _load_image(self, image_id: int) -> tuple[Array, Camera]:
        return load_checked_image(self._get_image_path(image_id), self._get_cached_camera(image_id))

    def _get_image_path(self, image_id: int) -> Path:
        """Return the image's file, or where the other images suggest that it should be."""
        if path := self._image_files.get(image_id):
            return path
        example = next(iter(self._image_files.values()), self.directory / "rgb/000000.png")
        return example.with_stem(f"{image_id:06d}")

    @cached_property
    def _image_files(self) -> dict[int, Path]:
        files = [*sorted(self.directory.glob("gray/*")), *sorted(self.directory.glob("rgb/*"))]
        return {int(file.stem): file for file in files if file.stem.isdecimal()}

    @cached_property
    def _default_size(self) -> tuple[int, int]:
        if example := next(filter(Path.is_file, self._image_files.values()), None):
            return _read_image_size(example)
        path = self.directory.parent.parent / "camera.json"
        with wrap_parse_errors(
            path, f"the width and height, as {self.directory} has no images in rgb"
        ):
            camera = parse_json(path.read_bytes())
            return camera["width"], camera["height"]

    @cached_property
    def _labels(self) -> dict[int, Any]:
        return _read_by_image(self.directory / LABEL_FILE)

    @cached_property
    def _camera_entries(self) -> dict[int, Any]:
        return _read_by_image(self.directory / CAMERA_FILE)

    @cached_property
    def _infos(self) -> dict[int, Any]:
        path = self.directory / "scene_gt_info.json"
        return _read_by_image(path) if path.exists() else {}


def _parse_label(target_index: int, label: Any, info: Any) -> Annotation:
    written_rotation = np.reshape(label["cam_R_m2c"], (3, 3))
    rotation = scipy.spatial.transform.Rotation.from_matrix(written_rotation).as_matrix()
    translation = np.reshape(label["cam_t_m2c"], 3) / MM_PER_METER
    return Annotation(
        target_index,
        Pose(rotation, translation),
        visible_fraction=float(info.get("visib_fract", 1)),
        written_rotation=written_rotation,
    )


def _read_by_image(path: Path) -> dict[int, Any]:
    with wrap_parse_errors(path, "a BOP file"):
        return {int(key): entry for key, entry in parse_json(path.read_bytes()).items()}


def _read_image_size(path: Path) -> tuple[int, int]:
    with wrap_parse_errors(path, _EXPECTED_IMAGE_FORMATS), Image.open(path) as header:
        return header.size


@lru_cache(maxsize=16)
def _build_camera(size: tuple[int, int], matrix: Sequence[float], path: Path) -> Camera:
    fx, skew, cx, _, fy, cy, *_ = matrix
    width, height = size
    camera = Camera(width=width, height=height, fx=fx, fy=fy, cx=cx, cy=cy)
    if abs(skew) * height / 2 / fy > _MAX_SKEW_PX:
        raise ValueError(f"cam_K has a skew of {skew}, and only 0 is supported")
    check_intrinsics(camera, path)
    return camera

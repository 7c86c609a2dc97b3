"""A user's albumentations pipeline, and the camera that is consistent with its output."""

import os
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import cv2
import numpy as np

from earthshine.common.errors import UserError
from earthshine.geometry.array_ops import Array, to_homogeneous
from earthshine.geometry.camera import Camera
from earthshine.geometry.pose import Pose

_TOLERANCE_PX = 0.1
_CHECK_TRIAL_COUNT = 40
_VALID_PIXEL_SENTINEL = 1000  # distinguishes image pixels from those that the pipeline filled
_UNSUPPORTED_TRANSFORM_MESSAGE = (
    "augment: the pipeline {}, which no camera model can represent, so the poses would be wrong; "
    "limit geometric transforms to crops, padding, resizing, translation and rotation, with a "
    "constant border"
)


@dataclass(frozen=True)
class AugmentationResult:
    image: Array
    camera: Camera
    camera_rotation: Pose
    """The rotation from the original camera frame to that of `camera`."""
    pixel_map: Array
    """The affine map (2, 3) from original to augmented pixel coordinates."""
    valid_mask: Array
    """True (H, W) where the image shows the scene, and not padding or a cut-out."""

    def warp_labels(self, label_map: Array) -> Array:
        """Return `label_map` warped like the image, with nearest-neighbour interpolation."""
        size = self.camera.width, self.camera.height
        return cv2.warpAffine(label_map, self.pixel_map, size, flags=cv2.INTER_NEAREST)


class AlbumentationsPipeline:
    def __init__(self, document: dict[str, Any]) -> None:
        os.environ["NO_ALBUMENTATIONS_UPDATE"] = "1"  # otherwise the import queries PyPI
        import albumentations

        self._library = albumentations
        self._full_pipeline = self._load_pipeline(document, lambda transform_type: True)
        self._full_pipeline.set_mask_interpolation(cv2.INTER_LINEAR)
        geometric_packages = ("geometric", "crops")
        self._photometric_pipeline = self._load_pipeline(
            document,
            lambda transform_type: (
                transform_type.__module__.split(".")[2] not in geometric_packages
            ),
        )

    def check(self, camera: Camera, channels: int) -> None:
        """Raise `UserError` before rendering if the pipeline would be rejected in compositing."""
        gray_image = np.full((camera.height, camera.width, channels), 128, np.uint8)
        for seed in range(_CHECK_TRIAL_COUNT):
            self.apply(gray_image, camera, seed)

    def apply(self, image: Array, camera: Camera, seed: int) -> AugmentationResult:
        """Return the augmented 8-bit `image` (H, W, C), and the camera that matches it."""
        # The pipeline does not report its geometric transform, and its keypoints can be off by
        # half a pixel. So each pixel's coordinates are passed through it as a mask.
        rows, columns = np.indices(image.shape[:2], np.float32)
        coordinates = np.dstack([columns, rows, np.full_like(rows, _VALID_PIXEL_SENTINEL)])
        result = _run_pipeline(self._full_pipeline, seed, image=image, mask=coordinates)
        image, coordinates = np.atleast_3d(result["image"]), result["mask"]
        source_pixels, output_pixels = _extract_pixel_correspondences(coordinates, camera)
        pixel_map = np.linalg.lstsq(to_homogeneous(source_pixels), output_pixels, rcond=None)[0].T
        if np.linalg.det(pixel_map[:, :2]) <= 0:
            raise UserError(_UNSUPPORTED_TRANSFORM_MESSAGE.format("mirrors or hides the image"))
        augmented_camera, rotation = _fit_augmented_camera(
            camera, pixel_map, image.shape[1], image.shape[0]
        )
        rays = rotation.apply(camera.unproject_pixels(source_pixels))
        max_error_px = np.abs(augmented_camera.project(rays) - output_pixels).max()
        if max_error_px > _TOLERANCE_PX * max(1, augmented_camera.fx / camera.fx):
            raise UserError(
                _UNSUPPORTED_TRANSFORM_MESSAGE.format("bends, shears or reflects the image")
            )
        valid_mask = np.abs(coordinates[..., 2] / _VALID_PIXEL_SENTINEL - 1) < 0.5
        return AugmentationResult(image, augmented_camera, rotation, pixel_map, valid_mask)

    def apply_photometric(self, image: Array, seed: int) -> Array:
        """Return `image` after the non-geometric transforms. Training crops are already random."""
        return np.atleast_3d(_run_pipeline(self._photometric_pipeline, seed, image=image)["image"])

    def _load_pipeline(self, document: dict[str, Any], should_keep: Callable[[type], bool]) -> Any:
        def prune_transforms(entry: dict[str, Any]) -> dict[str, Any]:
            if "transforms" in entry:
                return entry | {
                    "transforms": [prune_transforms(inner) for inner in entry["transforms"]]
                }
            transform_type = getattr(self._library, entry["__class_fullname__"].rpartition(".")[2])
            return (
                entry
                if should_keep(transform_type)
                else {"__class_fullname__": "NoOp", "p": entry["p"]}
            )

        try:
            no_label_params = {"bbox_params": None, "keypoint_params": None}
            return self._library.from_dict(
                {"transform": prune_transforms(document["transform"] | no_label_params)}
            )
        except Exception as error:  # it raises every kind of exception on a damaged description
            raise UserError(
                f"augment: {error!r}; expected a Compose that albumentations.save wrote"
            ) from error


def _run_pipeline(pipeline: Any, seed: int, **data: Array) -> dict[str, Any]:
    pipeline.set_random_seed(seed)
    try:
        result = pipeline(**data)
    except Exception as error:
        raise UserError(
            f"augment: the pipeline fails on the rendered images ({error!r})"
        ) from error
    if str(result["image"].dtype) != "uint8":
        raise UserError(
            f"augment: the pipeline must return 8-bit images, got {result['image'].dtype}; "
            "remove transforms such as Normalize"
        )
    return result


def _extract_pixel_correspondences(coordinates: Array, camera: Camera) -> tuple[Array, Array]:
    """Return source and output coordinates (N, 2) of pixels away from borders and cut-outs."""
    stride = max(1, min(coordinates.shape[:2]) // 30)
    interior = np.s_[stride:-stride:stride]
    sampled = coordinates[interior, interior]
    output_pixels = np.indices(coordinates.shape[:2])[::-1, interior, interior]
    source_pixels = sampled[..., :2].astype(float)
    is_valid = np.abs(sampled[..., 2] - _VALID_PIXEL_SENTINEL) < 0.01
    is_valid &= camera.contains(source_pixels - 2) & camera.contains(source_pixels + 2)
    return source_pixels[is_valid], output_pixels[:, is_valid].T


def _fit_augmented_camera(
    camera: Camera, pixel_map: Array, width: int, height: int
) -> tuple[Camera, Pose]:
    """Return the intrinsics and the roll about the optical axis that approximate `pixel_map`."""
    (*_, cx), (*_, cy) = projection = pixel_map @ camera.matrix
    fx, fy = np.linalg.norm(projection[:, :2], axis=1)
    cos, minus_sin = projection[0, :2] / fx
    rotation = np.array([[cos, minus_sin, 0], [-minus_sin, cos, 0], [0, 0, 1]])
    k1, k2, p1, p2, *higher = camera.distortion or (0, 0, 0, 0)
    p2, p1 = rotation[:2, :2] @ (p2, p1)
    distortion = (k1, k2, p1, p2, *higher)
    fitted_camera = Camera(
        width=width, height=height, fx=fx, fy=fy, cx=cx, cy=cy, distortion=distortion
    )
    return fitted_camera, Pose(rotation, np.zeros(3))

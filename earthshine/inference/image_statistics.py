"""Photometric statistics of the crop around a target, for detecting domain shift."""

import cv2
import numpy as np

from earthshine.common.settings import Settings
from earthshine.geometry.array_ops import Array
from earthshine.geometry.camera import Camera
from earthshine.imaging.image_io import to_grayscale
from earthshine.imaging.resample import extract_crops
from earthshine.methods.keypoint_solver import make_crop_cameras

_CROP_SIZE_PX = 192
_MIN_CONTRAST = 1 / 512
# A Laplacian kernel with unit gain for white noise, and no response to axis-aligned edges.
_NOISE_ESTIMATION_KERNEL = np.outer([1, -2, 1], [1, -2, 1]) / 6
_STD_PER_MEDIAN_DEVIATION = 1.48  # for Gaussian noise

ParameterRanges = dict[str, tuple[float, float]]


class ReferenceImageStatistics(Settings):
    """The schema of appearance.json: what `diagnose` compares real images with."""

    samples: list[dict[str, float]]
    """`compute_image_statistics` of each held-out training image."""
    ranges: ParameterRanges | None = None
    """Of the randomization parameters that were in effect, by key. Unknown in format 1."""


def compute_image_statistics(image: Array, camera: Camera, box: Array) -> dict[str, float]:
    """Return statistics of the network's crop around `box`; none if under 10% is in the image."""
    crop = extract_crops(
        image,
        camera,
        make_crop_cameras(camera.unproject_box_corners(box), _CROP_SIZE_PX, np.zeros(1)),
        3,
    )[0]
    colors = np.ascontiguousarray(crop.transpose(1, 2, 0))
    is_valid = cv2.erode((crop[0] >= 0).astype(np.uint8), np.ones((19, 19), np.uint8)) > 0
    if is_valid.mean() < 0.1:
        return {}
    gray = to_grayscale(colors)[..., 0]
    fine, coarse = (cv2.GaussianBlur(gray, (0, 0), sigma) for sigma in (1, 3))
    black_level = np.quantile(coarse[is_valid], 0.01)
    white_level = np.quantile(fine[is_valid], 0.98)
    contrast = max(white_level - black_level, _MIN_CONTRAST)
    is_bright = is_valid & (fine >= np.quantile(fine[is_valid], 0.75))
    laplacian = cv2.filter2D(gray, -1, _NOISE_ESTIMATION_KERNEL)
    coarse_edge_strength = max(_compute_edge_strength(coarse, is_valid), 1e-9)
    return {
        "brightness": float(contrast),
        "saturation": float((gray[is_valid] > 0.98).mean()),
        "colorfulness": float(
            np.ptp(cv2.blur(colors, (5, 5))[is_bright], axis=1).mean() / contrast
        ),
        "noise": float(
            _STD_PER_MEDIAN_DEVIATION * np.median(np.abs(laplacian[is_valid])) / contrast
        ),
        "sharpness": _compute_edge_strength(fine, is_valid) / coarse_edge_strength,
        "black_level": float(black_level),
        "size": float(np.ptp(box, axis=0).max() / min(camera.width, camera.height)),
    }


def _compute_edge_strength(gray: Array, is_valid: Array) -> float:
    """Return the 99th percentile of the gradient's magnitude. Blur reduces it most if sharp."""
    return float(np.quantile(np.hypot(*np.gradient(gray))[is_valid], 0.99))

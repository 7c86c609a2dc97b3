"""Network outputs that several methods share. Field names are ONNX output names."""

from typing import NamedTuple

from torch import Tensor

BOXES_PER_CROP = 4


class KeypointOutput(NamedTuple):
    """Weighted 2D-3D correspondences for each of B crops.

    The leading axes are (B, M), or (B, cell, keypoint) if each cell may refer to a different one
    of the symmetry-equivalent poses.
    """

    points_body: Tensor
    """(..., 3) in meters, in the body frame."""
    pixels: Tensor
    """(..., 2) in crop pixels."""
    weights: Tensor
    """(...) in [0, 1]."""
    spreads: Tensor
    """(...) standard deviations of `pixels`, in crop pixels."""


class DetectionOutput(NamedTuple):
    """N = `BOXES_PER_CROP` detections for each of B crops and T targets, by descending score."""

    boxes: Tensor
    """(B, T, N, 2, 2) in crop pixels, around the whole target even where it leaves the crop."""
    scores: Tensor
    """(B, T, N) in [0, 1]."""

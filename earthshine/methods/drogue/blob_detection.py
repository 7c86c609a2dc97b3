"""Candidate ports: dark, circular blobs, at thresholds chosen from the image's histogram."""

from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

import cv2
import numpy as np

from earthshine.geometry.array_ops import Array

_THRESHOLD_BIN_EDGES = np.unique(np.round(np.linspace(0.08, 0.9, 17) ** 1.6 * 255).astype(int))
MIN_RADIUS_PX = 3.5
_CROSS_KERNEL = cv2.getStructuringElement(cv2.MORPH_CROSS, (3, 3))
_MIN_ASPECT_RATIO = 0.65
_FILL_RATIO_RANGE = (0.55, 0.95)  # area over bounding-box area; 0.79 for a disc
_MIN_CIRCULARITY = 0.65


class Blob(NamedTuple):
    """A circle, with its center (x, y) and radius in pixels."""

    center: Array
    radius: float

    @property
    def box(self) -> Array:
        return self.center + np.array([[-self.radius], [self.radius]])


def detect_dark_blobs(gray_image: Array) -> list[Blob]:
    """Return the distinct circular blobs of a grayscale float image, over all thresholds."""
    levels = cv2.normalize(
        cv2.GaussianBlur(gray_image, (3, 3), 0), None, 0, 255, cv2.NORM_MINMAX, cv2.CV_8U
    )
    blobs: list[Blob] = []
    for threshold in choose_thresholds(levels):
        boxes = np.reshape([blob.box for blob in blobs], (-1, 4))
        blobs += [
            candidate
            for candidate in _iter_circular_blobs(levels <= threshold)
            if _is_new_blob(candidate, boxes)
        ]
    return blobs


def choose_thresholds(levels: Array) -> list[int]:
    """Return the histogram's minimum in each intensity band of the 8-bit image `levels`.

    Taking every local minimum would give too many thresholds, as noise creates them.
    """
    counts = cv2.blur(cv2.calcHist([levels], [0], None, [256], [0, 256]), (1, 3)).ravel()
    return [int(low + counts[low:high].argmin()) for low, high in pairwise(_THRESHOLD_BIN_EDGES)]


def _iter_circular_blobs(mask: Array) -> Iterator[Blob]:
    """Yield the circular components of `mask`. Holes are filled, since a port may have glints."""
    opened = cv2.morphologyEx(mask.view(np.uint8), cv2.MORPH_OPEN, _CROSS_KERNEL)
    contours, _ = cv2.findContours(opened, cv2.RETR_LIST, cv2.CHAIN_APPROX_SIMPLE)
    for contour in contours:
        left, top, *sides = cv2.boundingRect(contour)
        if min(sides) < max(2 * MIN_RADIUS_PX, _MIN_ASPECT_RATIO * max(sides)):
            continue
        area = -cv2.contourArea(contour, oriented=True)  # negative for a hole's contour
        fill_ratio = area / ((sides[0] - 1) * (sides[1] - 1))
        is_filled = _FILL_RATIO_RANGE[0] < fill_ratio < _FILL_RATIO_RANGE[1]
        if is_filled and 4 * np.pi * area > _MIN_CIRCULARITY * cv2.arcLength(contour, True) ** 2:
            yield Blob((left, top) + (np.array(sides) - 1) / 2, np.sqrt(area / np.pi) + 0.5)


def _is_new_blob(blob: Blob, boxes: Array) -> bool:
    return not (np.abs(boxes - blob.box.ravel()).max(axis=1) < 0.25 * blob.radius).any()

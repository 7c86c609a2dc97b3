"""Crop samplers, which place each training crop relative to its anchor instance."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from earthshine.geometry.array_ops import Array, compute_bounds, from_homogeneous
from earthshine.geometry.crop_camera import CropCameras
from earthshine.geometry.symmetry import Symmetry

INSTANCE_MARGIN_RANGE = (1.06, 1.38)
"""The crop's side over the side of the instance's box."""
MAX_INSTANCE_SHIFT = 0.04
"""In crop sides."""

_REFINEMENT_CROP_PROBABILITY = 0.45
_MAX_REFINEMENT_SHIFT = 0.12
_DISPLACED_CROP_PROBABILITY = 0.3  # of the refinement crops in cluttered scenes
_SEARCH_MARGIN_RANGE = (0.6, 9)
_MAX_SEARCH_SHIFT = 0.62  # above 0.5, so that some targets are outside the crop

_IMAGE_SCALE_RANGE = (0.6, 1.1)
_IMAGE_ROLL_STD_RAD = 0.15


class AnchorInstances(NamedTuple):
    """The anchor instances of B crops."""

    hull_points: Array
    """(B, P, 3), in the camera's frame."""
    image_bounds: Array
    """(B, 2, 2): the edges of their images, in normalized image coordinates (x/z, y/z)."""
    rotations: Array
    """(B, 3, 3), from the body's axes to the camera's."""
    symmetries: list[Symmetry]
    is_single_object: bool
    """Whether their images hold nothing else, so that the image bounds may be moved."""

    @property
    def crop_count(self) -> int:
        return len(self.hull_points)

    def select_rows(self, rows: slice) -> "AnchorInstances":
        return AnchorInstances(
            self.hull_points[rows],
            self.image_bounds[rows],
            self.rotations[rows],
            self.symmetries[rows],
            self.is_single_object,
        )


CropSampler = Callable[[AnchorInstances, int, np.random.Generator], tuple[CropCameras, Array]]
"""Returns crops of the given size in pixels, and the image bounds (B, 2, 2) to show in them."""


def sample_instance_crops(
    anchors: AnchorInstances, size: int, rng: np.random.Generator
) -> tuple[CropCameras, Array]:
    """Return tight crops, like those that a pose network gets from a box or an initial pose."""
    count = anchors.crop_count
    margins = rng.uniform(*INSTANCE_MARGIN_RANGE, count)
    roll_angles = rng.uniform(0, 2 * np.pi, count)
    shifts = rng.uniform(-MAX_INSTANCE_SHIFT, MAX_INSTANCE_SHIFT, (count, 2))
    crops = CropCameras.from_bounding_points(
        anchors.hull_points, size, margins, roll_angles, shifts
    )
    return crops, anchors.image_bounds


def sample_detection_crops(
    anchors: AnchorInstances, size: int, rng: np.random.Generator, refinement_margin: float
) -> tuple[CropCameras, Array]:
    """Return a mix of sliding windows, and of refinement crops at about `refinement_margin`.

    In cluttered scenes, some refinement crops are moved to a random position in the image. These
    are hard negatives: otherwise whatever is at the center of such a crop would be a target.
    """
    count, bounds = anchors.crop_count, anchors.image_bounds
    boxes = compute_bounds(from_homogeneous(anchors.hull_points))
    box_sides = np.ptp(boxes, axis=1).max(axis=1)
    is_inside = ((boxes[:, 0] >= bounds[:, 0]) & (boxes[:, 1] <= bounds[:, 1])).all(axis=1)
    is_movable = anchors.is_single_object & is_inside
    is_refinement = rng.random(count) < _REFINEMENT_CROP_PROBABILITY

    max_margins = np.where(is_movable, np.inf, 1.3 * np.ptp(bounds, axis=1).max(axis=1) / box_sides)
    low, high = np.log(_SEARCH_MARGIN_RANGE)
    search_margins = np.exp(low + rng.random(count) * (np.log(max_margins).clip(low, high) - low))
    refinement_margins = refinement_margin * np.exp(rng.uniform(-0.25, 0.25, count))
    margins = np.where(is_refinement, refinement_margins, search_margins)
    max_shifts = np.where(is_refinement, _MAX_REFINEMENT_SHIFT, _MAX_SEARCH_SHIFT)
    shifts = max_shifts[:, None] * rng.uniform(-1, 1, (count, 2))
    roll_angles = rng.uniform(0, 2 * np.pi, count)
    points = anchors.hull_points
    if not anchors.is_single_object:
        is_displaced = is_refinement & (rng.random(count) < _DISPLACED_CROP_PROBABILITY)
        centers = rng.uniform(bounds[:, 0], bounds[:, 1])
        offsets = (centers - boxes.mean(axis=1)) * is_displaced[:, None]
        points = points + points[..., 2:] * np.pad(offsets, ((0, 0), (0, 1)))[:, None]
    crops = CropCameras.from_bounding_points(points, size, margins, roll_angles, shifts)

    # A wide crop of a near target needs a larger image than the one that it was rendered in.
    edge_distances = 0.4 + margins[:, None, None] * rng.uniform(0, 3, (count, 2, 2))
    edge_offsets = box_sides[:, None, None] * edge_distances * [[-1], [1]]
    moved_bounds = boxes.mean(axis=1, keepdims=True) + edge_offsets
    return crops, np.where(is_movable[:, None, None], moved_bounds, bounds)


def sample_whole_image_crops(
    anchors: AnchorInstances, size: int, rng: np.random.Generator
) -> tuple[CropCameras, Array]:
    """Return whole images for a single-shot network, with jitter in scale, position and roll."""
    count, bounds = anchors.crop_count, anchors.image_bounds
    sides = np.ptp(bounds, axis=1).max(axis=1) * rng.uniform(*_IMAGE_SCALE_RANGE, count)
    centers = bounds.mean(axis=1) + sides[:, None] * rng.uniform(-0.1, 0.1, (count, 2))
    roll_angles = rng.normal(0, _IMAGE_ROLL_STD_RAD, count)
    return CropCameras.from_image_squares(centers, sides, size, roll_angles), bounds

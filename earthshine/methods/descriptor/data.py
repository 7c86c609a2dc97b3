"""The training data of the `descriptor` method: pairs of crops with nearly the same view.

Crop `i` of a batch's first half is an anchor, and crop `i` of its second half is its positive.
"""

from collections.abc import Sequence

import numpy as np

from earthshine.data_pipeline.crop_samplers import (
    INSTANCE_MARGIN_RANGE,
    MAX_INSTANCE_SHIFT,
    AnchorInstances,
)
from earthshine.data_pipeline.data_spec import DataSpec
from earthshine.data_pipeline.sample_table import SampleTable
from earthshine.geometry.array_ops import Array
from earthshine.geometry.crop_camera import CropCameras
from earthshine.networks.settings import NetworkSettings
from earthshine.targets.target import Target

_POSITIVE_CANDIDATE_COUNT = 3
_VIEW_MATCHING_SYMMETRY_STEPS = 36
_ROLL_ALIGNMENT_SYMMETRY_STEPS = 72


def create_data_spec(settings: NetworkSettings) -> DataSpec:
    return DataSpec(
        crop_sampler=sample_roll_aligned_pairs,
        index_sampler=sample_similar_view_pairs,
        validation_index_sampler=sample_similar_view_pairs,
        min_visible_fraction=0.6,
        batch_scale=4,
    )


def sample_similar_view_pairs(
    table: SampleTable, targets: Sequence[Target], count: int, rng: np.random.Generator
) -> Array:
    """Return anchors, then for each a sample of its target from one of the nearest directions."""
    target_indices = table.anchor_target_indices[: len(table)]
    directions = table.anchor_view_directions
    anchors = table.sample_indices(count // 2, rng)
    positives = np.empty_like(anchors)
    for target_index in np.unique(target_indices[anchors]):
        candidates = np.flatnonzero(target_indices == target_index)
        has_target = target_indices[anchors] == target_index
        symmetry = targets[target_index].symmetry
        rotations = symmetry.sample_transforms(_VIEW_MATCHING_SYMMETRY_STEPS)[:, :3, :3]
        cosines = (directions[anchors[has_target]] @ rotations @ directions[candidates].T).max(0)
        ranks = rng.integers(min(_POSITIVE_CANDIDATE_COUNT, len(candidates)), size=len(cosines))
        nearest_first = np.argsort(-cosines, axis=1)
        positives[has_target] = candidates[nearest_first[np.arange(len(ranks)), ranks]]
    return np.concatenate([anchors, positives])


def sample_roll_aligned_pairs(
    anchors: AnchorInstances, size: int, rng: np.random.Generator
) -> tuple[CropCameras, Array]:
    """Return tight crops, with each positive rolled to match its anchor up to symmetry."""
    count, points = anchors.crop_count, anchors.hull_points
    half = count // 2
    margins = rng.uniform(*INSTANCE_MARGIN_RANGE, count)
    roll_angles = rng.uniform(0, 2 * np.pi, count)
    unaligned = CropCameras.from_bounding_points(points, size, margins, roll_angles)
    body_to_crop = unaligned.rotation @ anchors.rotations
    for index, symmetry in enumerate(anchors.symmetries[:half]):
        rotations = symmetry.sample_transforms(_ROLL_ALIGNMENT_SYMMETRY_STEPS)[:, :3, :3]
        differences = body_to_crop[index] @ (body_to_crop[half + index] @ rotations).swapaxes(1, 2)
        closest = differences[differences[:, 2, 2].argmax()]
        sine, cosine = closest[1, 0] - closest[0, 1], closest[0, 0] + closest[1, 1]
        roll_angles[half + index] += np.arctan2(sine, cosine)
    shifts = rng.uniform(-MAX_INSTANCE_SHIFT, MAX_INSTANCE_SHIFT, (count, 2))
    crops = CropCameras.from_bounding_points(points, size, margins, roll_angles, shifts)
    return crops, anchors.image_bounds

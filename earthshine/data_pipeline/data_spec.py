"""What a method asks of the data pipeline. This module does not import torch."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from earthshine.data_pipeline.crop_samplers import CropSampler, sample_instance_crops
from earthshine.data_pipeline.index_samplers import IndexSampler, sample_independent_indices
from earthshine.data_pipeline.planes import Plane
from earthshine.geometry.array_ops import Array
from earthshine.targets.target import Target


class BackgroundBankSpec(NamedTuple):
    max_count: int
    """The number of background images, which a short training reduces."""
    focal_range: tuple[float, float]
    """Their shortest and longest focal length, in image widths."""


CROP_BACKGROUNDS = BackgroundBankSpec(128, (1.2, 5))
DETECTION_BACKGROUNDS = BackgroundBankSpec(512, (0.6, 8))
"""A network that searches needs more variety, or it takes unfamiliar clutter for the target."""


def _get_mesh_hull_points(target: Target) -> Array:
    return target.mesh.hull_vertices


@dataclass(frozen=True)
class DataSpec:
    """How a network's batches are sampled. The defaults give tight crops of single instances."""

    crop_sampler: CropSampler = sample_instance_crops
    validation_crop_sampler: CropSampler | None = None
    """By default `crop_sampler`."""
    index_sampler: IndexSampler = sample_independent_indices
    validation_index_sampler: IndexSampler | None = None
    """For a loss that needs a structured batch. By default each held-out sample is used once."""
    background_only_fraction: float = 0
    """The fraction of training crops without a target. A detector needs them as negatives."""
    backgrounds: BackgroundBankSpec = CROP_BACKGROUNDS
    whole_image_scale: float | None = None
    """If set, cluttered images are cached whole, with this side in units of the crop size."""
    min_visible_fraction: float = 0.1
    """Instances with a smaller visible fraction get no label."""
    batch_scale: float = 1
    """The factor from the setting `batch` to the number of crops in a batch."""
    label_planes: tuple[Plane, ...] = ()
    """The entries of `Batch.planes`."""
    get_hull_points: Callable[[Target], Array] = _get_mesh_hull_points
    """Returns the points (P, 3), in the body frame, that crops and boxes enclose."""

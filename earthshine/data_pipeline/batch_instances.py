"""The instances of a batch, padded to one count and ordered with each crop's anchor first."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from torch import Tensor

from earthshine.data_pipeline.sample_table import SampleTable
from earthshine.geometry.array_ops import Array, compute_bounds, to_homogeneous
from earthshine.geometry.crop_camera import CropCameras
from earthshine.imaging.device_transfer import copy_to_device

_MAX_BOX_COORDINATE_PX = 1e4  # bounds the box of an instance that is behind the crop camera


@dataclass(frozen=True)
class BatchInstances:
    """B rows of N instances. A row with fewer repeats its instances cyclically."""

    body_to_camera: Array
    """(B, N, 4, 4)"""
    target_indices: Array
    """(B, N)"""
    instance_counts: Array
    """(B,), without the repeats."""
    anchor_indices: Array
    """(B,): the position that each row's first instance has in its cached sample."""
    anchor_weights: Array
    """(B,)"""

    @classmethod
    def from_table(cls, table: SampleTable, indices: Array, rng: np.random.Generator) -> Self:
        """Gather the rows at `indices`. A whole image's anchor is drawn from its instances."""
        counts = np.array([len(table.target_indices[index]) for index in indices])
        anchor_indices = np.where(
            table.has_anchor[indices], table.anchor_indices[indices], rng.integers(counts)
        )
        order = (anchor_indices[:, None] + np.arange(counts.max())) % counts[:, None]
        flat_order = order + (counts.cumsum() - counts)[:, None]
        poses = np.concatenate([table.body_to_camera[index] for index in indices])
        target_indices = np.concatenate([table.target_indices[index] for index in indices])
        weights = np.concatenate([table.instance_weights[index] for index in indices])
        anchor_weights = weights[flat_order[:, 0]]
        return cls(
            poses[flat_order], target_indices[flat_order], counts, anchor_indices, anchor_weights
        )

    @property
    def is_padding(self) -> Array:
        """(B, N)"""
        return np.arange(self.target_indices.shape[1]) >= self.instance_counts[:, None]

    def project_boxes(self, hull_points: Array, crops: CropCameras) -> Array:
        """Return boxes (B, N, 2, 2) in crop pixels, of each target's `hull_points` (T, P, 3)."""
        body_to_pixel = crops.homography[:, None] @ self.body_to_camera[..., :3, :]
        # With the points along the last axis, finding their extremes is far quicker.
        points = np.ascontiguousarray(to_homogeneous(hull_points).swapaxes(1, 2))
        projected = body_to_pixel @ points[self.target_indices]
        pixels = projected[..., :2, :] / projected[..., 2:, :].clip(min=1e-9)
        boxes = compute_bounds(pixels.swapaxes(-1, -2))
        return boxes.clip(-_MAX_BOX_COORDINATE_PX, _MAX_BOX_COORDINATE_PX)

    def renumber_instance_ids(self, instance_ids: Tensor) -> Tensor:
        """Return `instance_ids` (B, 1, S, S) in the order of these rows, not that of the cache."""
        positions = np.arange(self.target_indices.shape[1]) - self.anchor_indices[:, None]
        new_ids = np.pad(1 + positions % self.instance_counts[:, None], ((0, 0), (1, 0)))
        lookup_table = copy_to_device(new_ids, instance_ids.device, instance_ids.dtype)
        return lookup_table.gather(1, instance_ids.flatten(1).long()).view_as(instance_ids)

"""The labels and geometry of the cached samples, in host memory."""

from typing import NamedTuple

import numpy as np

from earthshine.data_pipeline.cached_samples import CachedSample
from earthshine.geometry.array_ops import Array, normalize_vectors
from earthshine.geometry.pose import stack_pose_matrices
from earthshine.geometry.viewpoint import compute_camera_positions


class Partition(NamedTuple):
    """Consecutive cache indices, and their relative weight in a batch."""

    indices: range
    weight: float


class SampleTable:
    """One row for each cache index. `CachedSample` describes the columns."""

    def __init__(self, capacity: int) -> None:
        self.partitions: list[Partition] = []
        self.regions = np.empty((capacity, 2, 2))
        self.image_bounds = np.empty((capacity, 2, 2))
        self.is_composited = np.empty(capacity, bool)
        self.has_anchor = np.empty(capacity, bool)
        self.anchor_indices = np.zeros(capacity, int)
        self.anchor_target_indices = np.empty(capacity, int)
        self.anchor_view_directions = np.empty((capacity, 3))
        self.body_to_camera: dict[int, Array] = {}
        """(n, 4, 4) for each cache index, where n is the sample's instance count."""
        self.target_indices: dict[int, Array] = {}
        """(n,) for each cache index."""
        self.instance_weights: dict[int, Array] = {}
        """(n,) for each cache index."""
        self.view_directions: dict[int, Array] = {}
        """(n, 3) for each cache index: unit vectors toward the camera, in the body frame."""

    def __len__(self) -> int:
        return len(self.body_to_camera)

    def set_row(self, index: int, sample: CachedSample) -> None:
        poses = stack_pose_matrices([instance.body_to_camera for instance in sample.instances])
        self.body_to_camera[index] = poses
        self.target_indices[index] = np.array([item.target_index for item in sample.instances])
        self.view_directions[index] = normalize_vectors(
            compute_camera_positions(poses, np.zeros(3))
        )
        self.regions[index] = sample.region
        self.image_bounds[index] = sample.image_bounds
        self.instance_weights[index] = np.array([item.weight for item in sample.instances])
        self.is_composited[index] = sample.is_composited
        self.has_anchor[index] = sample.anchor_index is not None
        anchor_index = sample.anchor_index or 0  # the first instance represents a whole image
        self.anchor_indices[index] = anchor_index
        self.anchor_target_indices[index] = self.target_indices[index][anchor_index]
        self.anchor_view_directions[index] = self.view_directions[index][anchor_index]

    def sample_indices(
        self, count: int, rng: np.random.Generator, frequencies: Array | None = None
    ) -> Array:
        """Return `count` cache indices, drawn with replacement by the partitions' weights.

        Within a partition, draws are uniform or proportional to `frequencies` (len(self),).
        """
        if frequencies is None and len(self.partitions) == 1:
            return rng.integers(len(self), size=count)
        probabilities = np.ones(len(self)) if frequencies is None else frequencies.astype(float)
        for indices, weight in self.partitions:
            partition = probabilities[indices.start : indices.stop]
            partition *= weight / partition.sum()
        return rng.choice(len(self), count, p=probabilities / probabilities.sum())

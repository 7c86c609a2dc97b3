"""The poses that a run was trained or calibrated on, by which training frames are recognized."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
from scipy.spatial import KDTree

from earthshine.common.errors import wrap_parse_errors
from earthshine.geometry.array_ops import Array
from earthshine.inference.run_directory import RunDirectory

FILE_NAME = "training_poses.npz"
_FEATURE_COUNT = 7
_TOLERANCE = 3e-4  # radians, and a fraction of the range: labels rounded to 4 decimals still match


@dataclass(frozen=True, eq=False)
class TrainingPoses:
    features: Array
    """(N, 7), from `_compute_features`."""
    unrecorded_datasets: tuple[str, ...] = ()
    """The identities of training datasets whose poses an earlier version did not store."""

    @classmethod
    def collect(cls, poses: Iterable[Array], parent: RunDirectory | None = None) -> TrainingPoses:
        """Join each source's `body_to_camera` (N, 4, 4) with all that `parent` was trained on."""
        inherited = cls.load(parent) if parent else cls(np.empty((0, _FEATURE_COUNT), np.float32))
        features = np.vstack([inherited.features, *map(_compute_features, poses)])
        return cls(np.unique(features, axis=0), inherited.unrecorded_datasets)

    @classmethod
    def load(cls, run: RunDirectory) -> TrainingPoses:
        path = run.directory / FILE_NAME
        if not path.exists() and path not in run.checksums.read_entries():
            return cls(np.empty((0, _FEATURE_COUNT), np.float32), _list_dataset_identities(run))
        with run.checksums.read_file(path), np.load(path) as arrays:
            return cls(arrays["features"], tuple(arrays["unrecorded_datasets"].tolist()))

    def save(self, run: RunDirectory) -> None:
        identities = np.array(self.unrecorded_datasets, str)
        with run.checksums.write_file(run.directory / FILE_NAME) as temporary_path:
            np.savez(temporary_path, features=self.features, unrecorded_datasets=identities)

    def contains(self, poses: Array) -> Array:
        """Return whether each `body_to_camera` (N, 4, 4) is one of the training poses."""
        distances, _ = KDTree(self.features).query(
            _compute_features(poses), p=np.inf, distance_upper_bound=_TOLERANCE
        )
        return np.isfinite(distances)


def _compute_features(poses: Array) -> Array:
    """Return (N, 7): the optical axis and the line of sight in the body frame, and the log range.

    They do not change when augmentation rotates the image about the optical axis.
    """
    rotations, translations = poses[:, :3, :3], poses[:, :3, 3]
    ranges = np.linalg.norm(translations, axis=1, keepdims=True).clip(min=1e-12)
    line_of_sight = np.einsum("nij,ni->nj", rotations, translations / ranges)
    return np.hstack([rotations[:, 2], line_of_sight, np.log(ranges)]).astype(np.float32)


def _list_dataset_identities(run: RunDirectory) -> tuple[str, ...]:
    """Return those in run.json, and in that of each ancestor run that has not been moved."""
    identities: list[str] = []
    visited = set()
    while run.record_path.is_file() and run.directory.resolve() not in visited:
        visited.add(run.directory.resolve())
        with wrap_parse_errors(run.record_path, "an Earthshine run"):
            training = run.record["training"]
            identities += [*training.get("datasets", []), *training.get("enrolled", [])]
            run = RunDirectory(training.get("from") or run.directory)
    return tuple(identities)

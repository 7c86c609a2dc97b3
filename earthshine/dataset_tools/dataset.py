"""A rendered dataset: a manifest, its targets, and shards of render passes and labels."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from earthshine.common.checksums import read_checksummed_json, write_checksummed_json
from earthshine.common.errors import UserError, wrap_parse_errors
from earthshine.common.file_io import compute_short_digest, write_atomically
from earthshine.common.provenance import Provenance, write_provenance
from earthshine.dataset_tools import shards
from earthshine.dataset_tools.label_cache import LabelCache
from earthshine.dataset_tools.labels import Row
from earthshine.dataset_tools.manifest import (
    FINGERPRINT_KEYS,
    MANIFEST_FILE_NAME,
    FrameRequest,
    Manifest,
    compute_identity,
)
from earthshine.dataset_tools.stored_directory import StoredDirectory, parse_document
from earthshine.geometry.array_ops import Array
from earthshine.geometry.pose import Pose
from earthshine.imaging.render_passes import RenderPasses
from earthshine.randomizers.recipe_history import adapt_to_stored_recipe
from earthshine.targets.target import Target

_FRAME_REQUEST_FILE_NAME = "wanted.json"
_POSES_FILE_NAME = "poses.npy"
_REMEDY = "run its render command again"


class Dataset:
    def __init__(self, folder: str | Path) -> None:
        self.folder = Path(folder)
        if not is_dataset(self.folder):
            raise UserError(f"{folder} is not a dataset; make one with `earthshine render`")
        self._storage = _open_storage(self.folder)
        self.checksums = self._storage.checksums
        self.manifest = self._storage.load_record()

    @classmethod
    def create(
        cls,
        directory: Path,
        manifest: Manifest,
        targets: Sequence[Target],
        poses: Sequence[Pose],
        frame_count: int,
        provenance: Provenance | None = None,
    ) -> Dataset:
        """Start a dataset of `frame_count` frames, or reopen one with the same manifest."""
        storage = _open_storage(directory)
        with suppress(UserError):  # `check_job` handles a missing or damaged manifest
            recipe = adapt_to_stored_recipe(manifest.recipe, cls(directory).manifest.recipe)
            manifest = manifest.model_copy(update={"recipe": recipe})
        storage.check_job(manifest, manifest.targets, FINGERPRINT_KEYS)
        is_new = not storage.record_path.exists()
        storage.write_job(manifest, targets)
        if provenance and is_new:  # an older dataset must not get the date of its extension
            write_provenance(directory, provenance)
        dataset = cls(directory)
        manifest.check_fingerprints(dataset.manifest, directory)
        if poses and not (directory / _POSES_FILE_NAME).exists():
            with write_atomically(directory / _POSES_FILE_NAME) as temporary_path:
                np.save(temporary_path, [pose.matrix for pose in poses])
        dataset.verify_given_poses()
        write_checksummed_json(
            directory / _FRAME_REQUEST_FILE_NAME, FrameRequest(frames=frame_count).model_dump()
        )
        return dataset

    @property
    def stored_manifest(self) -> dict[str, Any]:
        """The content of manifest.json, in the format in which it was written."""
        return self._storage.stored_record

    @property
    def identity(self) -> str:
        """The same wherever the dataset is moved, and whichever version opens it."""
        return compute_identity(self.stored_manifest)

    def verify_given_poses(self) -> None:
        if self.manifest.poses:
            with self.checksums.report_damage(self.folder / _POSES_FILE_NAME):
                fingerprint = compute_pose_fingerprint(np.load(self.folder / _POSES_FILE_NAME))
                if fingerprint != self.manifest.poses:
                    raise ValueError(f"its fingerprint is {fingerprint}, not {self.manifest.poses}")

    def load_given_pose(self, frame: int) -> Pose:
        return Pose.from_matrix(
            np.array(np.load(self.folder / _POSES_FILE_NAME, mmap_mode="r")[frame])
        )

    @cached_property
    def targets(self) -> list[Target]:
        return self._storage.load_targets(self.manifest.targets)

    @cached_property
    def shards(self) -> list[range]:
        return shards.list_complete_shards(self.folder)

    @property
    def shard_size(self) -> int:
        return self.manifest.recipe.trace.shard_size or 1

    @cached_property
    def missing(self) -> list[range]:
        """The shards that the latest render command requested, and that do not exist."""
        path = self.folder / _FRAME_REQUEST_FILE_NAME
        with wrap_parse_errors(path, f"an undamaged file; {_REMEDY}"):
            request = parse_document(FrameRequest, read_checksummed_json(path))
        return shards.list_missing_shards(self.shards, request.frames, self.shard_size)

    @cached_property
    def label_cache(self) -> LabelCache:
        return LabelCache(self.checksums, self.shards, self.shard_size)

    @cached_property
    def labels(self) -> pd.DataFrame:
        return self.columns()

    def columns(self, *names: str) -> pd.DataFrame:
        """Return the columns `names` of `labels`, or all. Only those are read."""
        if not self.shards:
            raise UserError(f"{self.folder} has no frames yet; run its render command again")
        table = self.label_cache.read_labels(names)
        return pd.DataFrame(
            {name: _to_series(name, table[name]) for name in table.column_names}, copy=False
        )

    def read_label_rows(self, frame: int) -> list[Row]:
        """Return the label row of each instance in `frame`."""
        table = shards.read_labels(self.folder, self._find_shard(frame))
        first, stop = np.searchsorted(table["frame"].to_numpy(), [frame, frame + 1])
        return table[first:stop].to_pylist()

    def layers(self, frame: int) -> RenderPasses:
        """Return the render passes of `frame`."""
        (passes,) = shards.read_render_passes(self.folder, self._find_shard(frame), [frame])
        return passes

    def __len__(self) -> int:
        return sum(map(len, self.shards))

    def _find_shard(self, frame: int) -> range:
        index = bisect_right(self.shards, frame, key=lambda shard: shard.start) - 1
        if index < 0 or frame not in self.shards[index]:
            raise IndexError(f"{self.folder} has no frame {frame}")
        return self.shards[index]


def _open_storage(directory: Path) -> StoredDirectory[Manifest]:
    return StoredDirectory(directory / MANIFEST_FILE_NAME, "dataset", Manifest, _REMEDY)


def compute_pose_fingerprint(matrices: Array) -> str:
    """Return a digest of `body_to_camera` matrices (N, 4, 4)."""
    return compute_short_digest(matrices.tobytes(), 16)


def is_dataset(source: str | Path | Dataset) -> bool:
    """Return whether `source` is a rendered dataset, even one whose manifest is missing."""
    if isinstance(source, Dataset) or Path(source, MANIFEST_FILE_NAME).is_file():
        return True
    return Path(source, _FRAME_REQUEST_FILE_NAME).is_file() and Path(source, "layers").is_dir()


def open_dataset(source: str | Path | Dataset, incomplete: bool) -> Dataset:
    """Return the dataset. Raises `UserError` if frames are missing, unless `incomplete`."""
    dataset = source if isinstance(source, Dataset) else Dataset(source)
    if not incomplete and (missing_count := sum(map(len, dataset.missing))):
        raise UserError(
            f"{dataset.folder} lacks {missing_count} frames; run its render command again, "
            f"or add --incomplete to use the {len(dataset)} that are there"
        )
    return dataset


def _to_series(name: str, column: pa.ChunkedArray) -> pd.Series:
    """Keep sampled parameters and lists in Arrow's memory, so that cached ones load lazily."""
    if "." in name or pa.types.is_list(column.type):
        return pd.Series(pd.arrays.ArrowExtensionArray(column), copy=False)
    return column.to_pandas()

"""A render job or one partition of it: what a backend needs besides the dataset's manifest."""

from __future__ import annotations

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from enum import Enum, auto
from pathlib import Path

from earthshine.common.errors import UserError
from earthshine.dataset_tools.manifest import Manifest
from earthshine.dataset_tools.shards import list_complete_shards, list_missing_shards
from earthshine.randomizers.frame_sampler import Randomizer
from earthshine.targets.target import Target

DEVICES = ("auto", "cpu", "optix", "cuda", "hip", "metal", "oneapi")
DEFAULT_TIMEOUT_S = 120
_MAX_TIMEOUT_S = 1_000_000
_BYTES_PER_TIMEOUT = 240e6  # the smallest scene may compute for 2.5 timeouts between reports


class WorkerEvent(Enum):
    """A worker's report of progress."""

    HEARTBEAT = auto()
    FRAME_DONE = auto()
    SHARD_DONE = auto()


@dataclass(frozen=True)
class RenderJob:
    directory: Path
    frame_count: int
    shard_size: int
    worker_bytes: int
    """The estimated peak memory of one worker."""
    device: str = "auto"
    randomizers: Sequence[Randomizer] = ()
    partition_index: int = 0
    partition_count: int = 1
    thread_count: int | None = None
    """The threads of each worker. If None, the cores are divided among the workers."""
    timeout_s: float = DEFAULT_TIMEOUT_S
    """How long a worker may be idle before it counts as hung."""

    @property
    def busy_timeout_s(self) -> float:
        """The CPU time allowed between a worker's reports. It grows with pixels and triangles.

        It is far above the 30 s for which Cycles sizes its batches of samples.
        """
        return max(self.timeout_s, DEFAULT_TIMEOUT_S) * self.worker_bytes / _BYTES_PER_TIMEOUT

    def list_missing_shards(self) -> list[range]:
        """Return this partition's missing shards. Shard `i` belongs to `i % partition_count`."""
        missing = list_missing_shards(
            list_complete_shards(self.directory), self.frame_count, self.shard_size
        )
        return [
            shard
            for shard in missing
            if shard.start // self.shard_size % self.partition_count == self.partition_index
        ]

    def split_partitions(self, count: int) -> list[RenderJob]:
        """Return at most `count` partitions of this job, omitting those with no missing shard."""
        partition_count = self.partition_count * count
        nonempty_indices = {
            shard.start // self.shard_size % partition_count for shard in self.list_missing_shards()
        }
        return [
            replace(self, partition_index=index, partition_count=partition_count)
            for index in sorted(nonempty_indices)
        ]


def estimate_worker_bytes(manifest: Manifest, targets: Sequence[Target]) -> int:
    """Return the memory of Blender, its mesh copies, and the largest render region's passes."""
    max_instance_count = manifest.recipe.scene.instances.high
    triangle_count = sum(len(target.mesh.faces) for target in targets) * math.ceil(
        max_instance_count / len(targets)
    )
    pixel_count = min(
        manifest.camera.width * manifest.camera.height, (manifest.window or math.inf) ** 2
    )
    return int(600e6 + 750 * triangle_count + 500 * pixel_count)


def check_worker_options(workers: int | None, threads: int | None, timeout_s: float) -> None:
    for option, count in (("--workers", workers), ("--threads", threads)):
        if count is not None and count < 1:
            raise UserError(f"{option} {count}: give 1 or more")
    if not 0 < timeout_s <= _MAX_TIMEOUT_S:
        raise UserError(f"--timeout {timeout_s:g}: give seconds above 0, up to {_MAX_TIMEOUT_S}")


def parse_partition(text: str) -> tuple[int, int]:
    """Return the partition index and count of `I/N`."""
    match = re.fullmatch(r"\s*(\d+)\s*/\s*(\d+)\s*", text)
    if not match or int(match[1]) >= int(match[2]):
        raise UserError(f"--shard {text}: write I/N, where I runs from 0 to N - 1")
    return int(match[1]), int(match[2])

"""The label cache in `packs/`: the labels of many shards in one memory-mapped file each.

Thousands of small Parquet files are slow to open. A cache file covers a fixed block of frames, and
is written once the block is complete. One that does not match its checksum is not read.
"""

import logging
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cached_property
from itertools import compress, groupby
from pathlib import Path

import pyarrow as pa

from earthshine.common.checksums import Checksums
from earthshine.common.system_resources import get_available_cpu_count
from earthshine.dataset_tools.shards import format_shard_name, read_labels

log = logging.getLogger(__name__)

_SHARDS_PER_CACHE_FILE = 256


@dataclass(frozen=True)
class LabelCache:
    checksums: Checksums
    """Those of the dataset's directory."""
    shards: Sequence[range]
    """The dataset's complete shards."""
    shard_size: int

    def read_labels(self, column_names: Sequence[str]) -> pa.Table:
        """Return these columns of all shards, or every column if none is named."""
        tables = []
        for path, block in self._blocks.items():
            if path in self._verified_paths:
                table = _read_cache_file(path)
                tables.append(table.select(column_names or table.column_names))
            else:
                tables.append(self._read_shards(block, column_names))
        return _concatenate_tables(tables)

    def write_missing(self) -> None:
        """Write the cache file of each complete block, unless an intact one exists."""
        for path in self._list_complete_paths():
            if not self.checksums.is_intact(path):
                table = self._read_shards(self._blocks[path])
                with (
                    self.checksums.write_file(path) as temporary_path,
                    pa.ipc.new_file(str(temporary_path), table.schema) as file,
                ):
                    file.write(table)

    def remove_for_shards(self, shards: Sequence[range]) -> None:
        """Delete the cache files that cover `shards`, whose labels will be written again."""
        for path in set(map(self._get_path, shards)):
            path.unlink(missing_ok=True)

    def find_damaged(self) -> list[Path]:
        """Return the cache files that fail their checksum or, having none, differ from shards."""
        return [
            path
            for path in filter(Path.exists, self._list_complete_paths())
            if path not in self._verified_paths and not self._is_intact_format_1_file(path)
        ]

    def _is_intact_format_1_file(self, path: Path) -> bool:
        if path in self.checksums.read_entries():
            return False
        try:
            table = _read_cache_file(path)
            table.validate(full=True)
        except (pa.ArrowException, OSError, ValueError):
            return False
        return bool(table.equals(self._read_shards(self._blocks[path])))

    @cached_property
    def _verified_paths(self) -> set[Path]:
        existing = list(filter(Path.exists, self._list_complete_paths()))
        with ThreadPoolExecutor(get_available_cpu_count()) as threads:
            verified = set(compress(existing, threads.map(self.checksums.is_intact, existing)))
        if unverified := [path for path in existing if path not in verified]:
            log.warning(
                "%s has no matching checksum, so the labels are read from the shards, "
                "which is slower; %s to rebuild the label cache",
                unverified[0],
                self.checksums.remedy,
            )
        return verified

    @cached_property
    def _blocks(self) -> dict[Path, list[range]]:
        """The shards of each block, by the path of its cache file."""
        groups = groupby(self.shards, lambda shard: shard.start // self._frames_per_file)
        blocks = (list(group) for _, group in groups)
        return {self._get_path(block[0]): block for block in blocks}

    @property
    def _frames_per_file(self) -> int:
        return _SHARDS_PER_CACHE_FILE * self.shard_size

    def _list_complete_paths(self) -> list[Path]:
        size = self._frames_per_file
        return [path for path, block in self._blocks.items() if sum(map(len, block)) == size]

    def _get_path(self, shard: range) -> Path:
        start = shard.start - shard.start % self._frames_per_file
        name = format_shard_name(range(start, start + self._frames_per_file))
        return self.checksums.directory / "packs" / f"{name}.arrow"

    def _read_shards(self, block: list[range], column_names: Sequence[str] = ()) -> pa.Table:
        tables = [read_labels(self.checksums.directory, shard, column_names) for shard in block]
        return _concatenate_tables(tables).combine_chunks()


def _read_cache_file(path: Path) -> pa.Table:
    return pa.ipc.open_file(pa.memory_map(str(path))).read_all()


def _concatenate_tables(tables: list[pa.Table]) -> pa.Table:
    return pa.concat_tables(tables, promote_options="default")

"""Shards: ranges of frames that are written atomically.

`layers/<start>-<stop>.zip` is written first and `labels/<start>-<stop>.parquet` last. A shard is
complete when both exist. Workers need no other coordination: a shard's bytes do not depend on the
worker, so two that render the same shard only waste time.
"""

import hashlib
import mmap
import os
import re
import zipfile
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from earthshine.common.checksums import verify_zip_members
from earthshine.common.errors import UserError, wrap_parse_errors
from earthshine.common.file_io import write_atomically
from earthshine.dataset_tools.labels import build_label_table
from earthshine.dataset_tools.pass_codec import decode_render_passes, encode_render_passes
from earthshine.imaging.render_passes import RenderPasses

RenderedFrame = tuple[RenderPasses, list[dict[str, Any]]]

PARQUET_OPTIONS = {"write_statistics": False, "store_schema": False, "write_page_checksum": True}
_LABELS_DIGEST_NAME = "labels.sha256"
_MAX_DIRECTORY_BYTES_PER_FRAME = 2048
_REMEDY = "an undamaged shard; delete it and run the render command again"


def format_shard_name(shard: range) -> str:
    return f"{shard.start:09d}-{shard.stop:09d}"


def get_labels_path(directory: Path, shard: range) -> Path:
    return directory / "labels" / f"{format_shard_name(shard)}.parquet"


def get_passes_path(directory: Path, shard: range) -> Path:
    return directory / "layers" / f"{format_shard_name(shard)}.zip"


def list_complete_shards(directory: Path) -> list[range]:
    complete = _list_shards(directory / "labels", ".parquet") & _list_shards(
        directory / "layers", ".zip"
    )
    shards: list[range] = []
    for shard in sorted(complete, key=lambda shard: (shard.start, -shard.stop)):
        # Simultaneous commands with different -n may have written overlapping shards.
        if not shards or shard.start >= shards[-1].stop:
            shards.append(shard)
    return shards


def list_missing_shards(
    complete: Sequence[range], frame_count: int, shard_size: int
) -> list[range]:
    """Return the gaps in the first `frame_count` frames, split at multiples of `shard_size`."""
    missing = []
    start = 0
    for shard in [*complete, range(frame_count, frame_count)]:
        gap_end = min(shard.start, frame_count)
        while start < gap_end:
            stop = min(gap_end, (start // shard_size + 1) * shard_size)
            missing.append(range(start, stop))
            start = stop
        start = max(start, shard.stop)
    return missing


def write_shard(
    directory: Path, shard: range, rendered_frames: Iterable[RenderedFrame], lossy: bool
) -> None:
    try:
        labels = _write_render_passes(
            get_passes_path(directory, shard), zip(shard, rendered_frames, strict=True), lossy
        )
        with write_atomically(get_labels_path(directory, shard)) as temporary_path:
            temporary_path.write_bytes(labels)
    except FileNotFoundError:
        # Another worker completed this shard first, and deleted this worker's partial file.
        if not get_labels_path(directory, shard).exists():
            raise


def _write_render_passes(
    path: Path, frames: Iterable[tuple[int, RenderedFrame]], lossy: bool
) -> bytes:
    """Write the archive, and return the label file's content, whose digest the archive holds."""
    rows = []
    labels = pa.BufferOutputStream()
    with write_atomically(path) as temporary_path, zipfile.ZipFile(temporary_path, "w") as archive:
        for index, (passes, frame_rows) in frames:
            rows += frame_rows
            for name, content in encode_render_passes(passes, lossy).items():
                # A bare ZipInfo has a fixed date, so equal frames give equal files.
                archive.writestr(zipfile.ZipInfo(f"{index:09d}/{name}"), content)
        pq.write_table(build_label_table(rows), labels, **PARQUET_OPTIONS)
        content = labels.getvalue().to_pybytes()
        archive.writestr(zipfile.ZipInfo(_LABELS_DIGEST_NAME), hashlib.sha256(content).hexdigest())
    return content


def read_labels(directory: Path, shard: range, names: Sequence[str] = ()) -> pa.Table:
    """Return the columns `names`, or all if there are none, of the verified label file."""
    path = get_labels_path(directory, shard)
    with wrap_parse_errors(path, _REMEDY):
        content = path.read_bytes()
        _verify_label_digest(get_passes_path(directory, shard), shard, content)
        columns = list(dict.fromkeys([*names, "frame"])) if names else None
        table = pq.ParquetFile(pa.BufferReader(content)).read(columns, use_threads=False)
        frames = np.unique(table["frame"])
        if not np.array_equal(frames, shard):
            raise ValueError(f"it holds frames {frames[0]} to {frames[-1]}")
        return table.select(names) if names else table


def _verify_label_digest(archive_path: Path, shard: range, content: bytes) -> None:
    """Raise `ValueError` if `content` is damaged, and `UserError` if the archive is."""
    digest = hashlib.sha256(content).hexdigest().encode()
    with wrap_parse_errors(archive_path, _REMEDY), archive_path.open("rb") as file:
        # The digest is the last member, and a search from the end saves parsing the directory.
        with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as archive_bytes:
            if archive_bytes.rfind(digest, -_MAX_DIRECTORY_BYTES_PER_FRAME * len(shard)) >= 0:
                return
        with zipfile.ZipFile(file) as archive:
            if _read_label_digest(archive, shard) == digest:
                return
    raise ValueError(f"its content does not match its checksum in {archive_path.name}")


def _read_label_digest(archive: zipfile.ZipFile, shard: range) -> bytes:
    if not archive.namelist()[0].startswith(f"{shard.start:09d}/"):
        raise ValueError(f"it starts with {archive.namelist()[0]}, not with frame {shard.start}")
    return archive.read(_LABELS_DIGEST_NAME)


def read_render_passes(
    directory: Path, shard: range, indices: Iterable[int]
) -> Iterator[RenderPasses]:
    path = get_passes_path(directory, shard)
    with wrap_parse_errors(path, _REMEDY), zipfile.ZipFile(path) as archive:
        for index in indices:
            yield _read_frame(archive, index)


def find_damaged_file(directory: Path, shard: range) -> Path | None:
    """Return the first of a shard's two files that fails its checksums, or None."""
    path = get_passes_path(directory, shard)
    try:
        with wrap_parse_errors(path, _REMEDY), zipfile.ZipFile(path) as archive:
            verify_zip_members(path)
            _read_label_digest(archive, shard)
        path = get_labels_path(directory, shard)
        read_labels(directory, shard, ["frame"])
    except UserError:
        return path
    return None


def _read_frame(archive: zipfile.ZipFile, index: int) -> RenderPasses:
    return decode_render_passes(lambda name: archive.read(f"{index:09d}/{name}"))


def _list_shards(directory: Path, suffix: str) -> set[range]:
    """Return the shards from one listing: a call per file is slow on a network file system."""
    names = os.listdir(directory) if directory.is_dir() else []  # noqa: PTH208
    matches = (re.fullmatch(rf"(\d+)-(\d+){suffix}", name) for name in names)
    return {range(int(match[1]), int(match[2])) for match in matches if match}

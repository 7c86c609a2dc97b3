"""Finished units of work, kept on disk so that an interrupted command can resume."""

import json
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import Any

from earthshine.common.file_io import compute_short_digest


class Journal:
    """An append-only file of JSON lines `[key, value]`. Only the keys are held in memory."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._offsets: dict[str, int] = {}
        if path.is_file():
            self._index_entries()

    def compute_key(self, *dependencies: object) -> str:
        """Return a digest of Earthshine's source and of all else that a value depends on."""
        return compute_short_digest(ascii((_compute_source_digest(), dependencies)).encode(), 32)

    def read_entry(self, key: str) -> Any:
        """Return the value that an earlier process stored under `key`, or None."""
        if key not in self._offsets:
            return None
        with self._path.open("rb") as file:
            file.seek(self._offsets[key])
            return json.loads(file.readline())[1]

    def append_entry(self, key: str, value: Any) -> None:
        with self._path.open("a", encoding="ascii") as file:
            file.write("\n" + json.dumps([key, value]))  # the newline ends any truncated line

    def _index_entries(self) -> None:
        offset = 0
        with self._path.open("rb") as file:
            for line in file:
                with suppress(ValueError, TypeError):  # a line that a full disk truncated
                    key, _ = json.loads(line)
                    self._offsets[key] = offset
                offset += len(line)


@contextmanager
def open_journal(path: Path) -> Iterator[Journal]:
    """Yield the journal at `path`, and delete it if the block succeeds. Use it inside a claim."""
    yield Journal(path)
    path.unlink(missing_ok=True)


@cache
def _compute_source_digest() -> str:
    """So that work is not resumed across an upgrade, which may change results."""
    files = sorted(Path(__file__).parents[2].rglob("*.py"))
    return compute_short_digest(b"".join(map(Path.read_bytes, files)), 32)

"""CRC-32 checksums of stored files, which detect accidental damage and edits on loading."""

import json
import zipfile
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from earthshine.common.errors import UserError, wrap_parse_errors
from earthshine.common.file_io import write_atomically, write_json

CHECKSUMS_NAME = "checksums.json"
_CHUNK_BYTES = 2**18


def compute_checksum(content: bytes) -> str:
    return f"{zlib.crc32(content):08x}"


def compute_file_checksum(path: Path) -> str:
    checksum = 0
    with path.open("rb") as file:
        while chunk := file.read(_CHUNK_BYTES):
            checksum = zlib.crc32(chunk, checksum)
    return f"{checksum:08x}"


def write_checksummed_json(path: Path, document: dict[str, Any]) -> None:
    """Write `document` with the checksum of its own content, under the key `checksum`."""
    write_json(path, document | {"checksum": _compute_document_checksum(document)})


def read_checksummed_json(path: Path) -> dict[str, Any]:
    """Return the document without its `checksum` key. Raises `ValueError` if that differs."""
    document: dict[str, Any] = json.loads(path.read_bytes())
    if "checksum" in document and document.pop("checksum") != _compute_document_checksum(document):
        raise ValueError("its content does not match its checksum")
    return document


def verify_zip_members(path: Path) -> None:
    """Raise an exception unless `path` is a zip archive whose members match their CRCs."""
    with zipfile.ZipFile(path) as archive:
        if member := archive.testzip():
            raise ValueError(f"its member {member} does not match its checksum")


def _compute_document_checksum(document: dict[str, Any]) -> str:
    return compute_checksum(json.dumps(document, sort_keys=True).encode())


@dataclass(frozen=True)
class Checksums:
    """The `checksums.json` of a directory. A file with no entry in it is not verified."""

    directory: Path
    remedy: str
    """How to write the directory's missing files, such as "run the render command again"."""

    @property
    def path(self) -> Path:
        return self.directory / CHECKSUMS_NAME

    def read_entries(self) -> dict[Path, str]:
        """Return the recorded checksum of each file, whether or not the file exists."""
        if not self.path.exists():
            return {}
        with self.report_damage(self.path):
            files = read_checksummed_json(self.path)["files"]
            return {self.directory / name: checksum for name, checksum in files.items()}

    def is_intact(self, path: Path) -> bool:
        """Return whether `path` exists, has an entry, and matches it."""
        expected = self.read_entries().get(path)
        return expected is not None and path.is_file() and compute_file_checksum(path) == expected

    def verify_file(self, path: Path) -> None:
        """Raise `UserError` if `path` is missing or differs from its entry."""
        expected = self.read_entries().get(path)
        with self.report_damage(path):
            if expected is not None and compute_file_checksum(path) != expected:
                raise ValueError(f"its content does not match its checksum in {CHECKSUMS_NAME}")

    @contextmanager
    def report_damage(self, path: Path) -> Iterator[None]:
        """Turn a failure to parse `path` in the block into a `UserError` with the remedy."""
        if not path.exists():
            raise UserError(f"{path}: no such file; {self.remedy}")
        with wrap_parse_errors(path, f"an undamaged file; delete it and {self.remedy}"):
            yield

    @contextmanager
    def read_file(self, path: Path) -> Iterator[None]:
        """Verify `path`, and report a failure to parse it in the block as damage."""
        self.verify_file(path)
        with self.report_damage(path):
            yield

    @contextmanager
    def write_file(self, path: Path) -> Iterator[Path]:
        """Like `write_atomically`, but writes the entry first, so `path` always has one."""
        with write_atomically(path) as temporary_path:
            yield temporary_path
            self._update_entries({path: compute_file_checksum(temporary_path)})

    def record_files(self, paths: Iterable[Path]) -> None:
        """Record the present content of `paths` as correct."""
        if entries := {path: compute_file_checksum(path) for path in paths}:
            self._update_entries(entries)

    def _update_entries(self, entries: dict[Path, str]) -> None:
        files = {
            path.relative_to(self.directory).as_posix(): checksum
            for path, checksum in sorted((self.read_entries() | entries).items())
        }
        write_checksummed_json(self.path, {"files": files})

"""Atomic file writes, file listing, and the check that a directory holds the expected job."""

import hashlib
import json
import os
import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from earthshine.common.errors import UserError, wrap_parse_errors

IMAGE_SUFFIXES = (".jpg", ".jpeg", ".png", ".tif", ".tiff", ".bmp", ".pgm", ".ppm", ".webp")
PANORAMA_SUFFIXES = (".hdr", ".exr", *IMAGE_SUFFIXES)


@contextmanager
def write_atomically(path: Path) -> Iterator[Path]:
    """Yield a hidden temporary path that is renamed to `path` if the block succeeds."""
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary_path = path.with_name(f".{uuid.uuid4().hex}.{path.name}")
    try:
        yield temporary_path
        with temporary_path.open("rb+") as file:
            os.fsync(file.fileno())
        temporary_path.replace(path)
    finally:
        temporary_path.unlink(missing_ok=True)


def list_temporary_files(directory: Path) -> Iterator[Path]:
    """Return the files that `write_atomically` is writing, or left when it was killed."""
    return directory.glob(f".{'[0-9a-f]' * 32}.*")


def list_files(directory: Path, suffixes: Sequence[str]) -> list[str]:
    """Return the sorted relative paths of the files with `suffixes` under `directory`."""
    names = sorted(
        path.relative_to(directory).as_posix()
        for path in directory.rglob("[!.]*")
        if path.suffix.lower() in suffixes
    )
    if not names:
        raise UserError(
            f"{directory} holds no images; name a directory of {', '.join(suffixes[:4])} files"
        )
    return names


def compute_short_digest(content: bytes, length: int) -> str:
    return hashlib.sha256(content).hexdigest()[:length]


def write_text(path: Path, text: str) -> None:
    with write_atomically(path) as temporary_path:
        temporary_path.write_text(text, encoding="utf-8")


def write_json(path: Path, content: Any, indent: int | None = 2) -> None:
    write_text(path, json.dumps(content, indent=indent) + "\n")


def check_output_directory(
    record_path: Path, content: dict[str, Any], read_stored: Callable[[], dict[str, Any]]
) -> None:
    """Raise `UserError` unless the record's directory is empty or holds the job in `content`.

    `read_stored` returns the content of `record_path`, migrated to the current format.
    """
    directory = record_path.parent
    # Listed first: another process may be starting the same job, and writes the record first.
    is_occupied = directory.exists() and any(
        not entry.name.startswith(".") for entry in directory.iterdir()
    )
    if record_path.exists():
        with wrap_parse_errors(record_path, "a file written by Earthshine"):
            stored_content = read_stored()
        if difference := next(
            _iter_differences(stored_content, json.loads(json.dumps(content))), None
        ):
            raise UserError(
                f"{directory} was made with {difference}; choose another output directory"
            )
    elif is_occupied:
        raise UserError(f"{directory} holds other files; choose a new or empty output directory")


def _iter_differences(old: Any, new: Any, key: str = "") -> Iterator[str]:
    if isinstance(old, dict) and isinstance(new, dict) and old.keys() == new.keys():
        for name in old:
            yield from _iter_differences(old[name], new[name], f"{key}.{name}".lstrip("."))
    elif old != new:
        yield f"{key or 'settings'} = {str(old)[:80]}, not {str(new)[:80]}"

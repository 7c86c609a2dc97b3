"""Outputs that are whole directories: datasets, runs, exports and converted datasets."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from earthshine.common.checksums import CHECKSUMS_NAME
from earthshine.common.errors import UserError
from earthshine.common.file_io import list_temporary_files
from earthshine.common.outputs.locks import create_busy_error, is_locked, lock_output

_LOCK_NAME = ".earthshine.lock"
_LOCK_PATTERN = ".earthshine.lock*"


@contextmanager
def claim_directory(directory: Path, marker: str, partition: str | None = None) -> Iterator[None]:
    """Be the only writer of `directory`, and delete the temporary files of dead writers.

    Args:
        directory: Must be absent or empty, or contain `marker`.
        marker: Name of the file that the command writes first, such as `run.json`. The caller
            compares its content with the job, inside the block.
        partition: For cooperating writers, such as `0/3`. Different partitions may write at the
            same time, but not together with a writer that has none.
    """
    _check_marker(directory, marker)
    suffix = "" if partition is None else f".{partition.replace('/', '-')}"
    lock_file = directory / f"{_LOCK_NAME}{suffix}"
    with lock_output(directory, lock_file):
        if partition is not None:
            if is_locked(directory / _LOCK_NAME):
                raise create_busy_error(directory)
            yield
            # Only after success: a farm's jobs outlive an interrupted command.
            _remove_temporary_files(directory, lock_file)
            return
        if _has_other_writer(directory, lock_file):
            raise create_busy_error(directory)
        _remove_temporary_files(directory, lock_file)
        try:
            yield
        finally:
            _remove_temporary_files(directory, lock_file)


def _check_marker(directory: Path, marker: str) -> None:
    if not directory.exists():
        return
    if not directory.is_dir():
        raise UserError(f"{directory} is a file; choose a new or empty output directory")
    # Listed first: another partition may be starting, and it writes the marker first.
    is_occupied = any(not entry.name.startswith(".") for entry in directory.iterdir())
    # With its checksums, a directory's deleted marker can be restored.
    if is_occupied and not any((directory / name).exists() for name in (marker, CHECKSUMS_NAME)):
        raise UserError(f"{directory} holds other files; choose a new or empty output directory")


def _has_other_writer(directory: Path, lock_file: Path) -> bool:
    return any(is_locked(path) for path in directory.glob(_LOCK_PATTERN) if path != lock_file)


def _remove_temporary_files(directory: Path, lock_file: Path) -> None:
    # Listed before the locks are probed, so no file is of a writer that started in between.
    temporary_files = list(_find_temporary_files(directory))
    if not _has_other_writer(directory, lock_file):
        for path in temporary_files:
            path.unlink(missing_ok=True)


def _find_temporary_files(directory: Path) -> Iterator[Path]:
    """Recursively, except in hidden directories and in nested outputs that have their own lock."""
    yield from list_temporary_files(directory)
    with os.scandir(directory) as entries:
        children = [Path(entry) for entry in entries if entry.is_dir(follow_symlinks=False)]
    for child in children:
        if not child.name.startswith(".") and not any(child.glob(_LOCK_PATTERN)):
            yield from _find_temporary_files(child)

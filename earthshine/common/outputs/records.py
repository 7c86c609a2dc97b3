"""Ownership records: which command wrote a file, and with which content."""

import hashlib
import json
import logging
import os
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path

from earthshine.common.errors import UserError
from earthshine.common.outputs.locks import get_side_path, lock_output

log = logging.getLogger(__name__)

type PathPredicate = Callable[[Path], bool]


class OwnershipRecord:
    """A hidden file of JSON lines, each with `file`, `command` and `sha256`.

    A line is appended before its content is published, so a process that is killed at any moment
    leaves a file that matches one of its lines. Names are relative, so directories can be moved.
    """

    def __init__(self, anchor: Path, command: str, is_unrecorded_output: PathPredicate) -> None:
        self.staging_directory = get_side_path(anchor, ".tmp")
        self._path = get_side_path(anchor)
        self._command = command
        self._is_unrecorded_output = is_unrecorded_output
        self._commands_by_digest: dict[str, dict[str, str]] = {}
        self._is_modified = False
        for line in self._path.read_bytes().splitlines() if self._path.is_file() else ():
            with suppress(ValueError, KeyError, TypeError):  # a line that a full disk truncated
                entry = json.loads(line)
                commands = self._commands_by_digest.setdefault(entry["file"], {})
                commands[entry["sha256"]] = entry["command"]

    def list_paths(self) -> list[Path]:
        return [self._path.parent / name for name in self._commands_by_digest]

    def check_owner(self, path: Path) -> None:
        """Raise `UserError` unless `path` is absent, empty, or as this command wrote it."""
        if path.exists() and not path.is_file():
            raise UserError(f"{path} is not a regular file; name another output")
        if not _has_content(path):
            return
        commands = self._commands_by_digest.get(self._get_name(path))
        if commands is None:
            if self._is_unrecorded_output(path):
                return
            reason = f"exists and is not a recorded output of `{self._command}`"
        elif (writer := commands.get(compute_file_digest(path))) == self._command:
            return
        elif writer:
            reason = f"was written by `{writer}`, not by `{self._command}`"
        else:
            reason = "has changed since Earthshine wrote it"
        raise UserError(f"{path} {reason}; name another output, or delete it")

    def publish_file(self, staged: Path, path: Path) -> None:
        """Move `staged` to `path`. An unrecorded file with other content is kept as a backup."""
        with staged.open("rb+") as file:
            os.fsync(file.fileno())
        digest = compute_file_digest(staged)
        is_unrecorded = self._get_name(path) not in self._commands_by_digest
        if is_unrecorded and _has_content(path) and compute_file_digest(path) != digest:
            _move_to_backup(path)
        with self.record_change(path, digest):
            shutil.move(staged, path)  # a rename, unless a subdirectory is on another file system

    def remove_file(self, path: Path) -> None:
        self.check_owner(path)
        path.unlink(missing_ok=True)
        del self._commands_by_digest[self._get_name(path)]
        self._is_modified = True

    @contextmanager
    def record_change(self, path: Path, digest: str) -> Iterator[None]:
        """Record that the block gives `path` the content whose SHA-256 is `digest`."""
        name = self._get_name(path)
        with self._path.open("a", encoding="ascii") as file:
            file.write("\n" + _format_line(name, self._command, digest))
        self._commands_by_digest.setdefault(name, {})[digest] = self._command
        self._is_modified = True
        yield
        self._commands_by_digest[name] = {digest: self._command}

    def compact_lines(self) -> None:
        """Drop the lines of earlier contents. A failure only leaves them in place."""
        if not self._commands_by_digest:
            self._path.unlink(missing_ok=True)  # the disk was full at the first line
            return
        if not self._is_modified:
            return
        temporary_path = self.staging_directory / self._path.name
        with suppress(OSError):
            with temporary_path.open("w", encoding="ascii") as file:
                for name, commands in self._commands_by_digest.items():
                    for digest, command in commands.items():
                        file.write(_format_line(name, command, digest) + "\n")
                file.flush()
                os.fsync(file.fileno())
            temporary_path.replace(self._path)

    def _get_name(self, path: Path) -> str:
        return path.relative_to(self._path.parent).as_posix()


@contextmanager
def open_record(
    output: Path, anchor: Path, command: str, is_unrecorded_output: PathPredicate
) -> Iterator[OwnershipRecord]:
    """Lock `output`, and yield its record with an empty staging directory, both beside `anchor`."""
    with lock_output(output, get_side_path(anchor, ".lock")):
        record = OwnershipRecord(anchor, command, is_unrecorded_output)
        shutil.rmtree(record.staging_directory, ignore_errors=True)  # a killed process's
        try:
            record.staging_directory.mkdir(exist_ok=True)
            yield record
        finally:
            record.compact_lines()
            shutil.rmtree(record.staging_directory, ignore_errors=True)


def compute_file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _format_line(name: str, command: str, digest: str) -> str:
    return json.dumps({"file": name, "command": command, "sha256": digest})


def _has_content(path: Path) -> bool:
    return path.exists() and path.stat().st_size > 0


def _move_to_backup(path: Path) -> None:
    candidates = (path.with_name(f"{path.name}.bak{number or ''}") for number in count())
    backup = next(candidate for candidate in candidates if not os.path.lexists(candidate))
    path.rename(backup)
    log.warning("%s had no ownership record, so it is kept as %s", path, backup.name)

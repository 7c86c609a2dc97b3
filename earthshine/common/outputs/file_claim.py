"""Outputs that are single files: tables, images, videos, reports and target files."""

import hashlib
import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from earthshine.common.errors import UserError
from earthshine.common.outputs.locks import report_storage_errors
from earthshine.common.outputs.records import OwnershipRecord, PathPredicate, open_record


class _ClaimedFile(NamedTuple):
    destination: Path
    """The claimed path, or the file that it is a symbolic link to."""
    staging_path: Path
    record: OwnershipRecord


class FileClaim:
    """The files that a command has claimed. See `claim_files`."""

    def __init__(self, files: dict[Path, _ClaimedFile]) -> None:
        self._files = files
        self._running_hashes: dict[Path, Any] = {}

    def get_staging_path(self, path: Path) -> Path:
        """Return where to write `path`. Files of one directory are staged side by side."""
        return self._files[path].staging_path

    def publish_files(self, paths: Iterable[Path]) -> None:
        """Move those of `paths` that have been staged to their claimed paths."""
        staged = [file for path in paths if (file := self._files[path]).staging_path.exists()]
        for file in staged:
            file.record.check_owner(file.destination)  # again: the command may have run for hours
        for file in staged:
            file.record.publish_file(file.staging_path, file.destination)

    def append_bytes(self, path: Path, content: bytes) -> None:
        """Add `content` to `path` in place, whole or not at all. The first call replaces it."""
        file = self._files[path]
        if path not in self._running_hashes:
            file.staging_path.write_bytes(content)
            self.publish_files([path])
            self._running_hashes[path] = hashlib.sha256(content)
            return
        running_hash = self._running_hashes[path].copy()
        running_hash.update(content)
        size = file.destination.stat().st_size
        with file.record.record_change(file.destination, running_hash.hexdigest()):
            try:
                with file.destination.open("ab") as stream:
                    stream.write(content)
            except OSError:
                os.truncate(file.destination, size)
                raise
        self._running_hashes[path] = running_hash


@contextmanager
def claim_files(
    command: str,
    paths: Sequence[Path],
    *,
    inputs: Iterable[object] = (),
    is_unrecorded_output: PathPredicate = lambda _: False,
) -> Iterator[FileClaim]:
    """Be the only writer of `paths`, and publish the staged files if the block succeeds.

    Raises `UserError` on entry unless each path is absent, empty, or as `command` last wrote it.

    Args:
        command: The command's name, which is recorded as the owner.
        paths: Every file that the command may write. Those that it does not stage are left alone.
        inputs: What the command reads. Values that are not paths are ignored.
        is_unrecorded_output: Whether a file with no ownership record has the form of this
            command's output, as one from before records were kept does. Since that is a guess,
            such a file is kept as `NAME.bak` if its content differs from the new one's.
    """
    _check_paths(paths, inputs)
    files: dict[Path, _ClaimedFile] = {}
    staging_directories: dict[Path, Path] = {}
    with ExitStack() as stack:
        for path in paths:
            destination = path.resolve() if path.is_symlink() else path
            record = stack.enter_context(
                open_record(path, destination, command, is_unrecorded_output)
            )
            record.check_owner(destination)
            staging = staging_directories.setdefault(path.parent, record.staging_directory)
            files[path] = _ClaimedFile(destination, staging / path.name, record)
        claim = FileClaim(files)
        if paths:
            stack.enter_context(report_storage_errors(paths[0]))  # and not the last side file
        yield claim
        claim.publish_files(paths)


def _check_paths(paths: Sequence[Path], inputs: Iterable[object]) -> None:
    resolved = [path.resolve() for path in paths]
    for path, real_path in zip(paths, resolved, strict=True):
        if resolved.count(real_path) > 1:
            raise UserError(f"{path} is named for two outputs; give each its own name")
        if path.is_dir():
            raise UserError(f"{path} is a directory; name a file")
    sources = [Path(source) for source in inputs if isinstance(source, str | Path)]
    for path in filter(Path.exists, paths):
        if any(source.exists() and source.samefile(path) for source in sources):
            raise UserError(f"{path} is also an input of this command; name another output")

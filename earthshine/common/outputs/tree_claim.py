"""Outputs that are many files below one directory, which may hold other files too."""

import shutil
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from earthshine.common.errors import UserError
from earthshine.common.outputs.records import OwnershipRecord, PathPredicate, open_record


class TreeClaim:
    """The files that a command writes below `directory`. See `claim_file_tree`."""

    def __init__(self, directory: Path, record: OwnershipRecord) -> None:
        self.directory = directory
        self.staging_directory = record.staging_directory
        self._record = record

    def check_files(self, names: Iterable[str]) -> None:
        """Raise `UserError` unless the command may write each of these relative paths."""
        for name in names:
            self._record.check_owner(self.directory / name)

    def check_recorded_files(self) -> None:
        """Raise `UserError` if a file has changed since the command wrote it."""
        for path in self._record.list_paths():
            self._record.check_owner(path)

    def remove_recorded_files(self, kept_names: Collection[str]) -> None:
        """Delete what the command wrote earlier, except for these relative paths."""
        for path in self._record.list_paths():
            if path.relative_to(self.directory).as_posix() not in kept_names:
                self._record.remove_file(path)

    def publish_directory(self, source: Path) -> list[str]:
        """Move the files below `source`, a staging subdirectory. Return their relative paths."""
        files = sorted(path for path in source.rglob("*") if path.is_file())
        names = [path.relative_to(source).as_posix() for path in files]
        self.check_files(names)
        for name in names:
            (self.directory / name).parent.mkdir(parents=True, exist_ok=True)
            self._record.publish_file(source / name, self.directory / name)
        shutil.rmtree(source)
        return names


@contextmanager
def claim_file_tree(
    command: str, directory: Path, is_unrecorded_output: PathPredicate
) -> Iterator[TreeClaim]:
    """Like `claim_files`, for files whose names are found while working. They share one record."""
    if directory.exists() and not directory.is_dir():
        raise UserError(f"{directory} is a file; name a directory")
    with open_record(directory, directory / command, command, is_unrecorded_output) as record:
        yield TreeClaim(directory, record)

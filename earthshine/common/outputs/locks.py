"""The single-writer lock, which the operating system releases when its process dies."""

import errno
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import takewhile
from pathlib import Path

from filelock import FileLock, Timeout

from earthshine.common.errors import UserError

_PROBE_TIMEOUT_S = 0.5  # another process may be holding the lock only to probe it
_STORAGE_ERRORS = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


def get_side_path(path: Path, suffix: str = "") -> Path:
    """Return the hidden path beside `path` for its ownership record, or for other state."""
    return path.with_name(f".{path.name}.earthshine{suffix}")


@contextmanager
def lock_output(output: Path, lock_file: Path) -> Iterator[None]:
    """Hold `lock_file` for `output`, or raise `UserError` if another writer holds it.

    On exit, delete the lock file and the directories that were created for it and are empty.
    """
    created_directories = list(takewhile(lambda parent: not parent.exists(), lock_file.parents))
    lock = FileLock(lock_file, timeout=_PROBE_TIMEOUT_S)
    try:
        _acquire_lock(lock, output)
        try:
            with report_storage_errors(output):
                yield
        finally:
            _delete_lock(lock)
    finally:
        with suppress(OSError):
            for directory in created_directories:
                directory.rmdir()


@contextmanager
def report_storage_errors(output: Path) -> Iterator[None]:
    """Turn a full disk, a quota or a file-size limit into a `UserError` that names `output`."""
    try:
        yield
    except OSError as error:
        if error.errno not in _STORAGE_ERRORS:
            raise
        raise _create_write_error(output, error) from error


def is_locked(lock_file: Path) -> bool:
    """Return whether a live process holds `lock_file`. A dead process's file is deleted."""
    if not lock_file.exists():
        return False
    lock = FileLock(lock_file, timeout=_PROBE_TIMEOUT_S)
    try:
        lock.acquire()
    except Timeout:
        return True
    _delete_lock(lock)
    return False


def create_busy_error(output: Path) -> UserError:
    return UserError(
        f"{output} is being written by another process; wait until it ends, or name another output"
    )


def _acquire_lock(lock: FileLock, output: Path) -> None:
    try:
        lock.acquire()
    except Timeout:
        raise create_busy_error(output) from None
    except OSError as error:
        raise _create_write_error(output, error) from error


def _delete_lock(lock: FileLock) -> None:
    """Unlink before releasing: a waiter that gets an unlinked file retries with a new one."""
    Path(lock.lock_file).unlink(missing_ok=True)
    lock.release()


def _create_write_error(output: Path, error: OSError) -> UserError:
    reason = os.strerror(error.errno) if error.errno else str(error)
    is_storage_error = error.errno in _STORAGE_ERRORS
    remedy = "free some space or raise the limit, and repeat the command"
    return UserError(
        f"cannot write {output}: {reason}; {remedy if is_storage_error else 'name another output'}"
    )

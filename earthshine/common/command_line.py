"""The arguments of the running command. This module imports little, so that `--help` is fast."""

import shlex
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar

_command_line: ContextVar[str | None] = ContextVar("command_line", default=None)


@contextmanager
def record_command_line(arguments: Sequence[str]) -> Iterator[None]:
    """Make `get_command_line` return `earthshine ARGUMENTS` inside the block."""
    token = _command_line.set(shlex.join(["earthshine", *arguments]))
    try:
        yield
    finally:
        _command_line.reset(token)


def get_command_line() -> str | None:
    """Return the shell-quoted command, or None if Earthshine is called as a library."""
    return _command_line.get()

"""The exception for invalid user input, as opposed to a bug."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

_MAX_LISTED_NAMES = 50


class UserError(Exception):
    """A mistake the user can fix. The message names the file or setting, and the remedy."""


@contextmanager
def wrap_parse_errors(path: Path, expected: str) -> Iterator[None]:
    """Report any failure to parse `path` as a `UserError` that says what was `expected`."""
    if not path.is_file():
        raise UserError(f"{path}: no such file; expected {expected}")
    try:
        yield
    except UserError:
        raise
    except Exception as error:  # parsers raise every kind of exception on damaged input
        cause = _describe_error(error) if path.stat().st_size else "it is empty"
        raise UserError(f"{path}: {cause}; expected {expected}") from error


def format_names(names: Iterable[object], max_count: int = _MAX_LISTED_NAMES) -> str:
    """Return the first `max_count` names as a list for a message, and the count of the rest."""
    texts = list(map(str, names))
    listed, omitted_count = ", ".join(texts[:max_count]), len(texts) - max_count
    return f"{listed} and {omitted_count:,} more" if omitted_count > 0 else listed


def _describe_error(error: Exception) -> str:
    if isinstance(error, KeyError):
        return f"{error} is missing"
    if isinstance(error, UnicodeDecodeError):
        return "it is not UTF-8 text"
    if isinstance(error, RecursionError):
        return "it is nested too deeply"
    words = str(error).replace('in "<unicode string>",', "at").split()  # as PyYAML names any text
    return " ".join(words)[:400] or type(error).__name__

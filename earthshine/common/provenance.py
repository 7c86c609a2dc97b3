"""The versions, date and command that made a run or a dataset."""

import platform
from collections.abc import Mapping
from contextlib import suppress
from datetime import UTC, datetime
from importlib.metadata import PackageNotFoundError, version
from os import PathLike, fspath
from pathlib import Path

from earthshine.common.command_line import get_command_line
from earthshine.common.file_io import write_json
from earthshine.common.settings import Settings

PROVENANCE_FILE_NAME = "provenance.json"
_DISTRIBUTIONS = ("earthshine", "bpy", "numpy", "torch", "torchvision", "timm", "lightning")
_MAX_LISTED_ITEM_COUNT = 32


class Provenance(Settings):
    """The schema of provenance.json. No command reads it, so it does not affect resuming."""

    versions: dict[str, str]
    """Of Python, and of the installed distributions that affect results."""
    date: str
    """ISO 8601, in UTC."""
    command: str
    """The command line, or the call of the public function."""


def collect_provenance(function_name: str, arguments: Mapping[str, object]) -> Provenance:
    """Return the provenance of the current call of `earthshine.<function_name>(**arguments)`."""
    versions = {"python": platform.python_version()}
    for distribution in _DISTRIBUTIONS:
        with suppress(PackageNotFoundError):
            versions[distribution] = version(distribution)
    formatted = ", ".join(f"{name}={_format_argument(value)}" for name, value in arguments.items())
    return Provenance(
        versions=versions,
        date=datetime.now(UTC).isoformat(timespec="seconds"),
        command=get_command_line() or f"earthshine.{function_name}({formatted})",
    )


def write_provenance(directory: Path, provenance: Provenance) -> None:
    """Write `directory`'s provenance.json, unless an earlier command has written it."""
    path = directory / PROVENANCE_FILE_NAME
    if not path.exists():
        write_json(path, provenance.model_dump())


def _format_argument(value: object) -> str:
    """Return the literal of a scalar, a path or a short list, and otherwise the type's name."""
    if isinstance(value, PathLike):
        return repr(fspath(value))
    if value is None or isinstance(value, str | int | float):
        return repr(value)
    if isinstance(value, list | tuple):
        items = [_format_argument(item) for item in value[:_MAX_LISTED_ITEM_COUNT]]
        if omitted_count := len(value) - len(items):
            items.append(f"<{omitted_count} more>")
        return f"[{', '.join(items)}]"
    return f"<{type(value).__name__}>"

"""Fingerprints of the background files that a recipe names."""

import hashlib
import os
from pathlib import Path

from earthshine.common.errors import wrap_parse_errors
from earthshine.randomizers.environments import EnvironmentRandomizer

_MAX_BYTES_PER_DIRECTORY = 2**30
_MIN_BYTES_PER_FILE = 2**14


def compute_background_fingerprints(environment: EnvironmentRandomizer) -> dict[str, str]:
    """Return a fingerprint for each file or directory that `environment` names, by its path."""
    maps = filter(None, (environment.earth.day_map, environment.earth.cloud_map))
    file_names: dict[str, list[str]] = {path: [""] for path in maps}
    for directory, names in (
        (environment.panoramas, environment.panorama_names),
        (environment.photographs, environment.photograph_names),
    ):
        if directory:
            file_names[directory] = sorted({*file_names.get(directory, ()), *names})
    return {path: _hash_files(Path(path), names) for path, names in file_names.items()}


def _hash_files(directory: Path, names: list[str]) -> str:
    """Return a digest of the files' names, sizes and leading bytes, in bounded time."""
    byte_count = max(_MIN_BYTES_PER_FILE, _MAX_BYTES_PER_DIRECTORY // len(names))
    digest = hashlib.sha256()
    for name in names:
        path = directory / name
        with wrap_parse_errors(path, "a background image"), path.open("rb") as file:
            size = path.stat().st_size
            digest.update(os.fsencode(f"{name}/{size}/") + file.read(min(size, byte_count)))
    return f"{len(names)} files, {digest.hexdigest()[:16]}"

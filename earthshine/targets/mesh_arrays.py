"""A mesh as an `.npz` file, which unlike the mesh formats keeps every number and its order.

Its keys are `part_names`, `vertices`, `faces`, `face_parts`, and `INDEX.KEY` for each part's index
and each key of `PartAppearance.arrays`. An array that parts share is stored once,
and is otherwise the text
of its first key. The cache of an import also has `import_record`, as JSON.
"""

import json
import os
import zipfile
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np

from earthshine.common import limits
from earthshine.common.errors import UserError, wrap_parse_errors
from earthshine.common.file_io import write_atomically
from earthshine.common.outputs.records import compute_file_digest
from earthshine.geometry.array_ops import Array
from earthshine.targets.mesh import Mesh, PartAppearance

_RECORD_KEY = "import_record"
_SOURCE_KEY = ""  # in place of its name, so that a model file may be renamed


@dataclass(frozen=True)
class ImportRecord:
    digests: dict[str, str | None]
    """SHA-256 by path from the model's directory, and None for a missing file."""
    omissions: list[str]

    @classmethod
    def create(cls, source: Path, dependencies: Iterable[Path], omissions: list[str]) -> Self:
        names = {_SOURCE_KEY, *(os.path.relpath(path, source.parent) for path in dependencies)}
        return cls({name: _compute_digest(source, name) for name in sorted(names)}, omissions)

    def is_current(self, source: Path) -> bool:
        return all(_compute_digest(source, name) == value for name, value in self.digests.items())


def write_arrays(mesh: Mesh, path: Path, record: ImportRecord | None = None) -> None:
    arrays: dict[str, Any] = {
        "part_names": mesh.part_names,
        "vertices": mesh.vertices,
        "faces": mesh.faces,
        "face_parts": mesh.face_parts,
    }
    first_keys: dict[int, str] = {}
    # Kept alive, so that no id is reused.
    part_arrays = [appearance.arrays for appearance in mesh.appearances]
    for index, stored in enumerate(part_arrays):
        for name, array in stored.items():
            key = f"{index}.{name}"
            first_key = first_keys.setdefault(id(array), key)
            arrays[key] = array if first_key == key else first_key
    if record:
        arrays[_RECORD_KEY] = json.dumps({"digests": record.digests, "omissions": record.omissions})
    with write_atomically(path) as temporary_path:
        np.savez(temporary_path, **arrays)


def read_arrays(path: Path) -> Mesh:
    limits.require_max_file_size(limits.MAX_DATA_BYTES, path)
    with np.load(path) as file:
        unpacked = sum(member.file_size for member in file.zip.infolist())
        limits.require_within_limit(
            4 * limits.MAX_DATA_BYTES, unpacked, "bytes", path, "simplify the mesh"
        )
        arrays = dict(file)
    names = tuple(arrays["part_names"].tolist())
    part_arrays: list[dict[str, Array]] = [{} for _ in names]
    for key, array in arrays.items():
        index, _, name = key.partition(".")
        if name:
            part_arrays[int(index)][name] = arrays[str(array)] if array.dtype.kind == "U" else array
    appearances = tuple(map(PartAppearance.from_arrays, part_arrays))
    for appearance, stored in zip(appearances, part_arrays, strict=True):
        for name in stored.keys() - appearance.arrays.keys():
            raise UserError(f"{path}: the key '{name}' is from a later version; upgrade Earthshine")
    return Mesh(arrays["vertices"], arrays["faces"], arrays["face_parts"], names, appearances)


def is_array_file(path: Path) -> bool:
    """Return whether the file has the form of a `write_arrays` result."""
    with suppress(zipfile.BadZipFile), zipfile.ZipFile(path) as archive:
        return {"part_names.npy", "face_parts.npy"} <= set(archive.namelist())
    return False


def read_cache(path: Path, source: Path) -> tuple[Mesh, ImportRecord] | None:
    """Return the cached import of `source`, or None if it is absent, damaged or out of date."""
    with suppress(UserError), wrap_parse_errors(path, "a cached mesh"):
        with np.load(path) as file:
            content = json.loads(str(file[_RECORD_KEY]))
        record = ImportRecord(content["digests"], content["omissions"])
        if record.is_current(source):
            return read_arrays(path), record
    return None


def _compute_digest(source: Path, name: str) -> str | None:
    path = source if name == _SOURCE_KEY else source.parent / name
    return compute_file_digest(path) if path.is_file() else None

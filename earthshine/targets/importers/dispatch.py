"""Chooses the importer for a model file.

Each format has a reference importer. Fingerprints in datasets and runs come from trimesh's
reading, so that is used wherever it shows the same surface: without further work for a basic
subset of each format, and otherwise after a comparison with the reference.
"""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import numpy as np

from earthshine.common import limits
from earthshine.targets.importers.basic_gltf import is_basic_gltf
from earthshine.targets.importers.blender import BlenderUnavailableError, import_blend
from earthshine.targets.importers.equivalence import is_equivalent
from earthshine.targets.importers.gltf import import_gltf
from earthshine.targets.importers.model import ImportedModel
from earthshine.targets.importers.obj import count_obj_faces, import_obj, is_basic_obj
from earthshine.targets.importers.ply import import_ply, is_basic_ply
from earthshine.targets.importers.step import STEP_SUFFIXES, import_step
from earthshine.targets.importers.stl import count_stl_triangles, import_stl, is_basic_stl
from earthshine.targets.importers.trimesh_reader import read_with_trimesh

Importer = Callable[[Path], ImportedModel]

CONVERTERS: dict[str, Importer] = {".blend": import_blend} | dict.fromkeys(
    STEP_SUFFIXES, import_step
)
"""For files that hold no ready triangles."""
_MESH_FORMATS: dict[str, tuple[Callable[[Path], bool], Importer]] = {
    ".obj": (is_basic_obj, import_obj),
    ".ply": (is_basic_ply, import_ply),
    ".stl": (is_basic_stl, import_stl),
    ".glb": (is_basic_gltf, import_gltf),
    ".gltf": (is_basic_gltf, import_gltf),
}


def import_model(path: Path) -> ImportedModel:
    """Return the model as its format's reference viewer shows it, with a list of what is not."""
    suffix = path.suffix.lower()
    _check_size(path)
    if suffix in CONVERTERS:
        model = CONVERTERS[suffix](path)
    elif suffix not in _MESH_FORMATS:
        model = _read_unverified(path, f"{suffix} is not a supported format")
    elif _MESH_FORMATS[suffix][0](path):
        model = read_with_trimesh(path)
    else:
        model = _import_and_compare(path, _MESH_FORMATS[suffix][1])
    _check_coordinates(model)
    return model


def _check_size(path: Path) -> None:
    """Refuse a file past a limit by its bytes alone, since parsing takes ten times their memory."""
    count_triangles = {".obj": count_obj_faces, ".stl": count_stl_triangles}
    if path.suffix.lower() in count_triangles:
        limits.require_triangle_count(count_triangles[path.suffix.lower()](path), path)
    limits.require_max_file_size(limits.MAX_DATA_BYTES, path)


def _import_and_compare(path: Path, import_reference: Importer) -> ImportedModel:
    with ThreadPoolExecutor(1) as executor:  # Blender works meanwhile
        reading = executor.submit(read_with_trimesh, path)
        try:
            reference = import_reference(path)
        except BlenderUnavailableError:
            return _read_unverified(path, "bpy does not load; `earthshine doctor` has the remedy")
    _check_coordinates(reference)
    reference.is_verified = True
    if reading.exception():
        return reference
    _check_coordinates(reading.result())  # Blender replaces NaN by 0
    if is_equivalent(reference, reading.result()):
        return replace(reference, parts=reading.result().parts)
    return replace(reference, is_misread_by_trimesh=True)


def _read_unverified(path: Path, reason: str) -> ImportedModel:
    model = read_with_trimesh(path)
    model.omissions.append(
        f"any concave polygon, instance, deformation or texture option, since {reason}"
    )
    return model


def _check_coordinates(model: ImportedModel) -> None:
    for name, part in model.parts.items():
        if np.abs(part.vertices).max(initial=0) < limits.MAX_COORDINATE:
            continue
        is_used = np.bincount(part.faces.ravel(), minlength=len(part.vertices)) > 0
        largest = np.abs(part.vertices.compress(is_used, axis=0)).max(initial=0)
        if not largest < limits.MAX_COORDINATE:
            raise ValueError(
                f"the part {name} has a vertex coordinate of {largest:g}, "
                f"and the limit is {limits.MAX_COORDINATE:.0e}"
            )

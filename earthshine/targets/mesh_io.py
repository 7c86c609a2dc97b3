"""Model files to `Mesh`. Axes are never converted: the file's frame is the body frame."""

from __future__ import annotations

import logging
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa

from earthshine.common.errors import wrap_parse_errors
from earthshine.common.lazy_module import LazyModule
from earthshine.geometry.array_ops import Array
from earthshine.targets.mesh import Mesh, PartAppearance
from earthshine.targets.mesh_arrays import ImportRecord, read_arrays

if TYPE_CHECKING:
    import trimesh
else:
    trimesh = LazyModule("trimesh")

log = logging.getLogger(__name__)

METERS_PER_UNIT = {"m": 1.0, "cm": 0.01, "mm": 0.001, "in": 0.0254}
MAX_PARTS = 255  # part ids are stored as bytes, with 0 for the background
_EXPECTED = "an OBJ, PLY, STL, GLB, glTF, Blender or STEP model"


@dataclass(frozen=True, eq=False)
class MeshImport:
    mesh: Mesh
    """In the file's units."""
    record: ImportRecord | None = None
    """Present if the import was slow, so that its result should be cached."""
    is_misread_by_trimesh: bool = False


def read_mesh(path: Path, units: str) -> Mesh:
    """Return the mesh in metres, with one warning if anything in the file is left out."""
    return convert_to_meters(import_mesh(path).mesh, units)


def import_mesh(path: Path) -> MeshImport:
    """Like `read_mesh`, but in the file's units and with what is known about the import."""
    with wrap_parse_errors(path, _EXPECTED):
        if path.suffix == ".npz":
            return MeshImport(read_arrays(path))
        from earthshine.targets.importers.dispatch import import_model  # slow to import

        model = import_model(path)
        pieces = {
            name: [trimesh.Trimesh(part.vertices, part.faces, process=False)]
            for name, part in model.parts.items()
            if len(part.faces)
        }
        mesh = assemble_mesh(
            pieces, appearances={name: part.appearance for name, part in model.parts.items()}
        )
    merged = [
        name for name in pieces.keys() - set(mesh.part_names) if model.parts[name].appearance.arrays
    ]
    if merged:
        model.omissions.append(f"the colours of its {len(merged)} smallest parts, past {MAX_PARTS}")
    omissions = list(dict.fromkeys(model.omissions))
    warn_of_omissions(path, omissions)
    record = ImportRecord.create(path, model.dependencies, omissions) if model.is_verified else None
    return MeshImport(mesh, record, model.is_misread_by_trimesh)


def warn_of_omissions(path: Path, omissions: Sequence[str]) -> None:
    if omissions:
        log.warning("%s: left out: %s", path, "; ".join(omissions))


def convert_to_meters(mesh: Mesh, units: str) -> Mesh:
    return replace(mesh, vertices=mesh.vertices * METERS_PER_UNIT[units])


def assemble_mesh(
    pieces: Mapping[str, Sequence[trimesh.Trimesh]],
    scale: float = 1.0,
    appearances: Mapping[str, PartAppearance] | None = None,
) -> Mesh:
    """Join pieces, listed by the name of their part, into one mesh."""
    if not pieces:
        raise ValueError("it holds no triangles")
    parts = {name: _weld_vertices(pieces[name]) for name in sorted(pieces)}
    if len(parts) > MAX_PARTS:
        smallest = sorted(parts, key=lambda name: -parts[name].area)[MAX_PARTS - 1 :]
        parts["small parts"] = _weld_vertices([parts.pop(name) for name in smallest])
    if not any(map(_has_area, parts.values())):
        raise ValueError("its triangles have no area")
    vertices, faces = _concatenate_meshes(parts.values())
    return Mesh(
        vertices=np.array(vertices) * scale,
        faces=np.array(faces),
        face_parts=np.repeat(np.arange(len(parts)), [len(part.faces) for part in parts.values()]),
        part_names=tuple(parts),
        appearances=tuple((appearances or {}).get(name, PartAppearance()) for name in parts),
    )


def _has_area(part: trimesh.Trimesh) -> bool:
    """Test the first faces first, which nearly always avoids a pass over a large mesh."""
    return bool(trimesh.triangles.area(part.vertices[part.faces[:100]]).any() or part.area > 0)


def _weld_vertices(pieces: Sequence[trimesh.Trimesh]) -> trimesh.Trimesh:
    """Return one mesh with the same face order and merged vertices, as smooth shading needs."""
    vertices, faces = _concatenate_meshes(pieces)
    if not np.isfinite(vertices).all():
        raise ValueError("some of its vertices are not finite")
    used = np.flatnonzero(np.bincount(faces.ravel()))
    position_keys = np.ascontiguousarray(vertices[used].round(8) + 0.0).view("V24").ravel()
    # Arrow deduplicates by hashing, in a tenth of the time that trimesh takes by sorting.
    welded_indices = np.zeros(len(vertices), int)
    welded_indices[used] = pa.array(position_keys, pa.binary(24)).dictionary_encode().indices
    is_first = np.diff(np.maximum.accumulate(welded_indices[used]), prepend=-1) > 0
    return trimesh.Trimesh(vertices[used[is_first]], welded_indices[faces], process=False)


def _concatenate_meshes(pieces: Collection[trimesh.Trimesh]) -> tuple[Array, Array]:
    vertices, faces = [piece.vertices for piece in pieces], [piece.faces for piece in pieces]
    return trimesh.util.append_faces(vertices, faces)

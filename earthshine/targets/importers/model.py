"""What every importer returns."""

from dataclasses import dataclass, field, replace
from itertools import count
from pathlib import Path
from typing import Self

import numpy as np

from earthshine.geometry.array_ops import Array
from earthshine.targets.mesh import Mesh, PartAppearance

MAX_TEXTURE_SIDE = 4096


@dataclass(frozen=True, eq=False)
class ImportedPart:
    vertices: Array
    """(N, 3), in the file's frame and units. Not welded."""
    faces: Array
    """(F, 3), counter-clockwise seen from the front."""
    appearance: PartAppearance


@dataclass(frozen=True, eq=False)
class Primitive:
    """The triangles of one Blender mesh that have one material, and where they are placed."""

    mesh_name: str
    material_name: str | None
    geometry: ImportedPart
    """In the mesh's local frame."""
    local_to_world: list[Array]
    """One (4, 4) matrix for each instance."""

    def create_part(self) -> ImportedPart:
        """Return every instance in world coordinates, with normals that mirroring preserves."""
        local = self.geometry
        instances = []
        for matrix in self.local_to_world:
            part = replace(local, vertices=local.vertices @ matrix[:3, :3].T + matrix[:3, 3])
            instances.append(_reverse_winding(part) if np.linalg.det(matrix) < 0 else part)
        return _join_parts(instances)


@dataclass(eq=False)
class ImportedModel:
    parts: dict[str, ImportedPart] = field(default_factory=dict)
    omissions: list[str] = field(default_factory=list)
    """What the file holds or names and `parts` lack, as noun phrases for a warning."""
    dependencies: list[Path] = field(default_factory=list)
    """The other files that the result depends on, including missing ones."""
    is_verified: bool = False
    """Whether it was compared with trimesh's reading, which is slow enough to be worth caching."""
    is_misread_by_trimesh: bool = False
    """Whether trimesh reads the file as another surface, as earlier versions of Earthshine did."""

    @classmethod
    def from_mesh(cls, mesh: Mesh) -> Self:
        parts = {
            name: ImportedPart(mesh.vertices, mesh.faces[mesh.face_parts == index], appearance)
            for index, (name, appearance) in enumerate(
                zip(mesh.part_names, mesh.appearances, strict=True)
            )
        }
        return cls(parts)

    def add_part(self, name: str, part: ImportedPart) -> None:
        """Merge `part` into the part `name` if their materials match, or else number its name."""
        for index in count():
            unique_name = f"{name}_{index}" if index else name
            existing = self.parts.get(unique_name)
            if existing is None or _is_same_material(existing.appearance, part.appearance):
                self.parts[unique_name] = _join_parts([existing, part]) if existing else part
                return

    def find_file(self, directory: Path, reference: str) -> Path | None:
        """Return the file that a model refers to, or None, and record it as a dependency.

        Models from other machines have backslashes, other letter case and absolute paths, so the
        bare file name in `directory` is tried as well.
        """
        relative_path = Path(reference.strip("\"'").replace("\\", "/"))
        for candidate in (directory / relative_path, directory / relative_path.name):
            if not candidate.is_file() and candidate.parent.is_dir():
                siblings = {path.name.lower(): path for path in candidate.parent.iterdir()}
                candidate = siblings.get(candidate.name.lower(), candidate)
            self.dependencies.append(candidate)
            if candidate.is_file():
                return candidate
        return None


def format_part_name(mesh_name: str, material_name: str | None) -> str:
    """Return a name with both, since meshes are often numbered and only materials are named."""
    is_informative = (
        material_name and material_name not in mesh_name and material_name != "material_0"
    )
    return f"{mesh_name} ({material_name})" if is_informative else mesh_name


def _is_same_material(first: PartAppearance, second: PartAppearance) -> bool:
    return (
        first.arrays.keys() == second.arrays.keys()
        and np.array_equal(first.color, second.color)  # type: ignore[arg-type]
        and first.texture is second.texture
        and first.texture_wrap == second.texture_wrap
    )


def _reverse_winding(part: ImportedPart) -> ImportedPart:
    colors, uvs = part.appearance.corner_colors, part.appearance.corner_uvs
    appearance = replace(
        part.appearance,
        corner_colors=None if colors is None else colors[:, ::-1],
        corner_uvs=None if uvs is None else uvs[:, ::-1],
    )
    return ImportedPart(part.vertices, part.faces[:, ::-1], appearance)


def _join_parts(parts: list[ImportedPart]) -> ImportedPart:
    def concatenate(arrays: list[Array | None]) -> Array | None:
        return None if arrays[0] is None else np.concatenate(arrays)  # type: ignore[arg-type]

    offsets = np.cumsum([0, *(len(part.vertices) for part in parts[:-1])])
    faces = [part.faces + offset for part, offset in zip(parts, offsets, strict=True)]
    appearance = replace(
        parts[0].appearance,
        corner_colors=concatenate([part.appearance.corner_colors for part in parts]),
        corner_uvs=concatenate([part.appearance.corner_uvs for part in parts]),
    )
    return ImportedPart(np.vstack([part.vertices for part in parts]), np.vstack(faces), appearance)

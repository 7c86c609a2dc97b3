"""Reads a model with trimesh.

Stored fingerprints depend on every bit of this result, so its values and their order must not
change. It is correct only for a subset of each format: `import_model` decides when it is used.
"""

from collections import defaultdict
from pathlib import Path
from typing import Any

import numpy as np
import trimesh
from PIL import Image
from trimesh.visual.color import DEFAULT_COLOR

from earthshine.common import limits
from earthshine.common.color import convert_srgb_to_linear
from earthshine.common.progress import suppress_logging
from earthshine.geometry.array_ops import Array, to_float32
from earthshine.targets.importers.model import (
    MAX_TEXTURE_SIDE,
    ImportedModel,
    ImportedPart,
    format_part_name,
)
from earthshine.targets.mesh import PartAppearance

_PLACEHOLDER_SIZE = (2, 2)  # of the gray texture that trimesh gives a part with no material


def read_with_trimesh(path: Path) -> ImportedModel:
    """Return the parts of the model at `path`, in the file's units."""
    reader = _MaterialReader(path)
    options = {"split_groups": True, "split_objects": True, "process": False}
    with suppress_logging("trimesh"), np.errstate(all="ignore"):
        scene = trimesh.load_scene(path, resolver=reader, **options)
    placed = (scene.geometry[scene.graph[node][1]] for node in scene.graph.nodes_geometry)
    limits.require_triangle_count(sum(len(getattr(piece, "faces", ())) for piece in placed), path)
    vertices, faces, sources = defaultdict(list), defaultdict(list), {}
    for node in scene.graph.nodes_geometry:
        node_to_body, geometry = scene.graph[node]
        piece = scene.geometry[geometry]
        if isinstance(piece, trimesh.Trimesh) and len(piece.faces) and not _is_invisible(piece):
            material = getattr(piece.visual, "material", None)
            name = format_part_name(geometry, getattr(material, "name", None))
            vertices[name].append(trimesh.transform_points(piece.vertices, node_to_body))
            faces[name].append(piece.faces)
            sources[name] = piece
    model = ImportedModel()
    for name, piece in sources.items():
        joined_vertices, joined_faces = trimesh.util.append_faces(vertices[name], faces[name])
        appearance = reader.read_appearance(name, piece, len(faces[name]))
        model.parts[name] = ImportedPart(joined_vertices, joined_faces, appearance)
    model.omissions += [f"{name}, which is missing" for name in reader.missing]
    return model


class _MaterialReader(trimesh.resolvers.FilePathResolver):
    """Finds the files that a mesh names, and notes what is missing."""

    def __init__(self, mesh_path: Path) -> None:
        super().__init__(str(mesh_path))
        self.missing: list[str] = []
        self._linear_vertex_colors = mesh_path.suffix.lower() in (".glb", ".gltf")
        self._textures: dict[int, Array] = {}

    def get(self, name: str) -> bytes:
        try:
            return super().get(name.replace("\\", "/"))
        except (OSError, ValueError):
            self.missing.append(name.strip())
            raise

    def read_appearance(self, name: str, piece: trimesh.Trimesh, copy_count: int) -> PartAppearance:
        faces = np.tile(piece.faces, (copy_count, 1))
        material = getattr(piece.visual, "material", None)
        texture, uvs = self._load_texture(material), getattr(piece.visual, "uv", None)
        if texture is not None and (uvs is None or len(uvs) != len(piece.vertices)):
            self.missing.append(f"the texture coordinates of {name}")
            texture = None
        return PartAppearance(
            color=_get_base_color(material, textured=texture is not None),
            corner_colors=self._get_corner_colors(piece.visual, faces, copy_count),
            texture=texture,
            corner_uvs=None if texture is None else to_float32(piece.visual.uv)[faces],
        )

    def _load_texture(self, material: Any) -> Array | None:
        image = getattr(material, "baseColorTexture", None) or getattr(material, "image", None)
        if image is None or image.size == _PLACEHOLDER_SIZE:
            return None
        if id(image) not in self._textures:
            texture: Image.Image = image.convert("RGB")
            texture.thumbnail((MAX_TEXTURE_SIDE, MAX_TEXTURE_SIDE))
            self._textures[id(image)] = np.array(texture)
        return self._textures[id(image)]

    def _get_corner_colors(self, visual: Any, faces: Array, copy_count: int) -> Array | None:
        if visual.kind == "face":
            colors = np.tile(visual.face_colors, (copy_count, 1))[:, None].repeat(3, axis=1)
        elif visual.kind == "vertex":
            colors = visual.vertex_colors[faces]
        elif "color" in getattr(visual, "vertex_attributes", ()):  # beside a glTF material
            colors = np.asarray(visual.vertex_attributes["color"])[faces]
        else:
            return None
        full_scale = np.iinfo(colors.dtype).max if colors.dtype.kind == "u" else 1
        normalized = colors[..., :3].astype(np.float32) / full_scale
        return (
            normalized if self._linear_vertex_colors else convert_srgb_to_linear(normalized)
        ).astype(np.float16)


def _is_invisible(piece: trimesh.Trimesh) -> bool:
    """Modellers leave wholly transparent helper shapes in glTF files."""
    material = getattr(piece.visual, "material", None)
    color = getattr(material, "baseColorFactor", None)
    return color is not None and color[3] == 0 and material.alphaMode in ("BLEND", "MASK")  # type: ignore[union-attr]


def _get_base_color(material: Any, textured: bool) -> Array | None:
    if isinstance(material, trimesh.visual.material.PBRMaterial):
        factor = material.baseColorFactor
        return np.ones(3) if factor is None else factor[:3] / 255
    if material is None or textured or np.array_equal(material.diffuse, DEFAULT_COLOR):
        return None
    return material.diffuse[:3] / 255

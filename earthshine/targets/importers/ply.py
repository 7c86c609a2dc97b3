"""PLY files, as MeshLab shows them.

Blender's importer is of no use here: it ignores textures, accepts some truncated files, and BOP
models have to load without it.
"""

import re
from pathlib import Path

import cv2
import numpy as np

from earthshine.common import limits
from earthshine.common.color import convert_srgb_to_linear
from earthshine.geometry.array_ops import Array, to_float32
from earthshine.targets.importers.model import MAX_TEXTURE_SIDE, ImportedModel, ImportedPart
from earthshine.targets.importers.ply_elements import PlyElement, PlyFile
from earthshine.targets.importers.polygons import triangulate_polygons
from earthshine.targets.mesh import PartAppearance

_INDEX_NAMES = ("vertex_indices", "vertex_index")
_COLOR_NAMES = (
    ("red", "green", "blue"),
    ("diffuse_red", "diffuse_green", "diffuse_blue"),
    ("r", "g", "b"),
)
_UV_NAMES = (("texture_u", "texture_v"), ("s", "t"), ("u", "v"))
_BASIC_VERTEX_PROPERTIES = re.compile(r"x y z( nx ny nz)?( red green blue( alpha)?)?( nx ny nz)?")


def is_basic_ply(path: Path) -> bool:
    """Return whether it holds only triangles, normals and 8-bit vertex colours, and is complete."""
    ply = _open_ply(path)
    if list(ply.elements) != ["vertex", "face"] or _get_texture_names(ply):
        return False
    vertex, face = ply.elements.values()
    types = {declared.name: declared.value_type for declared in vertex.properties}
    if not _BASIC_VERTEX_PROPERTIES.fullmatch(" ".join(types)) or types.get("red", "u1") != "u1":
        return False
    if [declared.name for declared in face.properties] != ["vertex_indices"]:
        return False
    ply.read_body()
    is_row_per_line = ply.body.strip().count(b"\n") + 1 == vertex.row_count + face.row_count
    is_triangles = face.row_count and (face.lengths["vertex_indices"] == 3).all()
    if is_triangles:
        _check_indices(face.values["vertex_indices"], vertex.row_count)
    return bool(is_triangles and (is_row_per_line or not ply.is_text))


def import_ply(path: Path) -> ImportedModel:
    """Return one part for each texture, or a single part."""
    ply, model = _open_ply(path), ImportedModel()
    ply.read_body()
    vertex, face = ply.elements["vertex"], ply.elements.get("face", PlyElement(0))
    if not face.row_count:
        return model
    for name in sorted(ply.elements.keys() - {"vertex", "face"}):
        if ply.elements[name].row_count:
            model.omissions.append(f"its '{name}' elements")
    vertices = np.stack([vertex.values[axis] for axis in "xyz"], axis=1).astype(float)
    index_name = next((name for name in _INDEX_NAMES if name in face.lengths), _INDEX_NAMES[0])
    corner_vertices = face.values[index_name].astype(int)
    _check_indices(corner_vertices, len(vertices))
    corners, polygons = triangulate_polygons(vertices[corner_vertices], face.lengths[index_name])
    faces = corner_vertices[corners]
    colors = _get_corner_colors(vertex, face, faces, polygons)
    uvs = _get_corner_uvs(vertex, face, corner_vertices, face.lengths[index_name])
    textures = [_read_texture(path, name, model) for name in _get_texture_names(ply)]
    if textures and uvs is None:
        model.omissions.append("its texture, since it has no texture coordinates")
    numbers = face.values.get("texnumber", np.zeros(face.row_count))[polygons].astype(int)
    for number in np.unique(numbers):
        selected = numbers == number
        appearance = PartAppearance(corner_colors=None if colors is None else colors[selected])
        if uvs is not None and 0 <= number < len(textures) and textures[number] is not None:
            appearance = PartAppearance(texture=textures[number], corner_uvs=uvs[corners[selected]])
        model.add_part(path.name, ImportedPart(vertices, faces[selected], appearance))
    return model


def _open_ply(path: Path) -> PlyFile:
    ply = PlyFile(path.read_bytes())
    limits.require_triangle_count(ply.elements.get("face", PlyElement(0)).row_count, path)
    return ply


def _check_indices(indices: Array, vertex_count: int) -> None:
    if indices.min() < 0 or indices.max() >= vertex_count:
        raise ValueError(f"a face has a vertex index outside 0 to {vertex_count - 1}")


def _get_texture_names(ply: PlyFile) -> list[str]:
    matches = (re.fullmatch(r"(?i)TextureFile\s+(.+)", comment) for comment in ply.comments)
    return [match[1] for match in matches if match]


def _stack_properties(element: PlyElement, choices: tuple[tuple[str, ...], ...]) -> Array | None:
    """Return (row_count, K) for the first of the tuples of K names that the element has."""
    for names in choices:
        if element.values.keys() >= set(names):
            return np.stack([element.values[name] for name in names], axis=1)
    return None


def _get_corner_colors(
    vertex: PlyElement, face: PlyElement, faces: Array, polygons: Array
) -> Array | None:
    """Return linear RGB (F, 3, 3). Vertex colours have precedence, unless they are all equal."""
    vertex_colors, face_colors = _get_colors(vertex), _get_colors(face)
    if vertex_colors is not None and (face_colors is None or np.ptp(vertex_colors, axis=0).any()):
        return vertex_colors[faces]
    return None if face_colors is None else face_colors[polygons, None].repeat(3, axis=1)


def _get_colors(element: PlyElement) -> Array | None:
    if (values := _stack_properties(element, _COLOR_NAMES)) is None:
        return None
    red_names = [names[0] for names in _COLOR_NAMES]
    declared = next(item.value_type for item in element.properties if item.name in red_names)
    is_fraction = declared.kind == "f" and values.max() <= 1
    full_scale = 1 if is_fraction else 255 if values.max() <= 255 else 65535
    return convert_srgb_to_linear(to_float32(values).clip(0) / full_scale).astype(np.float16)


def _get_corner_uvs(
    vertex: PlyElement, face: PlyElement, corner_vertices: Array, corner_counts: Array
) -> Array | None:
    """Return (C, 2) for the corners of all polygons. A polygon without any gets zeros."""
    if "texcoord" in face.lengths and len(face.values["texcoord"]):
        has_uvs = np.repeat(face.lengths["texcoord"] > 0, corner_counts)
        uvs = np.zeros((len(corner_vertices), 2), np.float32)
        uvs[has_uvs] = face.values["texcoord"].reshape(-1, 2)
        return uvs
    vertex_uvs = _stack_properties(vertex, _UV_NAMES)
    return None if vertex_uvs is None else to_float32(vertex_uvs)[corner_vertices]


def _read_texture(path: Path, name: str, model: ImportedModel) -> Array | None:
    """Return sRGB (H, W, 3) in 8 bits, or None after recording why not."""
    texture_path = model.find_file(path.parent, name)
    if texture_path is None:
        model.omissions.append(f"{name}, which is missing")
        return None
    content = np.frombuffer(
        limits.read_bytes_within_limit(limits.MAX_DATA_BYTES, texture_path), np.uint8
    )
    image = cv2.imdecode(content, cv2.IMREAD_COLOR | cv2.IMREAD_IGNORE_ORIENTATION)
    if image is None:
        model.omissions.append(f"{name}, which is not a readable image")
        return None
    scale = min(1, MAX_TEXTURE_SIDE / max(image.shape))
    image = cv2.resize(image, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)
    return cv2.cvtColor(image, cv2.COLOR_BGR2RGB)

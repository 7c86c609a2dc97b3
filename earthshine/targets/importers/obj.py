"""OBJ files, through Blender's importer.

Blender gets a copy in UTF-8 whose groups and materials are numbered, since it shortens and
renumbers names.
"""

import re
import tempfile
from dataclasses import replace
from decimal import Decimal
from functools import partial
from pathlib import Path

import numpy as np

from earthshine.common import limits
from earthshine.geometry.array_ops import Array, compute_bounds
from earthshine.targets.importers.blender import BlenderResult, import_with_blender
from earthshine.targets.importers.model import ImportedModel, format_part_name
from earthshine.targets.importers.mtl import MaterialLibrary, split_statements
from earthshine.targets.importers.text import decode_text

_NUMBER = r"[-+]?(?:\d{1,12}(?:\.\d*)?|\.\d+)(?:[eE](?:-\d+|\+?0*1?\d))?"
_INVALID_VERTEX = re.compile(rf"\nv(?!(?: +{_NUMBER}){{3}}(?![^\s#]))(?= |\n).*")
_POSITION = re.compile(r"\nv +(\S+) +(\S+) +([^\s#]+)")
_VERTEX_DATA = re.compile(r"\nv[tn]? .*")
_GROUPING = re.compile(r"\n(o|g|usemtl|mtllib)(?= |\n)(.*)")
_UNSUPPORTED = {r"\n(?:l|p|curv) ": "lines and points", r"\nsurf ": "free-form surfaces"}
_SKIPPED_FACE = re.compile(r"Invalid (\w+) index.*ignoring face")
_MAX_DISTANCE = 100  # from the origin, in model sizes: float32 then resolves 1e-5 of the size


def count_obj_faces(path: Path) -> int:
    """Return a lower bound, without holding the file in memory."""
    with path.open("rb") as file:
        return sum(chunk.count(b"\nf ") for chunk in iter(partial(file.read, 2**24), b""))


def is_basic_obj(path: Path) -> bool:
    """Return whether it has only vertices and triangles, in a layout that every parser reads."""
    content = path.read_bytes()
    vertex, index = rf"v(?: {_NUMBER}){{3}}", r"[1-9]\d*"
    line = rf"{vertex}|f(?: {index}){{3}}|[og] [\w.-]+|s \w+|#[^\r\n\\]*|"
    is_basic = re.fullmatch(rf"(?:(?:{line})\r?\n)*+(?:{line})".encode(), content)
    # trimesh also finds statements inside comments and names.
    return bool(is_basic) and b"mtl" not in content


def import_obj(path: Path) -> ImportedModel:
    """Return one part for each combination of object, group and material."""
    model = ImportedModel()
    text = split_statements(decode_text(path.read_bytes()))
    if invalid := _INVALID_VERTEX.search(text):
        raise ValueError(
            f"the vertex '{invalid[0].strip()[:60]}' is not three numbers with decimal points "
            f"and magnitudes under {limits.MAX_COORDINATE:.0e}"
        )
    model.omissions += [name for pattern, name in _UNSUPPORTED.items() if re.search(pattern, text)]
    library = MaterialLibrary(model)
    text, group_names = _index_groups(text, library, path.parent)
    result, origin = _import_text(text, library, path)
    model.omissions += [library.restore_names(omission) for omission in result.omissions]
    if unknown := re.search(r"OBJ element not recognized: ('(?!surf|mg ).*')", result.log):
        model.omissions.append(f"statements such as {unknown[1][:60]}")
    for primitive in result.primitives:
        part = primitive.create_part()
        material_name, appearance = library.restore_material(
            primitive.material_name, part.appearance
        )
        index = re.fullmatch(r"(\d+)(?:\.\d+)?", primitive.mesh_name)
        names = [*group_names[int(index[1]) if index else 0], library.get_suffix(material_name)]
        name = format_part_name("_".join(filter(None, names)) or path.name, material_name)
        model.add_part(name, replace(part, vertices=part.vertices + origin, appearance=appearance))
    return model


def _index_groups(
    text: str, library: MaterialLibrary, directory: Path
) -> tuple[str, list[tuple[str, str]]]:
    """Return the text with numbers for names, and each number's object and group name."""
    indices, current = {("", ""): 0}, {"o": "", "g": ""}

    def rewrite_statement(match: re.Match[str]) -> str:
        keyword, name = match[1], match[2].strip()
        if keyword == "mtllib":
            library.read_files(directory, name)
            return ""
        if keyword == "usemtl":
            return f"\nusemtl {library.get_alias(name)}"
        current[keyword] = name
        return f"\no {indices.setdefault((current['o'], current['g']), len(indices))}"

    return _GROUPING.sub(rewrite_statement, text), list(indices)


def _import_text(text: str, library: MaterialLibrary, source: Path) -> tuple[BlenderResult, Array]:
    """Return Blender's result, and the position (3) in the file's frame of that result's origin."""
    result = _run_importer(text, library, source)
    if _SKIPPED_FACE.search(result.log) and not re.search(r"\nf [^\n#]*-", text):
        # Blender needs vertices to precede their faces. Absolute indices allow moving them.
        text = "".join(_VERTEX_DATA.findall(text)) + _VERTEX_DATA.sub("", text)
        result = _run_importer(text, library, source)
    if skipped := _SKIPPED_FACE.search(result.log):
        raise ValueError(f"a face has a {skipped[1]} index that is out of range")
    if not result.primitives:
        return result, np.zeros(3)
    corners = np.vstack(
        [compute_bounds(primitive.geometry.vertices) for primitive in result.primitives]
    )
    if np.abs(corners).max() <= _MAX_DISTANCE * np.ptp(corners, axis=0).max():
        return result, np.zeros(3)
    origin = corners[0].astype(float)
    return _run_importer(_translate_vertices(text, -origin), library, source), origin


def _translate_vertices(text: str, offset: Array) -> str:
    exact_offset = list(map(Decimal, offset.tolist()))

    def translate_vertex(match: re.Match[str]) -> str:
        pairs = zip(match.groups(), exact_offset, strict=True)
        return "\nv " + " ".join(f"{Decimal(value) + shift:.9e}" for value, shift in pairs)

    return _POSITION.sub(translate_vertex, text)


def _run_importer(text: str, library: MaterialLibrary, source: Path) -> BlenderResult:
    with tempfile.TemporaryDirectory() as directory:
        library.write(Path(directory, "model.mtl"))
        path = Path(directory, "model.obj")
        path.write_text(f"mtllib model.mtl{text}", "utf-8")
        return import_with_blender(path, source)

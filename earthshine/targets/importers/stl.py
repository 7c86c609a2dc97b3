"""STL files. They hold only triangles, so what can go wrong is that some are missing."""

import io
import re
from pathlib import Path

import numpy as np

from earthshine.targets.importers.model import ImportedModel, ImportedPart
from earthshine.targets.importers.text import decode_text
from earthshine.targets.mesh import PartAppearance

_HEADER_SIZE = 84
_FACET = np.dtype([("normal", "<f4", 3), ("corners", "<f4", (3, 3)), ("attribute", "<u2")])


def count_stl_triangles(path: Path) -> int:
    """Return the count in the header if the file is binary and has the size for it, or else 0."""
    with path.open("rb") as file:
        count = int.from_bytes(file.read(_HEADER_SIZE)[80:], "little")
    return count if path.stat().st_size == _HEADER_SIZE + _FACET.itemsize * count else 0


def is_basic_stl(path: Path) -> bool:
    return count_stl_triangles(path) > 0


def import_stl(path: Path) -> ImportedModel:
    """Return one part for each solid of a text file, or one for a binary file with extra bytes."""
    content, model = path.read_bytes(), ImportedModel()
    is_text = re.match(r"\s*solid\b[^\0]*\Z", decode_text(content[:1024]), re.IGNORECASE)
    solids = _parse_text(decode_text(content)) if is_text else [("", _parse_binary(content))]
    for name, corners in solids:
        faces = np.arange(len(corners)).reshape(-1, 3)
        model.add_part(name or path.name, ImportedPart(corners, faces, PartAppearance()))
    return model


def _parse_binary(content: bytes) -> np.ndarray:
    count = int.from_bytes(content[80:_HEADER_SIZE], "little")
    stored_count = max(len(content) - _HEADER_SIZE, 0) // _FACET.itemsize
    if count > stored_count:
        raise ValueError(f"it is truncated: it holds {stored_count:,} of {count:,} triangles")
    if not stored_count:
        raise ValueError("it holds no triangles")
    # Writers that cannot seek leave the count at 0.
    facets = np.frombuffer(content, _FACET, count or stored_count, _HEADER_SIZE)
    return facets["corners"].reshape(-1, 3).astype(float)


def _parse_text(text: str) -> list[tuple[str, np.ndarray]]:
    *solids, remainder = re.split(r"(?i)\n\s*end ?solid.*", text)
    if remainder.strip(" \t\n\x1a"):
        raise ValueError("it is truncated: it does not end with 'endsolid'")
    parsed = []
    for solid in solids:
        header, _, body = solid.lstrip().partition("\n")
        if rows := re.findall(r"vertex(.*)", body := body.lower()):
            corners = np.loadtxt(io.StringIO("\n".join(rows)), ndmin=2)
            if corners.shape != (3 * body.count("endfacet"), 3):
                raise ValueError("a facet does not have three vertices of three numbers")
            parsed.append((header[len("solid") :].strip(), corners))
    return parsed

"""STEP files, tessellated by Open CASCADE."""

import re
import tempfile
from pathlib import Path

from earthshine.common.errors import UserError, format_names
from earthshine.targets.importers.model import ImportedModel
from earthshine.targets.importers.text import decode_text
from earthshine.targets.importers.trimesh_reader import read_with_trimesh

STEP_SUFFIXES = (".step", ".stp")
_EXTERNAL_PART = re.compile(
    rb"(?:DOCUMENT_FILE|EXTERNAL_IDENTIFICATION_ASSIGNMENT|WITH_ASSOCIATED_DOCUMENTS|IDENTIFIER)"
    rb"\s*\((?:\s*'[^']*'\s*,)*?\s*'([^']*\.(?i:step|stp|stpz|p21|jt|igs|iges))'"
)


def import_step(path: Path) -> ImportedModel:
    """Return the model in metres, whatever unit the file states."""
    try:
        import cascadio
    except ImportError as error:
        raise UserError(f"{path}: for STEP files, run `pip install cascadio`") from error
    content = path.read_bytes()
    if b"ISO-10303" not in content[:1024]:
        raise ValueError("it has no ISO-10303 header")
    if b"END-ISO-10303-21" not in content:
        raise ValueError("it is truncated: it has no END-ISO-10303-21")
    external_names = dict.fromkeys(map(decode_text, _EXTERNAL_PART.findall(content)))
    external_names.pop(path.name, None)
    if external_names:
        raise UserError(
            f"{path}: the assembly keeps parts in other files ({format_names(external_names)}); "
            "export it as a single STEP file"
        )
    glb = cascadio.load(content, tol_linear=0.01, tol_angular=0.2, tol_relative=True)
    if not glb:
        raise ValueError("it holds no surfaces")
    with tempfile.TemporaryDirectory() as directory:
        glb_path = Path(directory, f"{path.name}.glb")
        glb_path.write_bytes(glb)
        return read_with_trimesh(glb_path)

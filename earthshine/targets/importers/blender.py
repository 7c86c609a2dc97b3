"""Runs Blender's importers in a subprocess. `blender_scenes.model_import` is the other side."""

import tempfile
from contextlib import closing
from dataclasses import dataclass, field
from pathlib import Path
from queue import Empty, SimpleQueue

from earthshine.common import limits
from earthshine.common.errors import UserError
from earthshine.common.processes import ChildProcess, MessageQueue
from earthshine.targets.importers.model import ImportedModel, Primitive, format_part_name

WORLD_MATRIX_PROPERTY = "earthshine_world_matrix"
"""An object's custom property: its world matrix as JSON, which keeps double precision."""
_WORKER_MODULE = "earthshine.blender_scenes.model_import"


class BlenderUnavailableError(UserError):
    """bpy is not installed, or does not load."""


@dataclass(eq=False)
class BlenderResult:
    primitives: list[Primitive] = field(default_factory=list)
    omissions: list[str] = field(default_factory=list)
    triangle_count: int = 0
    """Past the limit, `primitives` is empty."""
    error: str | None = None
    log: str = ""


def import_with_blender(path: Path, source: Path) -> BlenderResult:
    """Return the render scene of a `.blend`, `.obj` or `.gltf` file. `source` is for messages."""
    try:
        result, log = run_worker(path.absolute())
    except Empty as error:
        raise UserError(
            f"{source}: Blender did not import it within the timeout of "
            f"{limits.IMPORT_TIMEOUT_S} s; simplify the model, or apply its modifiers"
        ) from error
    if result is None:
        reason = log.strip().rpartition("\n")[2]
        if reason.startswith(("ModuleNotFoundError", "ImportError")):
            raise BlenderUnavailableError(f"{source}: Blender does not load ({reason})")
        raise ValueError(f"Blender crashed while importing it ({reason})")
    if result.error:
        raise ValueError(result.error)
    limits.require_triangle_count(result.triangle_count, source)
    result.log = log
    return result


def run_worker(path: Path) -> tuple[BlenderResult | None, str]:
    """Return a new Blender process's result, or None if it died, and what it printed.

    Raises `queue.Empty` at the timeout.
    """
    messages: MessageQueue = SimpleQueue()
    with tempfile.TemporaryFile() as log_file:
        with closing(ChildProcess(_WORKER_MODULE, path, messages, {}, log_file)):
            _, result = messages.get(timeout=limits.IMPORT_TIMEOUT_S)
        log_file.seek(0)
        return result, log_file.read().decode(errors="replace")


def import_blend(path: Path) -> ImportedModel:
    """Return what Blender renders of the file's active scene, at its current frame."""
    result = import_with_blender(path, path)
    model = ImportedModel(omissions=result.omissions)
    for primitive in result.primitives:
        name = format_part_name(primitive.mesh_name, primitive.material_name)
        model.add_part(name, primitive.create_part())
    return model

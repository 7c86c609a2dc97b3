"""The target file: YAML with a mesh's path, keypoints, symmetry and materials."""

import logging
import os
from collections.abc import Iterable
from pathlib import Path
from typing import Literal

import numpy as np
import yaml

from earthshine.common.errors import UserError, wrap_parse_errors
from earthshine.common.file_io import write_text
from earthshine.common.migrations import get_current_format, upgrade_document
from earthshine.common.settings import Settings, normalize_key_case, validate_settings
from earthshine.common.yaml_io import read_mapping
from earthshine.geometry.symmetry import Symmetry, Vector
from earthshine.targets.bop_models import read_models
from earthshine.targets.builtin_targets import BUILTIN_TARGETS
from earthshine.targets.keypoint_selection import check_keypoints
from earthshine.targets.mesh import Mesh
from earthshine.targets.mesh_arrays import read_cache, write_arrays
from earthshine.targets.mesh_checks import check_no_stray_geometry
from earthshine.targets.mesh_io import convert_to_meters, import_mesh, warn_of_omissions
from earthshine.targets.target import Part, Target

log = logging.getLogger(__name__)

FORMAT = get_current_format("target")


class TargetFile(Settings):
    """The stored schema: each field's name is a key that users' files hold."""

    format: int = FORMAT
    name: str
    mesh: str
    """Relative to the target file."""
    units: Literal["m", "cm", "mm", "in"]
    """Of the mesh. Everything in this file is in metres."""
    keypoints: list[Vector]
    symmetry: Symmetry = Symmetry()
    parts: dict[str, Part] = {}


def load_targets(sources: Iterable[str | Path | Target]) -> list[Target]:
    """Like `load_target`, but a BOP `models` directory gives all of its targets."""
    return [
        target
        for source in sources
        for target in (
            read_models(Path(str(source)))
            if _is_models_directory(source)
            else [load_target(source)]
        )
    ]


def _is_models_directory(source: str | Path | Target) -> bool:
    is_named = isinstance(source, Target) or str(source) in BUILTIN_TARGETS
    return not is_named and Path(str(source)).is_dir()


def load_target(source: str | Path | Target) -> Target:
    """Open a target file, or build the built-in target of that name."""
    if isinstance(source, Target):
        return source
    path = Path(source)
    if str(source) in BUILTIN_TARGETS and not path.is_file():
        return BUILTIN_TARGETS[str(source)]()
    expected = f"a target file from `earthshine init`, or one of {', '.join(BUILTIN_TARGETS)}"
    content = normalize_key_case(read_mapping(path, expected), path)
    if isinstance(content.setdefault("format", 1), int):
        with wrap_parse_errors(path, expected):
            content = upgrade_document("target", content, path)
    target_file = validate_settings(TargetFile, content, path)
    mesh = _load_mesh(path, target_file)
    for name in target_file.parts.keys() - set(mesh.part_names):
        raise UserError(f"{path}: the mesh has no part '{name}'; remove it or run init again")
    keypoints = np.array(target_file.keypoints)
    check_keypoints(keypoints, mesh, path)
    parts = tuple(target_file.parts.get(name, Part()) for name in mesh.part_names)
    return Target(target_file.name, mesh, parts, keypoints, target_file.symmetry)


def get_cache_path(path: Path) -> Path:
    """Return where `init` stores the imported mesh of the target file `path`."""
    return path.with_suffix(".mesh.npz")


def _load_mesh(path: Path, target_file: TargetFile) -> Mesh:
    """Return the mesh in metres: from the cache if its source files are unchanged."""
    source = path.parent / target_file.mesh
    if cached := read_cache(get_cache_path(path), source):
        warn_of_omissions(source, cached[1].omissions)
        return convert_to_meters(cached[0], target_file.units)
    imported = import_mesh(source)
    if imported.is_misread_by_trimesh:
        log.warning(
            "%s: earlier versions misread %s, which now loads correctly. Any keypoints, symmetry, "
            "dataset or run that they made is of the wrong mesh; run `init` again",
            path,
            source.name,
        )
    mesh = convert_to_meters(imported.mesh, target_file.units)
    if source.suffix != ".npz":  # the copy in a dataset or a run must always open
        check_no_stray_geometry(mesh, source)
    return mesh


def format_target_file(target: Target, path: Path, mesh_path: Path, units: str) -> str:
    """Return the YAML text of a target file that is to be stored at `path`."""
    content = {
        "format": FORMAT,
        "name": target.name,
        "mesh": Path(os.path.relpath(mesh_path.resolve(), path.parent.resolve())).as_posix(),
        "units": units,
        "keypoints": target.keypoints.tolist(),
        "symmetry": target.symmetry.model_dump(mode="json"),
        "parts": {
            name: part.model_dump(mode="json", exclude_none=True)
            for name, part in zip(target.mesh.part_names, target.parts, strict=True)
        },
    }
    return yaml.safe_dump(content, sort_keys=False, default_flow_style=None, allow_unicode=True)


def list_target_paths(directory: Path, target_count: int) -> list[Path]:
    """Return the paths of the target files in a dataset or run `directory`."""
    return [directory / "targets" / f"{index}.yaml" for index in range(target_count)]


def save_target_with_mesh(target: Target, path: Path) -> None:
    """Write a target file with a copy of the mesh, so that its directory can be moved."""
    mesh_path = path.with_suffix(".npz")
    write_arrays(target.mesh, mesh_path)
    write_text(path, format_target_file(target, path, mesh_path, "m"))

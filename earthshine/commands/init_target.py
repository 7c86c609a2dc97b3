"""The `init` command: from a mesh to a target file."""

import logging
import re
from contextlib import suppress
from pathlib import Path

from earthshine.commands.target_preview import is_target_preview, save_target_preview
from earthshine.common.errors import UserError
from earthshine.common.file_io import write_text
from earthshine.common.outputs import claim_files
from earthshine.geometry.symmetry import Symmetry
from earthshine.renderer.blender_check import check_blender
from earthshine.targets.importers.blender import BlenderUnavailableError
from earthshine.targets.importers.dispatch import CONVERTERS
from earthshine.targets.importers.equivalence import is_equivalent
from earthshine.targets.importers.model import ImportedModel
from earthshine.targets.importers.step import STEP_SUFFIXES
from earthshine.targets.keypoint_selection import check_keypoints, read_keypoints, select_keypoints
from earthshine.targets.mesh_arrays import is_array_file, write_arrays
from earthshine.targets.mesh_checks import check_no_stray_geometry, check_visible_area
from earthshine.targets.mesh_io import (
    METERS_PER_UNIT,
    MeshImport,
    convert_to_meters,
    import_mesh,
    read_mesh,
)
from earthshine.targets.symmetry_detection import DEFAULT_SYMMETRY_TOLERANCE, detect_symmetry
from earthshine.targets.target import MaterialType, Part, Target
from earthshine.targets.target_io import format_target_file, get_cache_path

log = logging.getLogger(__name__)

_MAX_SYMMETRY_TOLERANCE = 0.1
_MATERIAL_TYPE_PATTERNS: dict[MaterialType, str] = {
    "solar_cells": r"solar|photovolt",
    "foil": r"foil|kapton|(?<![a-z])mli(?![a-z])",
}


def init(
    mesh: str | Path,
    *,
    units: str | None = None,
    out: str | Path,
    keypoints: str | Path | None = None,
    symmetry: str = "auto",
    tolerance: float = DEFAULT_SYMMETRY_TOLERANCE,
) -> Target:
    """Write the target file `out` and a preview of its axes and size, and return the target."""
    source = Path(mesh)
    out = Path(out)
    units = _resolve_units(source, units)
    if out.suffix.lower() not in (".yaml", ".yml"):
        raise UserError(f"{out}: a target file's name must end in .yaml")
    if symmetry not in ("auto", "none"):
        raise UserError(f"--symmetry {symmetry}: choose auto or none")
    if not 0 < tolerance <= _MAX_SYMMETRY_TOLERANCE:
        raise UserError(
            f"--tolerance {tolerance}: give a fraction of the diameter, "
            f"above 0 and up to {_MAX_SYMMETRY_TOLERANCE}"
        )
    imported = _import_source(source, out, units)
    # Converting is slow and needs more software, so the target refers to the converted mesh.
    is_converted = source.suffix.lower() in CONVERTERS
    mesh_reference = (get_cache_path(out), "m") if is_converted else (source, units)
    metric_mesh = convert_to_meters(imported.mesh, mesh_reference[1])
    check_no_stray_geometry(metric_mesh, source)
    check_visible_area(metric_mesh, source)
    parts = tuple(Part(finish=_infer_material_type(name)) for name in metric_mesh.part_names)
    target_symmetry = (
        detect_symmetry(metric_mesh, parts, tolerance) if symmetry == "auto" else Symmetry()
    )
    points = (
        read_keypoints(Path(keypoints))
        if keypoints
        else select_keypoints(metric_mesh, target_symmetry)
    )
    check_keypoints(points, metric_mesh, keypoints or mesh)
    target = Target(out.stem, metric_mesh, parts, points, target_symmetry)
    preview_path = _write_outputs(target, imported, out, mesh_reference, [source, keypoints])
    size = " x ".join(f"{side:.4g}" for side in metric_mesh.size)
    log.info("%s: %s m, with %d keypoints and %d parts", out, size, len(points), len(parts))
    log.info("Symmetry: %s", target_symmetry.describe())
    log.info("Check its axes and size in %s", preview_path)
    return target


def _resolve_units(source: Path, units: str | None) -> str:
    if source.suffix.lower() in STEP_SUFFIXES:
        if units:
            log.info("%s states its own unit, so --units is not used", source)
        return "m"
    if units not in METERS_PER_UNIT:
        option = f"--units {units}" if units else "--units"
        raise UserError(f"{option}: give the unit of {source}, one of {', '.join(METERS_PER_UNIT)}")
    return str(units)


def _import_source(source: Path, out: Path, units: str) -> MeshImport:
    try:
        imported = import_mesh(source)
    except BlenderUnavailableError:
        check_blender()  # raises an error that has the remedy
        raise
    if source.suffix.lower() not in CONVERTERS:
        return imported
    mesh = convert_to_meters(imported.mesh, units)
    if out.exists():
        # A repeated `init` keeps the fingerprint, even if another version did the first conversion.
        with suppress(UserError):
            stored = read_mesh(get_cache_path(out), "m")
            if is_equivalent(ImportedModel.from_mesh(mesh), ImportedModel.from_mesh(stored)):
                return MeshImport(stored)
    return MeshImport(mesh)


def _write_outputs(
    target: Target,
    imported: MeshImport,
    out: Path,
    mesh_reference: tuple[Path, str],
    inputs: list[object],
) -> Path:
    """Write the target file, its preview and any cached mesh. Return the preview's path."""
    text = format_target_file(target, out, *mesh_reference)
    preview_path = out.with_suffix(".preview.png")  # a plain .png could be the mesh's texture
    cache_path = get_cache_path(out)
    is_cached = imported.record is not None or (
        mesh_reference[0] == cache_path and cache_path not in inputs
    )

    def has_same_text() -> bool:
        return out.read_text("utf-8", errors="replace") == text

    def is_earlier_output(path: Path) -> bool:
        if path == out:
            return has_same_text()
        return is_target_preview(path) if path == preview_path else is_array_file(path)

    if out.is_file() and not has_same_text():
        raise UserError(f"{out} exists and differs, so it may hold edits; delete or rename it")
    paths = [cache_path] * is_cached + [preview_path, out]
    with claim_files("init", paths, inputs=inputs, is_unrecorded_output=is_earlier_output) as claim:
        if is_cached:
            write_arrays(imported.mesh, claim.get_staging_path(cache_path), imported.record)
        save_target_preview(target, claim.get_staging_path(preview_path))
        write_text(claim.get_staging_path(out), text)
    return preview_path


def _infer_material_type(name: str) -> MaterialType:
    matches = (
        material_type
        for material_type, pattern in _MATERIAL_TYPE_PATTERNS.items()
        if re.search(pattern, name.lower())
    )
    return next(matches, "any")

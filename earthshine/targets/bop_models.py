"""A BOP `models` directory: meshes in millimeters, and `models_info.json`."""

from __future__ import annotations

import json
import re
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from earthshine.common.color import convert_linear_to_srgb
from earthshine.common.errors import UserError, wrap_parse_errors
from earthshine.common.file_io import write_atomically, write_json
from earthshine.common.lazy_module import LazyModule
from earthshine.common.settings import validate_settings
from earthshine.geometry.array_ops import Array
from earthshine.geometry.symmetry import Symmetry
from earthshine.targets.keypoint_selection import select_keypoints
from earthshine.targets.mesh_io import read_mesh
from earthshine.targets.model_points import ModelPoints, sample_surface
from earthshine.targets.target import Part, Target

if TYPE_CHECKING:
    import trimesh
else:
    trimesh = LazyModule("trimesh")

MM_PER_METER = 1000
_MODELS_INFO_NAME = "models_info.json"
_SCORING_POINT_COUNT = 8192


def read_models(directory: Path) -> list[Target]:
    """Return one target for each entry of `models_info.json`, in order of object id."""
    with wrap_parse_errors(
        directory / _MODELS_INFO_NAME, "a BOP models directory, or a target file"
    ):
        entries = json.loads((directory / _MODELS_INFO_NAME).read_bytes())
        return [_read_model(directory, int(key), entries[key]) for key in sorted(entries, key=int)]


def read_model_points(directory: Path, object_id: int) -> ModelPoints:
    """Return every vertex as the file lists it, with the stated diameter and symmetry."""
    path = directory / f"obj_{object_id:06d}.ply"
    with wrap_parse_errors(path, "a PLY mesh"):
        vertices = np.array(trimesh.load_mesh(path, process=False).vertices)
    with wrap_parse_errors(directory / _MODELS_INFO_NAME, "a BOP models directory"):
        info = json.loads((directory / _MODELS_INFO_NAME).read_bytes())[str(object_id)]
        diameter, symmetry = float(info["diameter"]), _parse_symmetry(info, directory)
    # The bounding box's diagonal is 1 to √3 times the diameter.
    diagonal = np.linalg.norm(np.ptp(vertices, axis=0))
    if not 0.5 * diameter < diagonal < 3 * diameter:
        raise UserError(
            f"{directory / _MODELS_INFO_NAME} gives object {object_id} a diameter of "
            f"{diameter:.4g}, but {path.name} is {diagonal:.4g} across; the units differ, "
            "so give both in millimetres"
        )
    return ModelPoints.from_vertices(vertices / MM_PER_METER, diameter / MM_PER_METER, symmetry)


def write_models(dataset_directory: Path, targets: Sequence[Target]) -> None:
    """Write `models`, and `models_eval`, on whose vertices bop_toolkit computes its errors."""
    targets_by_id = dict(zip(get_object_ids(targets), targets, strict=True))
    infos = {object_id: _build_model_info(target) for object_id, target in targets_by_id.items()}
    for name, build_model in (("models", _build_model), ("models_eval", _build_scoring_model)):
        write_json(dataset_directory / name / _MODELS_INFO_NAME, infos)
        for object_id, target in targets_by_id.items():
            with write_atomically(
                dataset_directory / name / f"obj_{object_id:06d}.ply"
            ) as temporary:
                build_model(target).export(temporary, vertex_normal=True)


def _build_model(target: Target) -> trimesh.Trimesh:
    colors = np.round(255 * convert_linear_to_srgb(_compute_vertex_colors(target))).astype(np.uint8)
    vertices = target.mesh.vertices * MM_PER_METER
    return trimesh.Trimesh(vertices, target.mesh.faces, vertex_colors=colors, process=False)


def _build_scoring_model(target: Target) -> trimesh.Trimesh:
    """Return the mesh with extra vertices all over its surface: ADD-S needs dense points."""
    vertices = np.vstack([target.mesh.vertices, sample_surface(target.mesh, _SCORING_POINT_COUNT)])
    return trimesh.Trimesh(vertices * MM_PER_METER, target.mesh.faces, process=False)


def get_object_ids(targets: Sequence[Target]) -> list[int]:
    """Return the ids in the targets' names if all are distinct BOP names, else 1 to N."""
    matches = [re.fullmatch(r"obj_(\d{6})", target.name) for target in targets]
    object_ids = [int(match[1]) for match in matches if match]
    return object_ids if len(set(object_ids)) == len(targets) else list(range(1, len(targets) + 1))


def _read_model(directory: Path, object_id: int, info: dict[str, Any]) -> Target:
    name = f"obj_{object_id:06d}"
    mesh = read_mesh(directory / f"{name}.ply", "mm")
    symmetry = _parse_symmetry(info, directory)
    return Target(
        name, mesh, (Part(),) * len(mesh.appearances), select_keypoints(mesh, symmetry), symmetry
    )


def _parse_symmetry(info: dict[str, Any], directory: Path) -> Symmetry:
    scaled = _scale_symmetry(
        info.get("symmetries_discrete", []), info.get("symmetries_continuous", []), 1 / MM_PER_METER
    )
    return validate_settings(Symmetry, scaled, directory / _MODELS_INFO_NAME)


def _build_model_info(target: Target) -> dict[str, Any]:
    low = target.mesh.bounding_box[0] * MM_PER_METER
    size = target.mesh.size * MM_PER_METER
    symmetry = _scale_symmetry(**target.symmetry.model_dump(), scale=MM_PER_METER)
    return (
        {"diameter": target.mesh.diameter * MM_PER_METER}
        | {f"min_{axis}": value for axis, value in zip("xyz", low, strict=True)}
        | {f"size_{axis}": value for axis, value in zip("xyz", size, strict=True)}
        | {f"symmetries_{kind}": listed for kind, listed in symmetry.items() if listed}
    )


def _scale_symmetry(discrete: Any, continuous: Any, scale: float) -> dict[str, list[Any]]:
    """Return the fields of a `Symmetry`, with every translation multiplied by `scale`."""
    matrices = np.array(discrete, float).reshape(-1, 4, 4)
    matrices[:, :3, 3] *= scale
    axes = [
        {"axis": entry["axis"], "offset": [scale * length for length in entry["offset"]]}
        for entry in continuous
    ]
    return {"discrete": matrices.reshape(-1, 16).tolist(), "continuous": axes}


def _compute_vertex_colors(target: Target) -> Array:
    """Return linear RGB (V, 3). Parts without a color are mid-gray."""
    mesh = target.mesh
    colors = np.full((len(mesh.vertices), 3), 0.5)
    for index, (part, appearance) in enumerate(zip(target.parts, mesh.appearances, strict=True)):
        if part.color or appearance.arrays:
            colors[mesh.faces[mesh.face_parts == index]] = part.color or appearance.compute_colors()
    return colors.clip(0, 1)

"""The child process that imports one model file and sends back its primitives."""

from pathlib import Path
from typing import Any

import bpy

from earthshine.blender_scenes.baking import bake_base_colors
from earthshine.blender_scenes.base_colors import BaseColor, BaseColorReader
from earthshine.blender_scenes.mesh_data import MeshData
from earthshine.blender_scenes.render_scene import evaluate_render_scene
from earthshine.common import limits
from earthshine.common.processes import run_child
from earthshine.targets.importers.blender import BlenderResult

_KEEP_GLTF_AXES = 100  # the value of `debug_value` at which the importer does not turn Y up to Z up
_GEOMETRY_TYPES = ("OBJECT", "MESH", "CURVE", "COLLECTION", "NODETREE", "ARMATURE", "SCENE")


def import_model_file(path: Path) -> BlenderResult:
    """Return the render scene of a `.blend`, `.obj` or `.gltf` file, or why it has none."""
    result = BlenderResult()
    try:
        _import_model(path, result)
    except Exception as error:  # the importers raise every kind of exception on damaged input
        lines = [line for line in str(error).splitlines() if line and "Location:" not in line]
        result = BlenderResult(error=(lines or [repr(error)])[-1].removeprefix("Error: "))
    return result


def _import_model(path: Path, result: BlenderResult) -> None:
    _load_file(path)
    _check_libraries(result.omissions)
    meshes = evaluate_render_scene(result.omissions)
    if bpy.app.autoexec_fail:
        result.omissions.append(f"Python scripts and drivers ({bpy.app.autoexec_fail_message})")
    result.triangle_count = sum(mesh.count_triangles() for mesh in meshes)
    if result.triangle_count > limits.MAX_TRIANGLES:
        return
    reader = BaseColorReader(result.omissions, is_obj=path.suffix == ".obj")
    base_colors = [reader.read_mesh(mesh) for mesh in meshes]
    largest_size = max((mesh.size for mesh in meshes), default=0) or 1.0
    # After all are read, since baking rewrites the materials.
    for mesh, colors in zip(meshes, base_colors, strict=True):
        needs_baking = None in colors.values()
        baked = bake_base_colors(mesh, mesh.size / largest_size) if needs_baking else BaseColor()
        slot_colors = {slot: color or baked for slot, color in colors.items()}
        data = MeshData(mesh, result.omissions)
        result.primitives += data.extract_primitives(
            slot_colors, use_fans=path.suffix.lower() != ".blend"
        )


def _load_file(path: Path) -> None:
    if path.suffix.lower() == ".blend":
        bpy.ops.wm.open_mainfile(filepath=str(path), load_ui=False, use_scripts=False)
        return
    bpy.ops.wm.read_homefile(use_empty=True, use_factory_startup=True)
    if path.suffix == ".obj":
        bpy.ops.wm.obj_import(filepath=str(path), forward_axis="Y", up_axis="Z")
    else:
        bpy.app.debug_value = _KEEP_GLTF_AXES
        options: dict[str, Any] = {"import_pack_images": False, "disable_bone_shape": True}
        bpy.ops.import_scene.gltf(filepath=str(path), import_shading="SMOOTH", **options)


def _check_libraries(omissions: list[str]) -> None:
    """Refuse a file whose geometry is in a missing library. Missing materials are omissions."""
    for block in bpy.data.user_map():
        if block.is_missing and block.users and block.library:
            description = f"{block.name} of the linked library {block.library.filepath}"
            if block.id_type in _GEOMETRY_TYPES and getattr(block, "type", "") != "SHADER":
                raise ValueError(f"{description} is missing, so restore that file or make it local")
            omissions.append(f"{description}, which is missing")


if __name__ == "__main__":
    run_child(lambda parent: parent.send(import_model_file(parent.load_payload())))

"""The geometry that Blender would render, taken from the dependency graph of a real render.

The graph that scripts normally get is the viewport's, with other modifiers and visibility.
"""

import json
from dataclasses import dataclass, field
from typing import Any

import bpy
import numpy as np

from earthshine.geometry.array_ops import Array
from earthshine.targets.importers.blender import WORLD_MATRIX_PROPERTY

_UNSUPPORTED_TYPES = {
    "CURVES": "hair curves",
    "POINTCLOUD": "point cloud",
    "VOLUME": "volume",
    "GREASEPENCIL": "Grease Pencil strokes",
}


@dataclass(eq=False)
class EvaluatedMesh:
    name: str
    data: Any
    """A copy of the evaluated mesh, which outlives the render."""
    materials: list[Any]
    """By slot. None for an empty slot."""
    source_object: Any
    """The first object that shows it, through which its parents can be reached."""
    size: float
    """The diagonal of that object's bounding box."""
    local_to_world: list[Array] = field(default_factory=list)
    """One (4, 4) matrix for each instance."""

    def count_triangles(self) -> int:
        return (len(self.data.loops) - 2 * len(self.data.polygons)) * len(self.local_to_world)


def evaluate_render_scene(omissions: list[str]) -> list[EvaluatedMesh]:
    """Return the meshes that the camera can see, and append what is not a mesh to `omissions`."""
    outcome: list[Any] = []

    class CollectingEngine(bpy.types.RenderEngine):
        bl_idname = bl_label = "EARTHSHINE_COLLECT"

        def render(self, depsgraph: Any) -> None:
            outcome.append(_collect_meshes(depsgraph, omissions))

    bpy.utils.register_class(CollectingEngine)
    _configure_render(bpy.context.scene, CollectingEngine.bl_idname, omissions)
    bpy.ops.render.render()
    bpy.utils.unregister_class(CollectingEngine)
    if not outcome:  # Blender prints an engine's exception and carries on
        raise ValueError("Blender could not evaluate its scene")
    return outcome[0]


def _configure_render(scene: Any, engine: str, omissions: list[str]) -> None:
    render = scene.render
    render.engine = engine
    # These can run the file's scripts, or write files.
    render.use_compositing = render.use_sequencer = render.use_freestyle = False
    render.use_multiview = render.use_border = False
    render.resolution_x = render.resolution_y = 4
    render.resolution_percentage = 100
    scene.camera = scene.camera or bpy.data.objects.new("camera", bpy.data.cameras.new("camera"))
    first, *others = [layer for layer in scene.view_layers if layer.use] or scene.view_layers[:1]
    first.use, render.use_single_layer = True, False
    for layer in others:
        layer.use = False
        omissions.append(f"the view layer {layer.name}, since only the first is read")


def _collect_meshes(depsgraph: Any, omissions: list[str]) -> list[EvaluatedMesh]:
    meshes: dict[tuple[Any, ...], EvaluatedMesh] = {}
    for instance in depsgraph.object_instances:
        evaluated, original = instance.object, instance.object.original
        if not _is_visible(instance, depsgraph.view_layer):
            continue
        omissions += _describe_unsupported(instance)
        # Curves, text and metaballs are listed a second time, as instances of their meshes.
        if evaluated.type != "MESH" or not instance.show_self:
            continue
        materials = [slot.material and slot.material.original for slot in evaluated.material_slots]
        key = (evaluated.data.as_pointer(), *materials)
        if key not in meshes:
            data = bpy.data.meshes.new_from_object(evaluated)
            name = (original.data or original).name
            size = np.linalg.norm(
                np.ptp(evaluated.bound_box, axis=0) * instance.matrix_world.to_scale()
            )
            meshes[key] = EvaluatedMesh(name, data, materials or [None], original, float(size))
        matrix = instance.matrix_world if instance.is_instance else _get_world_matrix(evaluated)
        meshes[key].local_to_world.append(np.array(matrix, float))
    # Only the copies can be counted: an evaluated mesh in Edit Mode reports no polygons.
    return [mesh for mesh in meshes.values() if mesh.data.polygons]


def _is_visible(instance: Any, view_layer: Any) -> bool:
    owner = (instance.parent if instance.is_instance else instance.object).original
    return (
        instance.object.visible_camera
        and owner.visible_camera
        and not (instance.object.is_holdout or instance.object.is_shadow_catcher)
        and not owner.holdout_get(view_layer=view_layer)
        and not owner.indirect_only_get(view_layer=view_layer)
    )


def _describe_unsupported(instance: Any) -> list[str]:
    evaluated = instance.object
    kinds = [
        "particle hair"
        for system in evaluated.particle_systems
        if (system.settings.type, system.settings.render_type) == ("HAIR", "PATH")
    ]
    if evaluated.type in _UNSUPPORTED_TYPES and evaluated.original.type != "CURVE":
        kinds.append(_UNSUPPORTED_TYPES[evaluated.type])
    return [f"the {kind} of {evaluated.name}" for kind in kinds]


def _get_world_matrix(node: Any) -> Array:
    """Return (4, 4), in double precision if the object or its parent has the exact matrix."""
    if WORLD_MATRIX_PROPERTY in node:
        return np.array(json.loads(node[WORLD_MATRIX_PROPERTY]))
    if node.parent and node.parent_type == "OBJECT" and WORLD_MATRIX_PROPERTY in node.parent:
        return _get_world_matrix(node.parent) @ np.array(node.matrix_basis)
    return np.array(node.matrix_world)

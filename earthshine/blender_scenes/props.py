"""Props as Blender objects. They share meshes and shaders, so a frame changes only objects."""

from collections import Counter
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import bpy
import numpy as np
from mathutils.bvhtree import BVHTree

from earthshine.blender_scenes.images import create_texture_image
from earthshine.blender_scenes.mesh_objects import (
    SceneObject,
    create_blender_mesh,
    force_mesh_instancing,
)
from earthshine.blender_scenes.nodes import NodeTree
from earthshine.geometry.array_ops import Array
from earthshine.geometry.pose import Pose
from earthshine.imaging.printed_textures import generate_print_atlas
from earthshine.imaging.render_passes import UNLABELED_ID
from earthshine.randomizers.frame import Frame, Prop
from earthshine.targets.mesh import Mesh
from earthshine.targets.prop_shapes import ACCENT_PART, BASE_PART
from earthshine.targets.target import Target

_SHADER_INPUT_NAMES = ("color", "accent_color", "roughness", "print_scale", "print_offset")
_PROPERTY_PREFIX = "prop_"  # Cycles would resolve a bare "color" to Blender's own property


class _PropObject(SceneObject):
    def set_prop(self, prop: Prop, camera_to_world: Pose) -> None:
        self.set_transform(camera_to_world @ prop.body_to_camera, prop.scale, UNLABELED_ID)
        for name in _SHADER_INPUT_NAMES:
            self._object[_PROPERTY_PREFIX + name] = np.asarray(getattr(prop, name), float).tolist()
        self._object.update_tag()


class PropPool:
    def __init__(self, scene: Any) -> None:
        self._scene = scene
        self._mesh_data: dict[Mesh, Any] = {}
        self._bvh_trees: dict[Mesh, BVHTree] = {}
        self._objects: dict[tuple[Mesh, int], _PropObject] = {}

    def set_props(self, props: Sequence[Prop], camera_to_world: Pose) -> None:
        """Show `props`, and hide all others."""
        copy_counts: Counter[Mesh] = Counter()
        for prop in props:
            key = (prop.mesh, copy_counts[prop.mesh])
            copy_counts[prop.mesh] += 1
            if key not in self._objects:
                self._objects[key] = _PropObject(self._scene, self._get_mesh_data(prop.mesh))
            self._objects[key].set_prop(prop, camera_to_world)
        for (mesh, copy_index), prop_object in self._objects.items():
            if copy_index >= copy_counts[mesh]:
                prop_object.hide()

    def add_occlusion_flags(
        self, flags: list[list[bool]], frame: Frame, targets: Sequence[Target]
    ) -> list[list[bool]]:
        """Return each instance's keypoint occlusion `flags`, also set where a prop hides one."""
        keypoints = [
            instance.body_to_camera.apply(targets[instance.target].keypoints)
            for instance in frame.instances
        ]
        is_occluded = self._find_occluded_points(frame.props, np.vstack(keypoints))
        is_occluded |= np.concatenate(flags).astype(bool)
        return [
            part.tolist() for part in np.split(is_occluded, np.cumsum(list(map(len, flags))))[:-1]
        ]

    def _find_occluded_points(self, props: Sequence[Prop], points_camera: Array) -> Array:
        """Return a mask (N,) of the camera-frame points (N, 3) that one of `props` hides."""
        is_occluded = np.zeros(len(points_camera), bool)
        for prop in props:
            to_body = prop.body_to_camera.inverse()
            origin = to_body.translation / prop.scale
            rays = to_body.apply(points_camera) / prop.scale - origin
            lengths = np.linalg.norm(rays, axis=1)
            meets_sphere = np.linalg.norm(np.cross(rays, origin), axis=1) < 1.01 * lengths
            for index in np.flatnonzero(meets_sphere & ~is_occluded):
                direction, tree = rays[index] / lengths[index], self._bvh_trees[prop.mesh]
                is_occluded[index] = tree.ray_cast(origin, direction, lengths[index])[0] is not None
        return is_occluded

    def _get_mesh_data(self, mesh: Mesh) -> Any:
        if mesh not in self._mesh_data:
            materials = [self._materials[name] for name in mesh.part_names]
            self._mesh_data[mesh] = create_blender_mesh(mesh, materials, np.zeros(3))
            force_mesh_instancing(self._scene, self._mesh_data[mesh])
            self._bvh_trees[mesh] = BVHTree.FromPolygons(
                mesh.vertices.tolist(), mesh.faces.tolist()
            )
        return self._mesh_data[mesh]

    @cached_property
    def _materials(self) -> dict[str, Any]:
        return {
            BASE_PART: _create_material("color", create_texture_image(generate_print_atlas())),
            ACCENT_PART: _create_material("accent_color", None),
        }


def _create_material(color_name: str, print_atlas: Any) -> Any:
    """Return a material that reads its inputs from the properties of each object."""
    material = bpy.data.materials.new("prop")
    material.pass_index = 1
    nodes = NodeTree(material.node_tree)

    def read_property(name: str) -> Any:
        options = {"attribute_type": "OBJECT", "attribute_name": _PROPERTY_PREFIX + name}
        return nodes.add("Attribute", None, **options).outputs["Vector"]

    color = read_property(color_name)
    if print_atlas:
        scale, point = read_property("print_scale"), nodes.add("TexCoord").outputs["Object"]
        point = nodes.add_vector_math("MULTIPLY_ADD", point, scale, read_property("print_offset"))
        texture = nodes.add("TexImage", {"Vector": point}, image=print_atlas, projection="BOX")
        is_printed = nodes.add_math("GREATER_THAN", scale, 0)
        color = nodes.add_mix("MIX", is_printed, color, texture.outputs["Color"])
    inputs = {"Base Color": color, "Roughness": read_property("roughness")}
    bsdf = nodes.add("BsdfPrincipled", inputs, distribution="GGX")
    nodes.add("OutputMaterial", {"Surface": bsdf.outputs[0]})
    return material

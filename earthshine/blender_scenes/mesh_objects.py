"""Meshes as Blender objects."""

from collections.abc import Sequence
from typing import Any

import bpy
import numpy as np
from mathutils.bvhtree import BVHTree

from earthshine.blender_scenes.images import create_texture_image
from earthshine.blender_scenes.materials import CORNER_COLORS, PartShader
from earthshine.geometry.array_ops import Array, sample_fibonacci_sphere
from earthshine.geometry.pose import Pose
from earthshine.geometry.symmetry import Vector
from earthshine.randomizers.frame import Material
from earthshine.targets.coincident_faces import separate_coincident_faces
from earthshine.targets.mesh import Mesh, PartAppearance

_SHARP_EDGE_ANGLE_RAD = np.radians(30)
_PENETRATION_RAY_DIRECTIONS = sample_fibonacci_sphere(32)


class SceneObject:
    """A Blender object whose properties are assigned only when they change.

    Any assignment, even of the same value, makes Cycles reload the object.
    """

    def __init__(self, scene: Any, data: Any) -> None:
        self._object = bpy.data.objects.new("body", data)
        scene.collection.objects.link(self._object)
        self._to_world = np.eye(4)

    def set_transform(self, to_world: Pose, scale: float | Vector, instance_id: int) -> None:
        self._update_property("hide_render", False)
        self._update_property("pass_index", instance_id)
        # Rounded, so that floating-point noise does not update a static object.
        matrix = (to_world.matrix @ np.diag([*np.broadcast_to(scale, 3), 1])).round(9) + 0.0
        if not np.array_equal(matrix, self._to_world):
            self._object.matrix_world, self._to_world = matrix.T.tolist(), matrix

    def hide(self) -> None:
        self._update_property("hide_render", True)

    def _update_property(self, name: str, value: object) -> None:
        if getattr(self._object, name) != value:
            setattr(self._object, name, value)


class MeshObject(SceneObject):
    def __init__(self, scene: Any, mesh: Mesh, images: dict[int, Any]) -> None:
        """`images` holds the textures that Blender already has, by the id of their array."""
        # Blender works in single precision, so its copy of the mesh is centred on the origin.
        self._center, self._radius = mesh.center, mesh.radius
        self._materials = [bpy.data.materials.new("part") for _ in mesh.appearances]
        self._shaders = [
            _create_part_shader(self._materials[part], part, appearance, images)
            for part, appearance in enumerate(mesh.appearances)
        ]
        self._rendered_mesh = mesh
        self._penetration_depths: dict[bytes, Array] = {}
        super().__init__(scene, create_blender_mesh(mesh, self._materials, mesh.center))
        force_mesh_instancing(scene, self._object.data)
        self._bvh = BVHTree.FromObject(self._object, bpy.context.evaluated_depsgraph_get())

    def set_variant(self, mesh: Mesh) -> None:
        """Render `mesh`, which has the same parts. Ray queries still use the original mesh."""
        if mesh is not self._rendered_mesh:
            # The old mesh is removed, since every loaded mesh adds to each frame's update time.
            old_data, self._rendered_mesh = self._object.data, mesh
            old_data.user_remap(create_blender_mesh(mesh, self._materials, self._center))
            bpy.data.meshes.remove(old_data)

    def set_instance(
        self, body_to_world: Pose, scale: float, instance_id: int, materials: Sequence[Material]
    ) -> None:
        self.set_transform(
            body_to_world @ Pose(np.eye(3), scale * self._center), scale, instance_id
        )
        for shader, material in zip(self._shaders, materials, strict=True):
            shader.set_material(material)

    def measure_penetration_depths(self, points_body: Array) -> Array:
        """Return the shortest distance in metres from each point (N, 3) to the exterior, or 0."""
        if (key := points_body.tobytes()) not in self._penetration_depths:
            depths = np.array([self._measure_penetration_depth(point) for point in points_body])
            self._penetration_depths[key] = depths
        return self._penetration_depths[key]

    def _measure_penetration_depth(self, point_body: Array) -> float:
        point, ray_length = point_body - self._center, 4 * self._radius
        hits = (
            self._bvh.ray_cast(point + ray_length * direction, -direction, ray_length)[0]
            for direction in _PENETRATION_RAY_DIRECTIONS
        )
        return min(float(np.linalg.norm(point - hit)) if hit else 0.0 for hit in hits)

    def intersect_segments(self, starts_world: Array, end_world: Array) -> list[bool]:
        """Return whether the mesh intersects the segment from each start (N, 3) to one end."""
        to_local = np.linalg.inv(self._to_world)[:3]
        points = np.vstack([starts_world, end_world]) @ to_local[:, :3].T + to_local[:, 3]
        starts, offsets = points[:-1], points[-1] - points[:-1]
        lengths = np.linalg.norm(offsets, axis=1)
        rays = starts.tolist(), (offsets / lengths[:, None]).tolist(), lengths.tolist()
        return [hit[0] is not None for hit in map(self._bvh.ray_cast, *rays)]


def create_blender_mesh(mesh: Mesh, materials: Sequence[Any], origin: Array) -> Any:
    """Return Blender's copy of `mesh`, with the body-frame point `origin` at its origin."""
    vertices, faces = separate_coincident_faces(mesh)
    data = _create_mesh_data(vertices + (mesh.center - origin), faces)
    for material in materials:
        data.materials.append(material)
    parts = data.attributes.new("material_index", "INT", "FACE")
    parts.data.foreach_set("value", mesh.face_parts.astype(np.int32))
    _add_corner_attributes(data, mesh)
    data.validate()
    data.shade_smooth()
    data.set_sharp_from_angle(angle=_SHARP_EDGE_ANGLE_RAD)
    return data


def force_mesh_instancing(scene: Any, data: Any) -> None:
    """Share the mesh with two invisible placeholder objects.

    Cycles builds a separate BVH for a shared mesh. It merges any other mesh into the scene's BVH,
    and reloads it whenever a light or a material changes.
    """
    for _ in range(2):  # so that it is still shared while the real object is hidden
        placeholder = bpy.data.objects.new("placeholder", data)
        placeholder.scale = (1e-6,) * 3
        for ray_type in ("camera", "diffuse", "glossy", "transmission", "shadow"):
            setattr(placeholder, f"visible_{ray_type}", False)
        scene.collection.objects.link(placeholder)


def _create_mesh_data(vertices: Array, faces: Array) -> Any:
    data = bpy.data.meshes.new("mesh")
    data.vertices.add(len(vertices))
    data.loops.add(faces.size)
    data.polygons.add(len(faces))
    # Attributes are copied whole, where `vertices` and `loops` are set one by one.
    data.attributes["position"].data.foreach_set("vector", vertices.astype(np.float32).ravel())
    data.attributes[".corner_vert"].data.foreach_set("value", faces.astype(np.int32).ravel())
    data.polygons.foreach_set("loop_start", np.arange(0, faces.size, 3, dtype=np.int32))
    data.update(calc_edges=True)
    return data


def _create_part_shader(
    material: Any, part: int, appearance: PartAppearance, images: dict[int, Any]
) -> PartShader:
    material.pass_index = part + 1
    if appearance.texture is not None and id(appearance.texture) not in images:
        images[id(appearance.texture)] = create_texture_image(appearance.texture)
    texture = images.get(id(appearance.texture))
    return PartShader(
        material.node_tree, texture, appearance.corner_colors is not None, appearance.texture_wrap
    )


def _add_corner_attributes(data: Any, mesh: Mesh) -> None:
    def gather_corner_values(field: str, width: int) -> Array | None:
        if not any(field in appearance.arrays for appearance in mesh.appearances):
            return None
        values = np.ones((len(mesh.faces), 3, width), np.float32)
        for part, appearance in enumerate(mesh.appearances):
            if (part_values := appearance.arrays.get(field)) is not None:
                values[mesh.face_parts == part, :, : part_values.shape[2]] = part_values
        return values.ravel()

    if (uvs := gather_corner_values("corner_uvs", 2)) is not None:
        data.uv_layers.new().uv.foreach_set("vector", uvs)
    if (colors := gather_corner_values("corner_colors", 4)) is not None:
        data.attributes.new(CORNER_COLORS, "FLOAT_COLOR", "CORNER").data.foreach_set(
            "color", colors
        )

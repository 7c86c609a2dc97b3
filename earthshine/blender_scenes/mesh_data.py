"""Blender meshes as arrays."""

from typing import Any

import numpy as np

from earthshine.blender_scenes.base_colors import BaseColor
from earthshine.blender_scenes.render_scene import EvaluatedMesh
from earthshine.blender_scenes.shader_graph import UvMapping
from earthshine.common.color import convert_linear_to_srgb, convert_srgb_to_linear
from earthshine.geometry.array_ops import Array
from earthshine.targets.importers.model import ImportedPart, Primitive
from earthshine.targets.importers.polygons import triangulate_polygons
from earthshine.targets.mesh import DEFAULT_WRAP, PartAppearance

_ATTRIBUTE_LAYOUTS = {
    "FLOAT_COLOR": ("color", 4),
    "BYTE_COLOR": ("color", 4),
    "FLOAT_VECTOR": ("vector", 3),
    "FLOAT": ("value", 1),
}


class MeshData:
    def __init__(self, mesh: EvaluatedMesh, omissions: list[str]) -> None:
        self._mesh, self._data, self._omissions = mesh, mesh.data, omissions
        attributes = mesh.data.attributes
        self._vertices = _read_array(attributes["position"].data, "vector", 3)
        self._corner_vertices = _read_indices(attributes[".corner_vert"].data, "value")
        starts = _read_indices(mesh.data.polygons, "loop_start")
        self._corner_counts = np.diff(starts, append=len(self._corner_vertices))

    def extract_primitives(
        self, base_colors: dict[int, BaseColor], use_fans: bool
    ) -> list[Primitive]:
        """Return a primitive for each material slot that has visible faces.

        With `use_fans`, convex polygons are split as trimesh splits them, and not as Cycles does.
        """
        if use_fans:
            corner_positions = self._vertices.take(self._corner_vertices, axis=0)
            corners, polygons = triangulate_polygons(corner_positions, self._corner_counts)
        else:
            corners = _read_array(self._data.loop_triangles, "loops", 3, np.int32)
            polygons = _read_indices(self._data.loop_triangle_polygons, "value")
        slots = np.zeros(len(polygons), int)
        if attribute := self._data.attributes.get("material_index"):
            slots = _read_indices(attribute.data, "value")[polygons].clip(0, len(base_colors) - 1)
        return [
            self._create_primitive(slot, corners[slots == slot], base_colors[slot])
            for slot in np.flatnonzero(np.bincount(slots)).tolist()
            if not base_colors[slot].is_invisible
        ]

    def _create_primitive(self, slot: int, corners: Array, base_color: BaseColor) -> Primitive:
        faces = self._corner_vertices[corners]
        is_used = np.bincount(faces.ravel(), minlength=len(self._vertices)) > 0
        faces = (is_used.cumsum() - 1)[faces]
        part = ImportedPart(
            self._vertices[is_used], faces, self._create_appearance(corners, base_color)
        )
        material = self._mesh.materials[slot]
        return Primitive(
            self._mesh.name, material and material.name, part, self._mesh.local_to_world
        )

    def _create_appearance(self, corners: Array, base_color: BaseColor) -> PartAppearance:
        name, mapping = base_color.attribute_name, base_color.uv_mapping
        colors = None if name is None else self._read_corner_colors(name, corners)
        uvs = None if base_color.texture is None else self._read_corner_uvs(mapping, corners)
        return PartAppearance(
            color=base_color.color,
            corner_colors=colors,
            texture=None if uvs is None else base_color.texture,
            corner_uvs=uvs,
            texture_wrap=DEFAULT_WRAP if uvs is None else mapping.wrap,
        )

    def _read_corner_colors(self, name: str, corners: Array) -> Array | None:
        """Return linear RGB (F, 3, 3) for triangles of corner indices (F, 3)."""
        name = name or self._data.color_attributes.default_color_name
        attribute = self._data.attributes.get(name)
        indices = {
            "CORNER": np.arange(len(self._corner_vertices)),
            "POINT": self._corner_vertices,
            "FACE": np.arange(len(self._corner_counts)).repeat(self._corner_counts),
        }
        if (
            not attribute
            or attribute.domain not in indices
            or attribute.data_type not in _ATTRIBUTE_LAYOUTS
        ):
            self._omissions.append(
                f"the colour attribute '{name}', which is missing or of another type"
            )
            return None
        values = _read_array(attribute.data, *_ATTRIBUTE_LAYOUTS[attribute.data_type])[:, :3]
        if values.max() > 100:  # an OBJ file with colours from 0 to 255
            values = convert_srgb_to_linear(convert_linear_to_srgb(values.clip(0)) / 255)
        colors = (values.clip(0, 1) * np.ones(3)).astype(np.float16)
        return colors[indices[attribute.domain][corners]]

    def _read_corner_uvs(self, mapping: UvMapping, corners: Array) -> Array | None:
        """Return (F, 3, 2) for triangles of corner indices (F, 3)."""
        layers = self._data.uv_layers
        default = next((layer for layer in layers if layer.active_render), None)
        if not (layer := layers.get(mapping.uv_name) if mapping.uv_name else default):
            self._omissions.append("the texture of a part that has no texture coordinates")
            return None
        uvs, matrix = _read_array(layer.uv, "vector", 2)[corners], mapping.transform
        return (uvs @ matrix[:2, :2].T + matrix[:2, 3]).astype(np.float32)


def _read_array(collection: Any, name: str, width: int, dtype: type = np.float32) -> Array:
    values: Array = np.empty((len(collection), width), dtype)
    collection.foreach_get(name, values.ravel())
    return values


def _read_indices(collection: Any, name: str) -> Array:
    return _read_array(collection, name, 1, np.int32)[:, 0]

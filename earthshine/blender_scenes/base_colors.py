"""A material's base colour as a product of a constant, a texture and a colour attribute.

Any other node graph is baked.
"""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from earthshine.blender_scenes.images import read_texture
from earthshine.blender_scenes.render_scene import EvaluatedMesh
from earthshine.blender_scenes.shader_graph import (
    UnsupportedNodeError,
    UvMapping,
    get_color_input,
    get_link,
    get_product_inputs,
    iter_used_nodes,
    read_uv_mapping,
)
from earthshine.geometry.array_ops import Array

_NEAREST_TEXTURE_SIDE = 256
_UNSUPPORTED_NODES = {
    **dict.fromkeys(("BSDF_TRANSPARENT", "BSDF_GLASS", "BSDF_REFRACTION"), "transparency"),
    "EMISSION": "emission",
    "SCRIPT": "OSL script",
}


@dataclass(eq=False)
class BaseColor:
    color: Array | None = None
    """Linear RGB."""
    attribute_name: str | None = None
    """Of a colour attribute. Empty for the mesh's default one."""
    texture: Array | None = None
    uv_mapping: UvMapping = field(default_factory=UvMapping)
    is_invisible: bool = False


class BaseColorReader:
    def __init__(self, omissions: list[str], is_obj: bool) -> None:
        """In OBJ files, vertex colours apply without a node, and `d 0` often means opaque."""
        self._omissions, self._is_obj = omissions, is_obj
        self._textures: dict[tuple[Any, bool], Array | None] = {}

    def read_mesh(self, mesh: EvaluatedMesh) -> dict[int, BaseColor | None]:
        """Return the base colour for each material slot, or None where it has to be baked."""
        colors = {slot: self._read_material(item) for slot, item in enumerate(mesh.materials)}
        if self._is_obj and mesh.data.color_attributes:
            for color in colors.values():
                if color and color.texture is None:
                    color.attribute_name = ""
        return colors

    def _read_material(self, material: Any) -> BaseColor | None:
        output = material and material.node_tree and material.node_tree.get_output_node("CYCLES")
        if not output:
            return BaseColor()
        features, result = [], None
        try:
            result = self._read_surface(output.inputs["Surface"])
        except UnsupportedNodeError:
            for node in iter_used_nodes(material.node_tree):
                if node.type == "TEX_IMAGE":
                    self._check_image(node.image)
        if not (result and result.is_invisible):
            for node in iter_used_nodes(material.node_tree):
                features += self._list_unsupported_features(node)
        if output.inputs["Volume"].is_linked:
            features.append("volume")
        if output.inputs["Displacement"].is_linked and material.displacement_method != "BUMP":
            features.append("displacement")
        self._omissions += [f"the {name} of the material {material.name}" for name in features]
        return result

    def _read_surface(self, socket: Any) -> BaseColor:
        link = get_link(socket)
        if not link or link.from_node.type == "BSDF_TRANSPARENT":
            return BaseColor(is_invisible=True)
        shader = link.from_node
        if shader.type == "GROUP" or not get_color_input(shader):
            raise UnsupportedNodeError
        has_alpha = shader.type == "BSDF_PRINCIPLED" and not self._is_obj
        if has_alpha and _is_constant(shader.inputs["Alpha"], 0):
            return BaseColor(is_invisible=True)
        result = BaseColor(color=np.ones(3))
        self._multiply_by(get_color_input(shader), result)
        return result

    def _list_unsupported_features(self, node: Any) -> list[str]:
        if node.type == "ATTRIBUTE" and node.attribute_type != "GEOMETRY":
            return [f"attribute {node.attribute_name}"]
        if node.type != "BSDF_PRINCIPLED":
            return [_UNSUPPORTED_NODES[node.type]] if node.type in _UNSUPPORTED_NODES else []
        inputs, emission = node.inputs, node.inputs["Emission Color"]
        # Exporters write MTL's `Tf` for opaque materials too.
        is_glass = not self._is_obj and not _is_constant(inputs["Transmission Weight"], 0)
        is_transparent = is_glass or not _is_constant(inputs["Alpha"], 1)
        has_emission_color = emission.is_linked or any(emission.default_value[:3])
        is_emitter = has_emission_color and not _is_constant(inputs["Emission Strength"], 0)
        return ["transparency"] * is_transparent + ["emission"] * is_emitter

    def _multiply_by(self, socket: Any, result: BaseColor) -> None:
        link = get_link(socket)
        if not link or link.from_node.type == "RGB":
            constant = (link.from_socket if link else socket).default_value
            result.color = np.array(constant[:3]) * result.color
            return
        node, is_color = link.from_node, link.from_socket.name == "Color"
        if factors := get_product_inputs(node):
            for factor in factors:
                self._multiply_by(factor, result)
        elif node.type == "TEX_IMAGE" and is_color and result.texture is None:
            result.uv_mapping = read_uv_mapping(node)
            result.texture = self._get_texture(node.image, node.interpolation == "Closest")
        elif node.type == "VERTEX_COLOR" and is_color and result.attribute_name is None:
            result.attribute_name = node.layer_name
        elif node.type == "ATTRIBUTE" and is_color and result.attribute_name is None:
            result.attribute_name = node.attribute_name
        else:
            raise UnsupportedNodeError

    def _get_texture(self, image: Any, is_nearest: bool) -> Array | None:
        """Return sRGB (H, W, 3), or None for a missing image. Equal images share the array."""
        if (image, is_nearest) not in self._textures:
            texture = read_texture(image) if self._check_image(image) else None
            if texture is not None and is_nearest:  # frames interpolate, so texels are enlarged
                factor = -(-_NEAREST_TEXTURE_SIDE // max(texture.shape[:2]))
                texture = texture.repeat(factor, axis=0).repeat(factor, axis=1)
            self._textures[image, is_nearest] = texture
        return self._textures[image, is_nearest]

    def _check_image(self, image: Any) -> bool:
        is_loaded = bool(image and image.size[0])
        if not is_loaded:
            name = Path(image.filepath).name or image.name if image else "an embedded texture"
            self._omissions.append(f"{name}, which is missing or not a readable image")
        return is_loaded


def _is_constant(socket: Any, value: float) -> bool:
    return not socket.is_linked and socket.default_value == value

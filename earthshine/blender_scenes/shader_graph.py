"""Reads the shader node graphs of imported materials."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from mathutils import Euler

from earthshine.blender_scenes.materials import WRAP_EXTENSIONS
from earthshine.geometry.array_ops import Array
from earthshine.targets.mesh import DEFAULT_WRAP

_WRAP_MODES = {extension: mode for mode, extension in WRAP_EXTENSIONS.items()}
_WRAP_OPERATIONS = {"WRAP": "repeat", "PINGPONG": "mirror"}


class UnsupportedNodeError(Exception):
    """The node graph has to be baked."""


@dataclass(frozen=True, eq=False)
class UvMapping:
    uv_name: str = ""
    """Empty for the mesh's default UV map."""
    transform: Array = field(default_factory=lambda: np.eye(4))
    """(4, 4), applied to (u, v, 0, 1)."""
    wrap: Any = DEFAULT_WRAP


def iter_used_nodes(tree: Any) -> Iterator[Any]:
    """Yield the nodes that have a linked output, in the tree and in its groups."""
    for node in tree.nodes:
        if any(socket.is_linked for socket in node.outputs):
            yield node
            if node.type == "GROUP" and node.node_tree:
                yield from iter_used_nodes(node.node_tree)


def get_color_input(shader: Any) -> Any:
    """Return the socket that gives a shader node its colour, or None."""
    return shader.inputs.get("Base Color") or shader.inputs.get("Color")


def get_link(socket: Any) -> Any:
    """Return the link that feeds `socket`, past any reroute nodes, or None."""
    link = next((link for link in socket.links if not link.is_muted), None)
    if link and link.from_node.mute:
        raise UnsupportedNodeError
    if link and link.from_node.type == "REROUTE":
        return get_link(link.from_node.inputs[0])
    return link


def get_product_inputs(node: Any) -> list[Any]:
    """Return the two sockets whose colours the node multiplies, or none for any other node."""
    if node.type != "MIX" or (node.data_type, node.blend_type) != ("RGBA", "MULTIPLY"):
        return []
    inputs = {socket.identifier: socket for socket in node.inputs}
    factor = inputs["Factor_Float"]
    is_product = not factor.is_linked and factor.default_value == 1
    return [inputs["A_Color"], inputs["B_Color"]] if is_product else []


def read_uv_mapping(image_node: Any) -> UvMapping:
    """Return how an Image Texture node gets its coordinates from a UV map."""
    is_tiled = image_node.image and image_node.image.source == "TILED"
    if is_tiled or image_node.projection != "FLAT" or image_node.extension not in _WRAP_MODES:
        raise UnsupportedNodeError
    link, transform = get_link(image_node.inputs["Vector"]), np.eye(4)
    wrap: tuple[str, ...] = (_WRAP_MODES[image_node.extension],) * 2
    if link and link.from_node.type == "COMBXYZ" and image_node.extension == "EXTEND":
        link, wrap = _read_axis_wrapping(link.from_node)
    while link and link.from_node.type == "MAPPING":
        transform = transform @ _compute_mapping_matrix(link.from_node)
        if not (link := get_link(link.from_node.inputs["Vector"])):
            raise UnsupportedNodeError
    if link and link.from_node.type == "UVMAP":
        return UvMapping(link.from_node.uv_map, transform, wrap)
    if link and (link.from_node.type, link.from_socket.name) != ("TEX_COORD", "UV"):
        raise UnsupportedNodeError
    return UvMapping("", transform, wrap)


def _read_axis_wrapping(combine_node: Any) -> tuple[Any, tuple[str, ...]]:
    """Return the link that feeds the glTF importer's nodes for two wrap modes, and the modes."""
    modes, separate_nodes = [], set()
    for axis in "XY":
        link, mode = get_link(combine_node.inputs[axis]), "clamp"
        if link and link.from_node.type == "MATH" and link.from_node.operation in _WRAP_OPERATIONS:
            mode = _WRAP_OPERATIONS[link.from_node.operation]
            link = get_link(link.from_node.inputs[0])
        if not link or (link.from_node.type, link.from_socket.name) != ("SEPXYZ", axis):
            raise UnsupportedNodeError
        modes.append(mode)
        separate_nodes.add(link.from_node)
    if len(separate_nodes) > 1:
        raise UnsupportedNodeError
    return get_link(separate_nodes.pop().inputs[0]), tuple(modes)


def _compute_mapping_matrix(node: Any) -> Array:
    sockets = [node.inputs.get(name) for name in ("Location", "Rotation", "Scale")]
    if node.vector_type not in ("POINT", "TEXTURE") or any(item.is_linked for item in sockets):
        raise UnsupportedNodeError
    location, rotation, scale = (socket.default_value[:] for socket in sockets)
    matrix = np.eye(4)
    matrix[:3, :3], matrix[:3, 3] = np.array(Euler(rotation).to_matrix()) * scale, location
    return matrix if node.vector_type == "POINT" else np.linalg.pinv(matrix)

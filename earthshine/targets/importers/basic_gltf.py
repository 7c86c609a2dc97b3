"""The subset of glTF that needs no Blender: static, opaque meshes with at most a plain texture."""

import io
from pathlib import Path

import numpy as np
from PIL import Image

from earthshine.targets.importers.gltf_document import DRACO, TRIANGLES, GltfDocument, Json
from earthshine.targets.importers.model import ImportedModel

_COMMON_KEYS = {"name", "extras"}
_ALLOWED_KEYS = {
    "nodes": {"children", "mesh", "matrix", "translation", "rotation", "scale"},
    "accessors": {"bufferView", "byteOffset", "componentType", "count", "type", "min", "max"},
    "meshes": {"primitives"},
    "images": {"bufferView", "mimeType"},
    "buffers": {"byteLength"},
}
_ALLOWED_EXTENSIONS = {DRACO, "KHR_materials_ior", "KHR_materials_specular"}
_ALLOWED_ATTRIBUTES = {"POSITION", "NORMAL", "TANGENT", "TEXCOORD_0"}
_REPEAT, _LINEAR = 10497, 9729
_ALLOWED_SAMPLER = {"wrapS": _REPEAT, "wrapT": _REPEAT, "magFilter": _LINEAR}


def is_basic_gltf(path: Path) -> bool:
    """Return whether the file is self-contained and uses only features that trimesh reads."""
    document = GltfDocument(path)
    document.check_triangle_count()
    extensions = {
        *document.json.get("extensionsUsed", []),
        *document.json.get("extensionsRequired", []),
    }
    return (
        extensions <= _ALLOWED_EXTENSIONS
        and len(document.get_items("scenes")) == 1
        and all(
            item.keys() <= keys | _COMMON_KEYS
            for kind, keys in _ALLOWED_KEYS.items()
            for item in document.get_items(kind)
        )
        and all(_is_basic_node(node, matrix) for node, matrix, _ in document.iter_nodes())
        and all(_is_basic_primitive(item, document) for item in document.get_primitives())
        and all(
            item | _ALLOWED_SAMPLER == _ALLOWED_SAMPLER | item
            for item in document.get_items("samplers")
        )
        and all(_is_basic_image(item, document) for item in document.get_items("images"))
    )


def _is_basic_node(node: Json, to_world: np.ndarray) -> bool:
    """trimesh keeps the name `world` for its root."""
    return np.linalg.det(to_world) > 0 and (
        node.get("name") != "world" or np.array_equal(to_world, np.eye(4)) and "mesh" not in node
    )


def _is_basic_primitive(primitive: Json, document: GltfDocument) -> bool:
    material = document.json["materials"][primitive["material"]] if "material" in primitive else {}
    texture = material.get("pbrMetallicRoughness", {}).get("baseColorTexture", {})
    return (
        primitive.get("mode", TRIANGLES) == TRIANGLES
        and "targets" not in primitive
        and primitive["attributes"].keys() <= _ALLOWED_ATTRIBUTES
        and material.get("alphaMode", "OPAQUE") == "OPAQUE"
        and not any(material.get("emissiveFactor", ()))
        and not texture.get("texCoord")
        and "extensions" not in texture
    )


def _is_basic_image(image: Json, document: GltfDocument) -> bool:
    view = document.json["bufferViews"][image["bufferView"]]
    buffer = document.read_resource(document.json["buffers"][view["buffer"]], ImportedModel())
    start = view.get("byteOffset", 0)
    try:
        header = Image.open(io.BytesIO((buffer or b"")[start : start + view["byteLength"]]))
    except (OSError, Image.DecompressionBombError):
        return False
    return header.mode in ("RGB", "RGBA") and header.size != (2, 2)

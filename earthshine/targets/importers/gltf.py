"""glTF and GLB files, through Blender's importer.

Blender gets a copy that holds only the default scene at rest, with Draco already decoded.
"""

import json
import re
import tempfile
from pathlib import Path
from urllib.parse import quote, unquote

import DracoPy
import numpy as np
from trimesh.util import unique_name

from earthshine.geometry.array_ops import Array
from earthshine.targets.importers.blender import WORLD_MATRIX_PROPERTY, import_with_blender
from earthshine.targets.importers.gltf_document import (
    DRACO,
    TRIANGLES,
    GltfDocument,
    Json,
    get_extension,
)
from earthshine.targets.importers.model import ImportedModel, format_part_name

_MESHOPT = {"EXT_meshopt_compression", "KHR_meshopt_compression"}
_PREPROCESSED_EXTENSIONS = {DRACO, "KHR_node_visibility"}
_COMPONENT_TYPES = {5120: "i1", 5121: "u1", 5122: "<i2", 5123: "<u2", 5125: "<u4", 5126: "<f4"}


def import_gltf(path: Path) -> ImportedModel:
    """Return one part for each mesh and material of the default scene."""
    document, model = GltfDocument(path), ImportedModel()
    document.check_triangle_count()
    _remove_extensions(document)
    part_names = _index_names(document)
    _select_geometry(document, model)
    _resolve_images(document, model)
    with tempfile.TemporaryDirectory() as directory:
        buffers = _read_buffers(document, model)
        for stored_primitive in document.get_primitives():
            _decode_draco(document, stored_primitive, buffers)
        result = import_with_blender(_write_copy(document, buffers, Path(directory)), path)
    model.omissions += [re.sub(r"material \d+:", "material ", item) for item in result.omissions]
    for primitive in result.primitives:
        mesh_index = int(primitive.mesh_name.partition(".")[0])
        material_index = (primitive.material_name or "").partition(":")[0]
        key = mesh_index, int(material_index) if material_index.isdigit() else None
        model.add_part(part_names[key], primitive.create_part())
    return model


def _remove_extensions(document: GltfDocument) -> None:
    """Blender's importer refuses the required extensions that remain and that it does not know."""
    required = set(document.json.get("extensionsRequired", []))
    for name in required & _MESHOPT:
        raise ValueError(f"{name} is not supported, so export it with Draco or no compression")
    document.json["extensionsRequired"] = sorted(required - _PREPROCESSED_EXTENSIONS)
    document.json["extensionsUsed"] = sorted({*document.json.get("extensionsUsed", []), *required})
    document.json.pop("animations", None)
    for view in document.get_items("bufferViews"):
        view.pop("extensions", None)  # optional meshopt data, which has an uncompressed fallback
    for material in document.get_items("materials"):
        material.get("extensions", {}).pop("KHR_materials_unlit", None)


def _index_names(document: GltfDocument) -> dict[tuple[int, int | None], str]:
    """Put indices in the names, and return the part name for each mesh and material index."""
    materials = document.get_items("materials")
    part_names: dict[tuple[int, int | None], str] = {}
    used_names: set[str] = set()
    name_counts: dict[str, int] = {}
    for mesh_index, mesh in enumerate(document.get_items("meshes")):
        for primitive in mesh["primitives"]:
            name = unique_name(mesh.get("name", "GLTF"), used_names, counts=name_counts)
            used_names.add(name)
            index = primitive.get("material")
            material_name = None if index is None else materials[index].get("name")
            part_names.setdefault((mesh_index, index), format_part_name(name, material_name))
        mesh["name"] = str(mesh_index)
    for index, material in enumerate(materials):
        material["name"] = f"{index}:{material.get('name') or index}"
    return part_names


def _select_geometry(document: GltfDocument, model: ImportedModel) -> None:
    """Leave meshes only on the scene's visible nodes, with only their visible surfaces."""
    materials = document.get_items("materials")
    for mesh in document.get_items("meshes"):
        surfaces = [item for item in mesh["primitives"] if item.get("mode", TRIANGLES) >= TRIANGLES]
        if len(surfaces) < len(mesh["primitives"]):
            model.omissions.append("lines and points")
        mesh["primitives"] = [item for item in surfaces if not _is_transparent(item, materials)]
    visible = {id(node): matrix for node, matrix, is_shown in document.iter_nodes() if is_shown}
    for node in document.get_items("nodes"):
        has_mesh = "mesh" in node and document.json["meshes"][node["mesh"]]["primitives"]
        if id(node) not in visible or not has_mesh:
            for key in ("mesh", "skin", "extensions"):
                node.pop(key, None)
        elif "skin" not in node:  # a skinned mesh ignores its node's transform
            node["extras"] = {WORLD_MATRIX_PROPERTY: json.dumps(visible[id(node)].tolist())}
    document.json |= {"scenes": [{"nodes": document.get_root_indices()}], "scene": 0}


def _is_transparent(primitive: Json, materials: list[Json]) -> bool:
    material = materials[primitive["material"]] if "material" in primitive else {}
    alpha = material.get("pbrMetallicRoughness", {}).get("baseColorFactor", [1] * 4)[3]
    cutoffs = {"OPAQUE": 0, "BLEND": 1 / 510, "MASK": material.get("alphaCutoff", 0.5)}
    return alpha < cutoffs[material.get("alphaMode", "OPAQUE")]


def _resolve_images(document: GltfDocument, model: ImportedModel) -> None:
    for image in document.get_items("images"):
        if not image.get("uri", "data:").startswith("data:"):
            path = document.find_resource(image, model)
            path = path or document.path.parent / unquote(image["uri"])
            image["uri"] = quote(str(path.absolute()))


def _read_buffers(document: GltfDocument, model: ImportedModel) -> list[bytes | memoryview]:
    buffers = []
    for buffer in document.get_items("buffers"):
        content, name = document.read_resource(buffer, model), buffer.get("uri", "")[:60]
        if content is None:
            raise ValueError(f"its buffer {name} is missing")
        if len(content) < buffer["byteLength"]:
            raise ValueError(f"its buffer {name} is truncated to {len(content):,} bytes")
        buffers.append(content)
    return buffers


def _decode_draco(
    document: GltfDocument, primitive: Json, buffers: list[bytes | memoryview]
) -> None:
    """Give a compressed primitive new, uncompressed accessors, and append their data."""

    def append_accessor(template: Json, values: Array) -> int:
        buffers.append(values.astype(_COMPONENT_TYPES[template["componentType"]]).tobytes())
        views.append({"buffer": len(buffers) - 1, "byteLength": len(buffers[-1])})
        accessors.append(
            template | {"bufferView": len(views) - 1, "byteOffset": 0, "count": len(values)}
        )
        return len(accessors) - 1

    if not (compression := get_extension(primitive, DRACO)):
        return
    views, accessors = document.json["bufferViews"], document.json["accessors"]
    view, attributes = views[compression["bufferView"]], primitive["attributes"]
    start = view.get("byteOffset", 0)
    decoded = DracoPy.decode(bytes(buffers[view["buffer"]][start : start + view["byteLength"]]))
    for name, unique_id in compression["attributes"].items():
        values = decoded.get_attribute_by_unique_id(unique_id)["data"]
        attributes[name] = append_accessor(accessors[attributes[name]], values)
    index_template = {"componentType": 5125, "type": "SCALAR"}
    primitive["indices"] = append_accessor(index_template, np.ravel(decoded.faces))
    primitive["mode"] = TRIANGLES
    del primitive["extensions"][DRACO]


def _write_copy(document: GltfDocument, buffers: list[bytes | memoryview], directory: Path) -> Path:
    document.json["buffers"] = []
    for index, content in enumerate(buffers):
        (directory / f"{index}.bin").write_bytes(content)
        document.json["buffers"].append({"uri": f"{index}.bin", "byteLength": len(content)})
    path = directory / "model.gltf"
    path.write_text(json.dumps(document.json), "utf-8")
    return path

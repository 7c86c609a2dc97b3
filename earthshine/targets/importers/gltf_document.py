"""The JSON and buffers of a glTF or GLB file."""

import base64
import json
import struct
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import numpy as np
from scipy.spatial.transform import Rotation

from earthshine.common import limits
from earthshine.geometry.array_ops import Array
from earthshine.targets.importers.model import ImportedModel

Json = dict[str, Any]
DRACO = "KHR_draco_mesh_compression"
TRIANGLES = 4  # a primitive's mode. Lower ones are points and lines, higher ones strips and fans


class GltfDocument:
    def __init__(self, path: Path) -> None:
        self.path = path
        content, self._binary_chunk = path.read_bytes(), memoryview(b"")
        if content.startswith(b"glTF"):
            declared_size, json_size = struct.unpack_from("<II", content, 8)
            if declared_size > len(content):
                raise ValueError(f"it is truncated: {len(content):,} of {declared_size:,} bytes")
            self._binary_chunk = memoryview(content)[28 + json_size : declared_size]
            content = content[20 : 20 + json_size].rstrip(b"\0")
        self.json: Json = json.loads(content)

    def get_items(self, kind: str) -> list[Json]:
        """Return a top-level array, such as `nodes`."""
        return self.json.get(kind, [])

    def get_primitives(self) -> list[Json]:
        return [primitive for mesh in self.get_items("meshes") for primitive in mesh["primitives"]]

    def get_root_indices(self) -> list[int]:
        """Return the root nodes of the default scene, or else of the first, or else of the file."""
        if scenes := self.get_items("scenes"):
            return scenes[self.json.get("scene", 0)].get("nodes", [])
        children = {child for node in self.get_items("nodes") for child in node.get("children", [])}
        return [index for index in range(len(self.get_items("nodes"))) if index not in children]

    def iter_nodes(self) -> Iterator[tuple[Json, Array, bool]]:
        """Yield each node of the scene, its world matrix (4, 4), and whether it is visible."""
        stack, visited = [(index, np.eye(4), True) for index in self.get_root_indices()], set()
        while stack:
            index, parent_to_world, is_visible = stack.pop()
            if index in visited:
                raise ValueError(f"node {index} has several parents, or is its own ancestor")
            visited.add(index)
            node = self.json["nodes"][index]
            to_world = parent_to_world @ _compute_local_matrix(node)
            is_visible &= get_extension(node, "KHR_node_visibility").get("visible", True)
            yield node, to_world, is_visible
            stack += [(child, to_world, is_visible) for child in node.get("children", [])]

    def check_triangle_count(self) -> None:
        """Refuse a file past the limit before any accessor or instance is expanded."""
        counts = [accessor["count"] for accessor in self.get_items("accessors")]
        total = 0
        for node, _, is_visible in self.iter_nodes():
            if is_visible and "mesh" in node:
                instancing = get_extension(node, "EXT_mesh_gpu_instancing").get("attributes", {})
                instance_count = max((counts[index] for index in instancing.values()), default=1)
                for primitive in self.json["meshes"][node["mesh"]]["primitives"]:
                    accessor = primitive.get("indices", primitive["attributes"].get("POSITION"))
                    total += 0 if accessor is None else instance_count * (counts[accessor] // 3)
        limits.require_triangle_count(max(total, max(counts, default=0) // 3), self.path)

    def read_resource(self, item: Json, model: ImportedModel) -> bytes | memoryview | None:
        """Return the content of a buffer, or of an image with a URI. None if it is missing."""
        if "uri" not in item:
            return self._binary_chunk
        if item["uri"].startswith("data:"):
            return base64.b64decode(item["uri"].partition(",")[2])
        path = self.find_resource(item, model)
        return limits.read_bytes_within_limit(limits.MAX_DATA_BYTES, path) if path else None

    def find_resource(self, item: Json, model: ImportedModel) -> Path | None:
        directory, uri = self.path.parent, item["uri"]
        return model.find_file(directory, unquote(uri)) or model.find_file(directory, uri)


def get_extension(item: Json, name: str) -> Json:
    return item.get("extensions", {}).get(name, {})


def _compute_local_matrix(node: Json) -> Array:
    if "matrix" in node:
        return np.reshape(node["matrix"], (4, 4)).T
    matrix = np.eye(4)
    rotation = Rotation.from_quat(node.get("rotation", (0, 0, 0, 1))).as_matrix()
    matrix[:3, :3] = rotation * node.get("scale", 1)
    matrix[:3, 3] = node.get("translation", 0)
    return matrix

"""Model files that are written byte by byte, after their formats' specifications.

Unless a case says otherwise, its model is a 2 x 2 plate about the origin that faces +z.
"""

import base64
import json
import struct

import cv2
import DracoPy
import numpy as np
import OpenEXR

RED, BLUE = (220, 20, 20), (20, 20, 220)
LINEAR_RED, LINEAR_BLUE = (0.716, 0.007, 0.007), (0.007, 0.007, 0.716)
PLATE = np.float32([(-1, -1, 0), (1, -1, 0), (1, 1, 0), (-1, 1, 0)])
PLATE_UVS = np.float32([(0, 0), (1, 0), (1, 1), (0, 1)])
PLATE_FACES = np.uint16([(0, 1, 2), (0, 2, 3)])
U_OUTLINE = [(0, 0), (3, 0), (3, 2), (2, 2), (2, 0.5), (1, 0.5), (1, 2), (0, 2)]  # its area is 4.5

OBJ_VERTICES = "v -1 -1 0\nv 1 -1 0\nv 1 1 0\nv -1 1 0\n"
OBJ_PLATE = f"{OBJ_VERTICES}f 1 2 3\nf 1 3 4\n"
OBJ_TEXTURED = (
    f"mtllib a.mtl\n{OBJ_VERTICES}vt 0 0\nvt 1 0\nvt 1 1\nvt 0 1\nusemtl a\nf 1/1 2/2 3/3 4/4\n"
)
OBJ_HALVES = f"{OBJ_VERTICES}v 0 -1 0\nv 0 1 0\nusemtl warm\nf 1 5 6 4\nusemtl {{}}\nf 5 2 3 6\n"
MTL_WARM = "newmtl warm\nKd 0.716 0.007 0.007\n"
MTL_COLD = "newmtl {}\nKd 0.007 0.007 0.716\n"


def encode_png(pixels, dtype=np.uint8):
    pixels = np.array(pixels, dtype)
    return cv2.imencode(".png", pixels[..., ::-1] if pixels.ndim == 3 else pixels)[1].tobytes()


def encode_stripes(*colors):
    """Return a PNG of vertical stripes."""
    return encode_png(np.repeat([colors] * 8, 32, axis=1))


RED_BLUE_PNG = encode_stripes(RED, BLUE)


def write_files(directory, files):
    """Write text, bytes, or float pixels as EXR, by relative path. Return the first file."""
    for name, content in files.items():
        path = directory / name
        path.parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, np.ndarray):
            OpenEXR.File({"type": OpenEXR.scanlineimage}, {"RGB": content}).write(str(path))
        else:
            path.write_bytes(content.encode() if isinstance(content, str) else content)
    return directory / next(iter(files))


def format_u_obj(offset=0):
    return "".join(f"v {x + offset} {y} 0\n" for x, y in U_OUTLINE) + "f 1 2 3 4 5 6 7 8\n"


def format_ply(vertex_properties, vertices, faces, face_properties="", comments=()):
    """Return a text PLY file. Properties are `type name` pairs, separated by commas."""
    lines = ["ply", "format ascii 1.0", *(f"comment {comment}" for comment in comments)]
    lines.append(f"element vertex {len(vertices)}")
    lines += [
        f"property {item}" for item in f"float x,float y,float z{vertex_properties}".split(",")
    ]
    lines.append(f"element face {len(faces)}")
    lines += [
        f"property {item}" for item in f"list uchar int vertex_indices{face_properties}".split(",")
    ]
    rows = [" ".join(f"{value:g}" for value in row) for row in (*vertices, *faces)]
    return "\n".join([*lines, "end_header", *rows, ""])


def encode_binary_ply(vertices, polygons, byte_order="<"):
    encoding = {"<": "binary_little_endian", ">": "binary_big_endian"}[byte_order]
    header = format_ply("", vertices, [[0]] * len(polygons)).partition("end_header")[0]
    faces = [struct.pack(f"{byte_order}B{len(item)}i", len(item), *item) for item in polygons]
    body = np.array(vertices, f"{byte_order}f4").tobytes() + b"".join(faces)
    return f"{header.replace('ascii', encoding)}end_header\n".encode() + body


def format_text_stl(triangles):
    facets = [
        "facet normal 0 0 1\nouter loop\n"
        + "".join(f"vertex {x} {y} {z}\n" for x, y, z in triangle)
        + "endloop\nendfacet\n"
        for triangle in triangles
    ]
    return f"solid plate\n{''.join(facets)}endsolid plate\n"


def encode_binary_stl(triangles):
    facets = [bytes(12) + np.float32(triangle).tobytes() + bytes(2) for triangle in triangles]
    return b"solid".ljust(80) + struct.pack("<I", len(facets)) + b"".join(facets)


class GltfBuilder:
    """Starts as one node with the plate. Tests edit `json`, `node` and `primitive`."""

    def __init__(self, vertices=PLATE):
        self._buffer, self.node = b"", {"mesh": 0}
        self.json = {"asset": {"version": "2.0"}, "accessors": [], "bufferViews": []}
        self.primitive = {
            "attributes": {"POSITION": self.add_accessor(vertices)},
            "indices": self.add_accessor(PLATE_FACES.reshape(-1, 1)),
        }
        self.json |= {"scene": 0, "scenes": [{"nodes": [0]}], "nodes": [self.node]}
        self.json["meshes"] = [{"primitives": [self.primitive]}]

    def add_view(self, content):
        view = {"buffer": 0, "byteOffset": len(self._buffer), "byteLength": len(content)}
        self.json["bufferViews"].append(view)
        self._buffer += content + bytes(-len(content) % 4)
        return len(self.json["bufferViews"]) - 1

    def add_accessor(self, values):
        values = values if isinstance(values, np.ndarray) else np.float32(values)
        accessor = {
            "bufferView": self.add_view(values.tobytes()),
            "componentType": {"float32": 5126, "uint16": 5123}[values.dtype.name],
            "count": len(values),
            "type": ["SCALAR", "VEC2", "VEC3", "VEC4"][values.shape[1] - 1],
            "min": values.min(axis=0).tolist(),
            "max": values.max(axis=0).tolist(),
        }
        self.json["accessors"].append(accessor)
        return len(self.json["accessors"]) - 1

    def add_root(self, node):
        self.json["scenes"][0]["nodes"].append(len(self.json["nodes"]))
        self.json["nodes"].append(node)
        return self

    def add_texture(self, image=RED_BLUE_PNG, uvs=PLATE_UVS, sampler=None, **texture_info):
        """`image` is PNG content, or a URI."""
        if isinstance(image, str):
            self.json["images"] = [{"uri": image}]
        else:
            self.json["images"] = [{"bufferView": self.add_view(image), "mimeType": "image/png"}]
        self.json |= {"textures": [{"source": 0, "sampler": 0}], "samplers": [sampler or {}]}
        self.primitive["attributes"]["TEXCOORD_0"] = self.add_accessor(uvs)
        return self.set_material(baseColorTexture={"index": 0, **texture_info})

    def set_material(self, alpha_mode="OPAQUE", **pbr):
        self.json["materials"] = [{"pbrMetallicRoughness": pbr, "alphaMode": alpha_mode}]
        self.primitive["material"] = 0
        return self

    def require_extension(self, name):
        self.json |= {"extensionsUsed": [name], "extensionsRequired": [name]}
        return self

    def encode_text(self):
        uri = f"data:application/octet-stream;base64,{base64.b64encode(self._buffer).decode()}"
        return json.dumps(self.json | {"buffers": [{"byteLength": len(self._buffer), "uri": uri}]})

    def encode_binary(self):
        text = json.dumps(self.json | {"buffers": [{"byteLength": len(self._buffer)}]}).encode()
        text += b" " * (-len(text) % 4)
        chunks = struct.pack("<I4s", len(text), b"JSON") + text
        chunks += struct.pack("<I4s", len(self._buffer), b"BIN\0") + self._buffer
        return struct.pack("<4sII", b"glTF", 2, 12 + len(chunks)) + chunks


def build_sparse_gltf():
    gltf = GltfBuilder(np.float32([PLATE[0], (0, -1, 0), (0, 1, 0), PLATE[3]]))
    gltf.json["accessors"][0]["sparse"] = {
        "count": 2,
        "indices": {
            "bufferView": gltf.add_view(np.uint16([1, 2]).tobytes()),
            "componentType": 5123,
        },
        "values": {"bufferView": gltf.add_view(PLATE[1:3].tobytes())},
    }
    return gltf


def build_instanced_gltf():
    gltf = GltfBuilder().require_extension("EXT_mesh_gpu_instancing")
    attributes = {"TRANSLATION": gltf.add_accessor([(0, 0, 0), (5, 0, 0)])}
    gltf.node["extensions"] = {"EXT_mesh_gpu_instancing": {"attributes": attributes}}
    return gltf


def build_morphed_gltf():
    gltf = GltfBuilder()
    gltf.primitive["targets"] = [{"POSITION": gltf.add_accessor(PLATE * np.float32([1, 0, 0]))}]
    gltf.json["meshes"][0]["weights"] = [0.5]
    return gltf


def build_skinned_gltf():
    gltf = GltfBuilder().add_root({"scale": [1.5, 1, 1]})
    gltf.primitive["attributes"] |= {
        "JOINTS_0": gltf.add_accessor(np.zeros((4, 4), np.uint16)),
        "WEIGHTS_0": gltf.add_accessor([(1, 0, 0, 0)] * 4),
    }
    gltf.node["skin"], gltf.json["skins"] = 0, [{"joints": [1]}]
    return gltf


def build_hidden_node_gltf():
    gltf = GltfBuilder().require_extension("KHR_node_visibility")
    gltf.add_root({"children": [2], "extensions": {"KHR_node_visibility": {"visible": False}}})
    gltf.json["nodes"].append({"mesh": 0, "translation": [5, 0, 0]})
    return gltf


def build_two_scene_gltf():
    gltf = GltfBuilder()
    gltf.json["nodes"].append({"mesh": 0, "translation": [5, 0, 0]})
    gltf.json["scenes"].append({"nodes": [1]})
    return gltf


def build_animated_gltf():
    gltf = GltfBuilder()
    sampler = {"input": gltf.add_accessor([[0], [1]]), "output": gltf.add_accessor([[3] * 3] * 2)}
    channel = {"sampler": 0, "target": {"node": 0, "path": "scale"}}
    gltf.json |= {"animations": [{"samplers": [sampler], "channels": [channel]}]}
    gltf.json["scenes"].append({"nodes": []})
    return gltf


def build_mirrored_gltf(translation=(0, 0, 0)):
    """Its texture is blue on the left until the node mirrors it."""
    gltf = GltfBuilder().add_texture(encode_stripes(BLUE, RED))
    gltf.node |= {"scale": [-1, 1, 1], "translation": translation}
    return gltf


def build_second_uv_gltf():
    gltf = GltfBuilder().add_texture(uvs=1 - PLATE_UVS, texCoord=1)
    gltf.primitive["attributes"]["TEXCOORD_1"] = gltf.add_accessor(PLATE_UVS)
    return gltf


def build_transformed_texture_gltf():
    transform = {"KHR_texture_transform": {"scale": [2, 1], "offset": [0.5, 0]}}
    return GltfBuilder().add_texture(extensions=transform).require_extension(*transform)


def build_wrapped_gltf(**sampler):
    return GltfBuilder().add_texture(uvs=PLATE_UVS * np.float32([2, 1]), sampler=sampler)


def build_vertex_color_gltf():
    gltf = GltfBuilder().set_material(baseColorFactor=[0.716, 0.007, 0.007, 1])
    gltf.primitive["attributes"]["COLOR_0"] = gltf.add_accessor([(0.3, 1, 1)] * 4)
    return gltf


def build_draco_gltf():
    """Mirrored as well, so that it is not a basic file."""
    gltf = build_mirrored_gltf().require_extension("KHR_draco_mesh_compression")
    content = DracoPy.encode(PLATE, PLATE_FACES, tex_coord=PLATE_UVS.astype(float))
    decoded, kinds = DracoPy.decode(content), DracoPy.AttributeType
    attributes = {
        name: decoded.get_attribute_by_type(kind)["unique_id"]
        for name, kind in (("POSITION", kinds.POSITION), ("TEXCOORD_0", kinds.TEX_COORD))
    }
    compression = {"bufferView": gltf.add_view(content), "attributes": attributes}
    gltf.primitive["extensions"] = {"KHR_draco_mesh_compression": compression}
    for accessor in gltf.json["accessors"]:
        del accessor["bufferView"]
    return gltf

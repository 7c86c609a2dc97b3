"""Runs inside Blender: `python blender_scripts.py` serves one JSON request for each line of input.

One process then does the work of many tests.
"""

import json
import os
import pickle
import sys
import tempfile
from pathlib import Path

import blend_builders
import bpy
import numpy as np


def run_worker(path, result_path):
    from earthshine.blender_scenes.model_import import import_model_file

    Path(result_path).write_bytes(pickle.dumps(import_model_file(Path(path))))


def build_blend(name, path):
    bpy.ops.wm.read_homefile(use_empty=True, use_factory_startup=True)
    getattr(blend_builders, f"build_{name}")(Path(path).parent)
    bpy.ops.wm.save_as_mainfile(filepath=path)


def export_cylinder(path):
    bpy.ops.wm.read_homefile(use_empty=True, use_factory_startup=True)
    bpy.ops.mesh.primitive_cylinder_add(vertices=32, radius=1, depth=2)
    bpy.ops.wm.ply_export(filepath=path)


def measure_model(path, image_path, image_side):
    """Return the bounds and area that Blender's importer gives, and render its colours from +z."""
    bpy.ops.wm.read_homefile(use_empty=True, use_factory_startup=True)
    suffix, to_file_axes = Path(path).suffix[1:], np.eye(4)
    if suffix in ("gltf", "glb"):
        bpy.app.debug_value = 0
        bpy.ops.import_scene.gltf(filepath=path, disable_bone_shape=True)
        to_file_axes = np.array([[1, 0, 0, 0], [0, 0, 1, 0], [0, -1, 0, 0], [0, 0, 0, 1]])
    else:
        getattr(bpy.ops.wm, f"{suffix}_import")(filepath=path, forward_axis="Y", up_axis="Z")
    triangles = []
    for instance in bpy.context.evaluated_depsgraph_get().object_instances:
        if instance.object.type == "MESH":
            data, matrix = instance.object.data, to_file_axes @ np.array(instance.matrix_world)
            vertices = np.array([vertex.co for vertex in data.vertices]) @ matrix[:3, :3].T
            hidden_slots = [slot for slot, item in enumerate(data.materials) if is_invisible(item)]
            triangles += [
                vertices[list(item.vertices)] + matrix[:3, 3]
                for item in data.loop_triangles
                if item.material_index not in hidden_slots
            ]
    first, second, third = np.moveaxis(triangles, 1, 0)
    low, high = np.min(triangles, axis=(0, 1)), np.max(triangles, axis=(0, 1))
    show_base_colors(suffix)
    render_from_above(low, high, to_file_axes, image_path, int(image_side))
    area = np.linalg.norm(np.cross(second - first, third - first), axis=1).sum() / 2
    return {"bounds": [low.tolist(), high.tolist()], "area": area}


def get_shader(material):
    return next(node for node in material.node_tree.nodes if node.type == "BSDF_PRINCIPLED")


def is_invisible(material):
    alpha = material and get_shader(material).inputs["Alpha"]
    return alpha and not alpha.is_linked and alpha.default_value == 0


def show_base_colors(suffix):
    """Make every surface emit its base colour, or white if it has none."""
    for data in bpy.data.meshes:
        has_vertex_colors = suffix in ("obj", "ply") and len(data.color_attributes)
        if has_vertex_colors or not data.materials:
            data.materials.clear()
            shader = blend_builders.add_material(data, (1, 1, 1))
            if has_vertex_colors:
                blend_builders.link_node(shader.inputs["Base Color"], "VertexColor")
    for material in bpy.data.materials:
        if not is_invisible(material):
            color = get_shader(material).inputs["Base Color"]
            output = material.node_tree.get_output_node("CYCLES")
            emission = blend_builders.link_node(output.inputs["Surface"], "Emission")
            emission.inputs["Color"].default_value = color.default_value
            for link in color.links:
                material.node_tree.links.new(link.from_socket, emission.inputs["Color"])


def render_from_above(low, high, to_file_axes, image_path, image_side):
    scene, size = bpy.context.scene, (high - low).max()
    camera = bpy.data.cameras.new("camera")
    camera.type, camera.ortho_scale = "ORTHO", size
    camera.clip_start, camera.clip_end = size / 100, 10 * size
    scene.camera = bpy.data.objects.new("camera", camera)
    scene.collection.objects.link(scene.camera)
    pose = np.eye(4)
    pose[:3, 3] = (low + high) / 2 + (0, 0, size)
    scene.camera.matrix_world = (to_file_axes.T @ pose).T.tolist()
    scene.render.engine, scene.view_settings.view_transform = "CYCLES", "Standard"
    scene.cycles.samples, scene.cycles.use_denoising, scene.cycles.filter_width = 1, False, 0.01
    scene.render.resolution_x = scene.render.resolution_y = image_side
    scene.render.film_transparent, scene.render.filepath = True, image_path
    bpy.ops.render.render(write_still=True)


def serve_requests():
    replies = os.fdopen(os.dup(1), "w")
    for line in sys.stdin:
        name, *arguments = json.loads(line)
        with tempfile.TemporaryFile("w+", errors="replace") as log:
            os.dup2(log.fileno(), 1)
            result = globals()[name](*arguments)
            sys.stdout.flush()
            log.seek(0)
            print(json.dumps({"result": result, "log": log.read()}), file=replies, flush=True)
    os._exit(0)


if __name__ == "__main__":
    serve_requests()

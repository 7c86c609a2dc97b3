"""Bakes the base colour of any node graph with Cycles."""

from typing import Any

import bpy

from earthshine.blender_scenes.base_colors import BaseColor
from earthshine.blender_scenes.images import read_texture
from earthshine.blender_scenes.render_scene import EvaluatedMesh
from earthshine.blender_scenes.shader_graph import UvMapping, get_color_input
from earthshine.geometry.array_ops import Array

_BAKED_NAME = "earthshine baked"
_MAX_ATLAS_SIDE, _MIN_ATLAS_SIDE = 1024, 64
_MAX_ATLAS_POLYGONS = 50_000  # past this, corners resolve more than an atlas does


def bake_base_colors(mesh: EvaluatedMesh, relative_size: float) -> BaseColor:
    """Return a base colour that holds for all of the mesh's slots, and add its UV map or attribute.

    The materials are left as emitters of their base colours. `relative_size` is the mesh's size as
    a fraction of the largest mesh's, and sets the resolution.
    """
    materials = [material or bpy.data.materials.new("empty") for material in mesh.materials]
    for material in set(materials):
        _convert_to_emission(material.node_tree)
    original_scene, scene = bpy.context.scene, _create_bake_scene(mesh, materials)
    if len(mesh.data.polygons) > _MAX_ATLAS_POLYGONS:
        attributes = mesh.data.color_attributes
        attributes.active_color = attributes.new(_BAKED_NAME, "FLOAT_COLOR", "CORNER")
        bpy.ops.object.bake(type="EMIT", target="VERTEX_COLORS")
        result = BaseColor(attribute_name=_BAKED_NAME)
    else:
        side = max(_MIN_ATLAS_SIDE, round(_MAX_ATLAS_SIDE * relative_size))
        texture = _bake_atlas(mesh.data, materials, side)
        result = BaseColor(texture=texture, uv_mapping=UvMapping(_BAKED_NAME))
    bpy.context.window.scene = original_scene
    bpy.data.batch_remove([*scene.objects, scene])
    return result


def _create_bake_scene(mesh: EvaluatedMesh, materials: list[Any]) -> Any:
    scene = bpy.data.scenes.new(_BAKED_NAME)
    scene.frame_current = bpy.context.scene.frame_current
    scene.render.engine, scene.cycles.samples, scene.cycles.use_denoising = "CYCLES", 1, False
    for slot, material in enumerate(materials):
        if slot < len(mesh.data.materials):
            mesh.data.materials[slot] = material
        else:
            mesh.data.materials.append(material)
    body = bpy.data.objects.new(_BAKED_NAME, mesh.data)
    body.matrix_world, body.color = mesh.local_to_world[0].T.tolist(), mesh.source_object.color
    scene.collection.objects.link(body)
    bpy.context.window.scene = scene
    bpy.context.view_layer.objects.active = body
    body.select_set(True)
    return scene


def _bake_atlas(data: Any, materials: list[Any], side: int) -> Array:
    data.uv_layers.active = data.uv_layers.new(name=_BAKED_NAME)
    bpy.ops.object.mode_set(mode="EDIT")
    bpy.ops.mesh.reveal()
    bpy.ops.mesh.select_all(action="SELECT")
    bpy.ops.uv.smart_project(margin_method="FRACTION", island_margin=2 / side, correct_aspect=False)
    bpy.ops.object.mode_set(mode="OBJECT")
    image = bpy.data.images.new(_BAKED_NAME, side, side)
    for material in set(materials):
        nodes = material.node_tree.nodes
        nodes.active = nodes.new("ShaderNodeTexImage")
        nodes.active.image, nodes.active.select = image, True
    bpy.ops.object.bake(type="EMIT", margin=8, margin_type="EXTEND")
    return read_texture(image)


def _convert_to_emission(tree: Any) -> None:
    """Replace each shader by an emitter of its colour, so that mixes of shaders mix colours."""
    for node in list(tree.nodes):
        if node.type == "GROUP" and node.node_tree:
            _convert_to_emission(node.node_tree)
        elif node.type == "EMISSION":
            for link in node.inputs["Strength"].links:
                tree.links.remove(link)
            node.inputs["Strength"].default_value = 1
        elif node.type == "MIX_SHADER":
            _bypass_transparency(tree, node)
        elif node.outputs and node.outputs[0].type == "SHADER" and get_color_input(node):
            _replace_shader(tree, node)


def _bypass_transparency(tree: Any, mix_node: Any) -> None:
    for factor, socket in zip((1, 0), mix_node.inputs[1:3], strict=True):
        if any(link.from_node.type == "BSDF_TRANSPARENT" for link in socket.links):
            for link in mix_node.inputs[0].links:
                tree.links.remove(link)
            mix_node.inputs[0].default_value = factor


def _replace_shader(tree: Any, shader: Any) -> None:
    if shader.type == "BSDF_TRANSPARENT":
        return
    color, emission = get_color_input(shader), tree.nodes.new("ShaderNodeEmission")
    emission.inputs["Color"].default_value = color.default_value
    for link in color.links:
        tree.links.new(link.from_socket, emission.inputs["Color"])
    for socket in [link.to_socket for link in shader.outputs[0].links]:
        tree.links.new(emission.outputs[0], socket)
    tree.nodes.remove(shader)

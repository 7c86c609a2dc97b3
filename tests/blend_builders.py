"""Runs inside Blender. Each `build_` function fills an empty scene, mostly with 2 x 2 plates."""

import bpy

RED, BLUE = (0.716, 0.007, 0.007, 1), (0.007, 0.007, 0.716, 1)


def add_plate(x=0):
    bpy.ops.mesh.primitive_plane_add(size=2, location=(x, 0, 0))
    return bpy.context.object


def add_material(data, color=RED):
    """Return its Principled BSDF."""
    material = bpy.data.materials.new("paint")
    data.materials.append(material)
    shader = material.node_tree.nodes["Principled BSDF"]
    shader.inputs["Base Color"].default_value = (*color[:3], 1)
    return shader


def link_node(socket, kind, output=0):
    """Return a new `ShaderNode<kind>` that feeds `socket`."""
    node = socket.id_data.nodes.new(f"ShaderNode{kind}")
    socket.id_data.links.new(node.outputs[output], socket)
    return node


def get_surface_socket(data):
    return add_material(data).id_data.get_output_node("CYCLES").inputs["Surface"]


def move_to_collection(body):
    collection = bpy.data.collections.new("spare")
    bpy.context.scene.collection.objects.unlink(body)
    collection.objects.link(body)
    return collection


def add_array(body, **settings):
    modifier = body.modifiers.new("array", "ARRAY")
    for name, value in settings.items():
        setattr(modifier, name, value)


def build_node_instances(_):
    tree = bpy.data.node_groups.new("scatter", "GeometryNodeTree")
    tree.interface.new_socket("Geometry", in_out="OUTPUT", socket_type="NodeSocketGeometry")
    kinds = ("MeshLine", "MeshGrid", "InstanceOnPoints")
    line, grid, scatter = (tree.nodes.new(f"GeometryNode{kind}") for kind in kinds)
    line.inputs["Count"].default_value, line.inputs["Offset"].default_value = 3, (2, 0, 0)
    tree.links.new(line.outputs[0], scatter.inputs["Points"])
    tree.links.new(grid.outputs[0], scatter.inputs["Instance"])
    tree.links.new(scatter.outputs[0], tree.nodes.new("NodeGroupOutput").inputs[0])
    add_plate().modifiers.new("nodes", "NODES").node_group = tree


def build_collection_instance(_):
    instancer = bpy.data.objects.new("instancer", None)
    instancer.instance_type = "COLLECTION"
    instancer.instance_collection, instancer.location = move_to_collection(add_plate()), (3, 0, 0)
    bpy.context.scene.collection.objects.link(instancer)


def build_render_only_modifier(_):
    add_array(add_plate(), show_viewport=False)


def build_viewport_only_modifier(_):
    add_array(add_plate(), show_render=False)


def build_render_subdivision(_):
    modifier = add_plate().modifiers.new("subdivision", "SUBSURF")
    modifier.subdivision_type, modifier.levels, modifier.render_levels = "SIMPLE", 0, 2


def build_shape_key(_):
    plate = add_plate()
    plate.shape_key_add()
    key = plate.shape_key_add()
    for point in key.data:
        point.co.x *= 3
    key.value = 0.5


def build_posed_armature(_):
    plate = add_plate()
    bpy.ops.object.armature_add()
    armature = bpy.context.object
    plate.vertex_groups.new(name="Bone").add(range(4), 1, "REPLACE")
    plate.modifiers.new("armature", "ARMATURE").object = armature
    armature.pose.bones["Bone"].location = (3, 0, 0)


def build_disabled_in_viewports(_):
    add_plate()
    plate = add_plate()
    plate.hide_viewport, plate.location = True, (3, 0, 0)


def build_excluded_collection(_):
    add_plate()
    bpy.context.scene.collection.children.link(move_to_collection(add_plate(3)))
    bpy.context.view_layer.layer_collection.children["spare"].exclude = True


def build_hidden_objects(_):
    add_plate()
    add_plate(3).visible_camera = False
    add_plate(6).hide_render = True
    add_plate(9).is_holdout = True
    add_material(add_plate(12).data).inputs["Alpha"].default_value = 0


def build_filled_curve(_):
    add_plate()
    bpy.ops.object.convert(target="CURVE")
    bpy.context.object.data.dimensions, bpy.context.object.data.fill_mode = "2D", "BOTH"


def build_far_from_origin(_):
    plate = add_plate(2**24)
    plate.scale = (0.25, 0.25, 1)


def build_mapping_node(_):
    image = bpy.data.images.new("stripes", 64, 1)
    image.pixels = [220 / 255, 20 / 255, 20 / 255, 1] * 32 + [20 / 255, 20 / 255, 220 / 255, 1] * 32
    image.pack()
    texture = link_node(add_material(add_plate().data).inputs["Base Color"], "TexImage")
    texture.image = image
    mapping = link_node(texture.inputs["Vector"], "Mapping")
    mapping.inputs["Scale"].default_value = (2, 1, 1)
    link_node(mapping.inputs["Vector"], "TexCoord", "UV")


def build_diffuse_bsdf(_):
    link_node(get_surface_socket(add_plate().data), "BsdfDiffuse").inputs[0].default_value = RED


def build_procedural_color(_):
    """A metal, whose colour a bake of the diffuse pass would lose."""
    shader = add_material(add_plate().data)
    shader.inputs["Metallic"].default_value = 1
    ramp = link_node(shader.inputs["Base Color"], "ValToRGB")
    ramp.color_ramp.interpolation = "CONSTANT"
    first, second = ramp.color_ramp.elements
    first.color, second.color, second.position = RED, BLUE, 0.5
    link_node(ramp.inputs[0], "TexGradient", 1)


def build_mixed_shaders(_):
    """With enough faces to be baked to their corners."""
    bpy.ops.mesh.primitive_grid_add(x_subdivisions=225, y_subdivisions=225, size=2)
    mix = link_node(get_surface_socket(bpy.context.object.data), "MixShader")
    link_node(mix.inputs[1], "BsdfDiffuse").inputs[0].default_value = RED
    link_node(mix.inputs[2], "BsdfAnisotropic").inputs[0].default_value = BLUE
    rounding = link_node(mix.inputs[0], "Math")
    rounding.operation = "ROUND"
    link_node(rounding.inputs[0], "TexGradient", 1)


def build_shared_node_group(_):
    """Two baked plates share a material, and the file is saved in Edit Mode."""
    group = bpy.data.node_groups.new("by position", "ShaderNodeTree")
    group.interface.new_socket("Shader", in_out="OUTPUT", socket_type="NodeSocketShader")
    diffuse = link_node(group.nodes.new("NodeGroupOutput").inputs[0], "BsdfDiffuse")
    mix = link_node(diffuse.inputs[0], "MixRGB")
    mix.inputs[1].default_value, mix.inputs[2].default_value = RED, BLUE
    is_right = link_node(mix.inputs[0], "Math")
    is_right.operation, is_right.inputs[1].default_value = "GREATER_THAN", 0
    link_node(link_node(is_right.inputs[0], "SeparateXYZ").inputs[0], "NewGeometry", "Position")
    left, right = add_plate(-0.5), add_plate(0.5)
    left.scale.x = right.scale.x = 0.5
    surface = get_surface_socket(left.data)
    node = surface.id_data.nodes.new("ShaderNodeGroup")
    node.node_tree = group
    surface.id_data.links.new(node.outputs[0], surface)
    right.data.materials.append(left.data.materials[0])
    bpy.ops.object.mode_set(mode="EDIT")


def build_unsupported_features(_):
    plate = add_plate()
    shader = add_material(plate.data)
    shader.inputs["Alpha"].default_value = 0.5
    image = bpy.data.images.new("lost", 1, 1)
    image.source, image.filepath = "FILE", "//lost.png"
    link_node(shader.inputs["Base Color"], "TexImage").image = image
    bpy.ops.object.pointcloud_random_add()


def build_linked_library(directory):
    library = str(directory / "wing.blend")
    wing = add_plate(3)
    bpy.context.view_layer.update()
    bpy.data.libraries.write(library, {wing})
    bpy.data.objects.remove(wing)
    with bpy.data.libraries.load(library, link=True) as (source, linked):
        linked.objects = source.objects
    bpy.context.scene.collection.objects.link(linked.objects[0])
    add_plate()


def build_side_effects(directory):
    """A driver and a compositor node, which would each write a file during a render."""
    driver = add_plate().driver_add("location", 0).driver
    driver.expression = f"len(open({str(directory / 'ran')!r}, 'w').name)"
    tree = bpy.data.node_groups.new("compositor", "CompositorNodeTree")
    bpy.context.scene.compositing_node_group = tree
    output = tree.nodes.new("CompositorNodeOutputFile")
    output.directory = str(directory / "composited")
    output.file_output_items.new("RGBA", "image")
    tree.links.new(tree.nodes.new("CompositorNodeRLayers").outputs[0], output.inputs[0])

"""The two directional lights and the environment, each in a separate light group."""

from typing import Any

import bpy
import mathutils
import numpy as np

from earthshine.blender_scenes.images import DoubleBufferedTexture
from earthshine.blender_scenes.nodes import NodeTree
from earthshine.geometry.array_ops import Array
from earthshine.imaging.environment_map import EnvironmentMap
from earthshine.randomizers.frame import Light


class DistantLight:
    def __init__(self, scene: Any, group: str) -> None:
        self._object = bpy.data.objects.new(group, bpy.data.lights.new(group, "SUN"))
        self._object.lightgroup = group
        self._object.rotation_mode = "QUATERNION"
        scene.collection.objects.link(self._object)

    def set_light(self, light: Light | None, strength: float, camera_to_world: Array) -> None:
        # At strength 1, a white Lambertian surface that faces the light has radiance 1.
        self._object.data.energy = np.pi * strength if light else 0
        if light:
            toward_light = mathutils.Vector(camera_to_world @ light.toward_light)
            self._object.rotation_quaternion = toward_light.to_track_quat("Z", "Y")
            self._object.data.angle = np.radians(light.size_deg)


class WorldEnvironment:
    def __init__(self, scene: Any, group: str, row_count: int) -> None:
        scene.world = world = bpy.data.worlds.new(group)
        world.lightgroup = group
        world.cycles.sampling_method = "NONE"  # it would take samples from the suns
        world.cycles_visibility.camera = False
        nodes = NodeTree(world.node_tree)
        self._mapping = nodes.add("Mapping", {"Vector": nodes.add("TexCoord").outputs["Generated"]})
        texture_node = nodes.add("TexEnvironment", {"Vector": self._mapping.outputs[0]})
        self._row_count = row_count
        self._texture = DoubleBufferedTexture(texture_node, row_count, 2 * row_count)
        self._emission = nodes.add("Background", {"Color": texture_node.outputs[0]})
        nodes.add("OutputWorld", {"Surface": self._emission.outputs[0]})

    def set_environment(
        self, environment_map: EnvironmentMap, strength: float, camera_to_world: Array
    ) -> None:
        self._texture.set_pixels(environment_map.render_equirectangular(self._row_count))
        world_to_environment = mathutils.Matrix((camera_to_world @ environment_map.to_camera).T)
        self._mapping.inputs["Rotation"].default_value = world_to_environment.to_euler()
        self._emission.inputs["Strength"].default_value = strength

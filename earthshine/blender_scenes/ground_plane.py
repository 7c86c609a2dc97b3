"""The textured ground plane."""

from pathlib import Path
from typing import Any

import bpy

from earthshine.blender_scenes.images import DoubleBufferedTexture
from earthshine.blender_scenes.mesh_objects import SceneObject
from earthshine.blender_scenes.nodes import NodeTree
from earthshine.geometry.pose import Pose
from earthshine.imaging.printed_textures import generate_collage
from earthshine.imaging.render_passes import UNLABELED_ID
from earthshine.imaging.textures import TEXTURE_SIDE_PX, generate_ground_texture
from earthshine.randomizers.frame import GroundPlane

HALF_EXTENT_TILES = 6
"""The distance from the plane's centre to its edge, in texture tiles."""
_COLLAGE_SIDE_TILES = 2


class GroundPlaneObject(SceneObject):
    def __init__(self, scene: Any) -> None:
        data = bpy.data.meshes.new("ground")
        corners = [
            (HALF_EXTENT_TILES * x, HALF_EXTENT_TILES * y, 0)
            for x, y in ((-1, -1), (1, -1), (1, 1), (-1, 1))
        ]
        data.from_pydata(corners, [], [range(4)])
        data.materials.append(bpy.data.materials.new("ground"))
        nodes = NodeTree(data.materials[0].node_tree)
        point = nodes.add("TexCoord").outputs["Object"]
        self._mapping = nodes.add("VectorMath", {0: point}, operation="SCALE")
        coordinates = nodes.add_vector_math("ADD", self._mapping.outputs[0], (0.5, 0.5, 0))
        texture_node = nodes.add("TexImage", {"Vector": coordinates}, extension="MIRROR")
        self._texture = DoubleBufferedTexture(texture_node, TEXTURE_SIDE_PX, TEXTURE_SIDE_PX)
        self._bsdf = nodes.add("BsdfPrincipled", {0: texture_node.outputs[0]}, distribution="GGX")
        nodes.add("OutputMaterial", {"Surface": self._bsdf.outputs[0]})
        super().__init__(scene, data)

    def set_plane(self, plane: GroundPlane, image_path: Path | None, camera_to_world: Pose) -> None:
        self.set_transform(camera_to_world @ plane.surface_to_camera, plane.tile_size, UNLABELED_ID)
        is_collage = plane.is_printed and not image_path
        self._mapping.inputs["Scale"].default_value = 1 / _COLLAGE_SIDE_TILES if is_collage else 1
        if is_collage:
            self._texture.set_pixels(generate_collage(plane.seed))
        else:
            self._texture.set_pixels(generate_ground_texture(plane.seed, image_path))
        self._bsdf.inputs["Roughness"].default_value = plane.roughness

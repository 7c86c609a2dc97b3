"""A pinhole `Camera` as a Blender camera."""

from typing import Any

import bpy
import numpy as np

from earthshine.geometry.camera import Camera
from earthshine.geometry.pose import Pose

_BLENDER_TO_OPENCV = np.diag([1.0, -1.0, -1.0, 1.0])  # Blender's camera looks along -z, y up
_SENSOR_WIDTH_MM = 36.0


class BlenderCamera:
    def __init__(self, scene: Any) -> None:
        self._render = scene.render
        self._object = scene.camera = bpy.data.objects.new("camera", bpy.data.cameras.new("camera"))
        scene.collection.objects.link(self._object)
        self._object.data.sensor_fit = "HORIZONTAL"
        self._object.data.sensor_width = _SENSOR_WIDTH_MM

    def set_camera(self, camera: Camera, camera_to_world: Pose, near: float, far: float) -> None:
        """Set the pose and intrinsics, and the `near` and `far` clip distances in metres."""
        self._object.matrix_world = (camera_to_world.matrix @ _BLENDER_TO_OPENCV).T.tolist()
        aspect = camera.fx / camera.fy
        self._render.resolution_x, self._render.resolution_y = camera.width, camera.height
        self._render.pixel_aspect_x = max(1, 1 / aspect)  # Blender requires both >= 1
        self._render.pixel_aspect_y = max(1, aspect)
        data = self._object.data
        data.lens = camera.fx * _SENSOR_WIDTH_MM / camera.width
        data.shift_x = ((camera.width - 1) / 2 - camera.cx) / camera.width
        data.shift_y = (camera.cy - (camera.height - 1) / 2) * aspect / camera.width
        data.clip_start, data.clip_end = near, far

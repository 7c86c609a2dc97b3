"""Antialiased images of posed targets from the NumPy rasterizer, which refinement does not use."""

import cv2
import numpy as np
from scipy.spatial.transform import Rotation

from earthshine import Camera, Pose
from earthshine.rasterizer.numpy_backend import rasterize_face_ids

SMALL_CAMERA = Camera(width=200, height=160, fx=330, fy=330, cx=99.5, cy=79.5)
_SUPERSAMPLING = 3
_GAMMA = 2.2
_LIGHT_DIRECTION = np.array([0.5, 0.6, 0.62])


def draw_shaded_image(target, pose, camera=SMALL_CAMERA, background=0.35, face_albedos=None):
    """Return a gamma-encoded float image (H, W). `background` is a number or such an image."""
    pinhole = camera.to_pinhole().scale_resolution(_SUPERSAMPLING)
    mesh = target.mesh
    faces = rasterize_face_ids(mesh, pose, pinhole.matrix, pinhole.width, pinhole.height)
    albedos = 1 - 0.25 * (mesh.face_parts % 2) if face_albedos is None else face_albedos
    shades = albedos * (0.4 + 0.55 * np.abs(mesh.face_normals @ pose.rotation.T @ _LIGHT_DIRECTION))
    layers = np.dstack([np.append(shades, 0)[faces], faces >= 0]).astype(np.float32)
    layers = cv2.resize(layers, (camera.width, camera.height), interpolation=cv2.INTER_AREA)
    if camera.distortion:
        grids = cv2.initInverseRectificationMap(
            camera.matrix, np.array(camera.distortion), None, camera.matrix, layers.shape[1::-1], 5
        )
        layers = cv2.remap(layers, *grids, cv2.INTER_LINEAR)
    linear = layers[..., 0] + (1 - layers[..., 1]) * background**_GAMMA
    return (linear ** (1 / _GAMMA)).astype(np.float32)


def draw_clutter(rng, camera=SMALL_CAMERA):
    """Return a float image (H, W) of overlapping triangles."""
    image = np.full((camera.height, camera.width), 0.3, np.float32)
    for center in rng.uniform(0, (camera.width, camera.height), (150, 2)):
        corners = (center + rng.normal(0, 15, (3, 2))).astype(np.int32)
        cv2.fillConvexPoly(image, corners, rng.uniform(0, 0.8))
    return cv2.GaussianBlur(image, (0, 0), 0.6)


def apply_pose_offset(pose, offset):
    """Return `pose` after a translation and a rotation vector (6,), in the camera's frame."""
    rotation = Rotation.from_rotvec(offset[3:]).as_matrix() @ pose.rotation
    return Pose(rotation, pose.translation + offset[:3])

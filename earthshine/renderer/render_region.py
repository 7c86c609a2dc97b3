"""The render region: the part of the image that contains objects."""

from collections.abc import Sequence

import numpy as np

from earthshine.geometry.array_ops import compute_bounds
from earthshine.geometry.camera import Camera
from earthshine.randomizers.frame import Frame
from earthshine.randomizers.mesh_perturbation import get_rendered_mesh
from earthshine.targets.primitives import get_primitive_mesh
from earthshine.targets.target import Target

_MIN_SIDE_PX = 4  # Blender's smallest image


def compute_render_region(
    frame: Frame, targets: Sequence[Target], max_side_px: int | None
) -> Camera:
    """Return a pinhole camera that covers the frame's objects.

    Its pixels coincide with the image's, unless `max_side_px` scales the region down.
    """
    pinhole = frame.camera.to_pinhole()
    # The frame may be composited with or without lens distortion.
    image_bounds = compute_bounds(
        np.vstack([frame.camera.compute_pinhole_bounds(), pinhole.image_bounds])
    )
    hulls = [
        instance.body_to_camera.apply(
            get_rendered_mesh(instance, targets[instance.target].mesh).hull_vertices
        )
        for instance in frame.instances
    ] + [
        distractor.body_to_camera.apply(
            distractor.radius * get_primitive_mesh(distractor.shape).hull_vertices
        )
        for distractor in frame.distractors
    ]
    points = np.vstack(hulls)
    covers_image = frame.surface or points[:, 2].min() <= 0
    low, high = (
        image_bounds
        if covers_image
        else compute_bounds(pinhole.project(points)).clip(*image_bounds)
    )
    margin = 2 + 0.01 * (high - low).max()  # for the pixel filter and the hull's subsampling
    low, high = np.array([low - margin, high + margin]).clip(*image_bounds)
    corner = np.floor(low + 0.5) - 0.5
    extent = np.ceil(high - corner - 1e-6)
    scale = min(1.0, max_side_px / extent.max()) if max_side_px else 1.0
    size = np.maximum(np.ceil(extent * scale - 1e-6), _MIN_SIDE_PX)
    return pinhole.crop_and_resize(
        np.array([corner, corner + size / scale]), int(size[0]), int(size[1])
    )

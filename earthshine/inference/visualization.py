"""Drawing estimates on their image, for visual inspection."""

from collections.abc import Sequence

import cv2
import numpy as np

from earthshine.geometry.array_ops import Array
from earthshine.geometry.camera import Camera
from earthshine.imaging.image_io import quantize_image, to_float_image
from earthshine.imaging.overlay import OVERLAY_SIDE_PX, draw_pose_overlay, normalize_contrast
from earthshine.imaging.resample import resize_image
from earthshine.methods.results import Estimate
from earthshine.targets.target import Target

_ACCEPTED_COLOR = (0.2, 0.95, 0.3)
_FLAGGED_COLOR = (1.0, 0.25, 0.2)


def draw_estimates(
    image: Array, camera: Camera, estimates: Sequence[tuple[Target, Estimate]]
) -> Array:
    """Return uint8 RGB panels in a row: the image with its boxes, then a crop of each estimate."""
    scale = OVERLAY_SIDE_PX / camera.height
    resized = resize_image(
        to_float_image(image, 3), max(1, round(camera.width * scale)), OVERLAY_SIDE_PX
    )
    overview = quantize_image(normalize_contrast(resized), 8)
    panels = []
    for target, estimate in _select_detected_estimates(estimates) or estimates[:1]:
        color = _ACCEPTED_COLOR if estimate.is_accepted else _FLAGGED_COLOR
        color_bytes = quantize_image(np.array(color), 8).tolist()
        panel = overview
        if (box := _get_estimate_box(target, estimate, camera)) is not None:
            cv2.rectangle(overview, *np.round(box * scale).astype(int).tolist(), color_bytes)
            poses = [(estimate.body_to_camera, color)] if estimate.body_to_camera else []
            panel = quantize_image(
                draw_pose_overlay(image, camera, box, target.mesh, poses), 8
            ).copy()
            panels.append(panel)
        _draw_caption(
            panel, f"{estimate.status}, confidence {estimate.confidence:.2f}", color_bytes
        )
    return np.hstack([overview, *panels])


def draw_video_frame(
    image: Array, camera: Camera, estimates: Sequence[tuple[Target, Estimate]]
) -> Array:
    """Return `draw_estimates`, padded to a constant width by a panel for each missed target."""
    blank_count = len(estimates) - len(_select_detected_estimates(estimates))
    padding = (0, 0), (0, OVERLAY_SIDE_PX * blank_count), (0, 0)
    return np.pad(draw_estimates(image, camera, estimates), padding)


def _select_detected_estimates(
    estimates: Sequence[tuple[Target, Estimate]],
) -> list[tuple[Target, Estimate]]:
    return [
        (target, estimate)
        for target, estimate in estimates
        if estimate.detection or estimate.body_to_camera
    ]


def _get_estimate_box(target: Target, estimate: Estimate, camera: Camera) -> Array | None:
    if estimate.detection:
        return estimate.detection.box
    pose = estimate.body_to_camera
    return target.project_bounding_box(pose, camera).clip(-1e6, 1e6) if pose else None


def _draw_caption(pixels: Array, text: str, color_bytes: list[int]) -> None:
    pixels[:26] //= 3
    cv2.putText(pixels, text, (8, 18), cv2.FONT_HERSHEY_SIMPLEX, 0.55, color_bytes, 1, cv2.LINE_AA)

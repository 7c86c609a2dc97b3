"""A composited image with its labels, each of which is computed on first access."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from earthshine.dataset_tools.labels import Row, parse_row_pose
from earthshine.geometry.array_ops import Array, compute_bounds, to_float32
from earthshine.geometry.camera import Camera
from earthshine.geometry.pose import Pose
from earthshine.imaging.render_passes import UNLABELED_ID, RenderPasses
from earthshine.rasterizer.numpy_backend import rasterize_face_ids
from earthshine.rasterizer.visibility import compute_visible_fraction
from earthshine.targets.target import Target


@dataclass(frozen=True)
class LabelWarp:
    """The mapping from the render region's pixels to those of the composited image."""

    passes: RenderPasses
    camera: Camera
    warp: Callable[[Array], Array]
    """Resamples a label plane from the render region to the image."""
    camera_rotation: Pose
    """From the rendered camera's axes to those of `camera`, if augmentation rotated the image."""
    visibility_mask: Array | None
    """(H, W): the pixels that augmentation did not erase. None without augmentation."""

    def warp_visible(self, plane: Array) -> Array:
        warped = self.warp(plane)
        return warped if self.visibility_mask is None else (warped.T * self.visibility_mask.T).T


class LabeledImage:
    def __init__(
        self, image: Array, label_warp: LabelWarp, rows: Sequence[Row], targets: Sequence[Target]
    ) -> None:
        self.image = image
        """(H, W, RGB or 1), in 8 or 16 bits."""
        self.camera = label_warp.camera
        self.frame: int = rows[0]["frame"]
        self._label_warp = label_warp
        self.instances = [InstanceLabels(label_warp, row, targets[row["target"]]) for row in rows]

    @cached_property
    def instance_ids(self) -> Array:
        """(H, W): 1 + the index in `instances`, or 0."""
        return self._label_warp.warp_visible(self._label_warp.passes.instances * self._labeled_mask)

    @cached_property
    def part_ids(self) -> Array:
        """(H, W): 1 + the part's index in its target, or 0."""
        return self._label_warp.warp_visible(self._label_warp.passes.parts * self._labeled_mask)

    @cached_property
    def depth(self) -> Array:
        """(H, W): metres along the optical axis, to any surface; 0 where there is none."""
        return self._label_warp.warp_visible(self._label_warp.passes.depth)

    @cached_property
    def normals(self) -> Array:
        """(H, W, 3) of the instances' triangles, in the camera's axes and facing it; else 0."""
        normals = np.zeros((*self.depth.shape, 3), np.float32)
        for instance, pixels, rays in self._list_visible_pixels():
            faces = instance.faces[pixels]
            directions = (
                instance.target.mesh.face_normals[faces] @ instance.body_to_camera.rotation.T
            )
            # A surface that Cycles hit and the rasterizer missed is taken to face the camera.
            directions[faces < 0] = (rays / np.linalg.norm(rays, axis=1, keepdims=True))[faces < 0]
            normals[pixels] = np.where(
                (directions * rays).sum(axis=1, keepdims=True) > 0, -directions, directions
            )
        return normals

    @cached_property
    def object_coordinates(self) -> Array:
        """(H, W, 3): the point on an instance that each pixel shows, in its body frame; else 0."""
        points = np.zeros((*self.depth.shape, 3), np.float32)
        for instance, pixels, rays in self._list_visible_pixels():
            points[pixels] = instance.body_to_camera.inverse().apply(
                rays * self.depth[pixels][:, None]
            )
        return points

    @property
    def _labeled_mask(self) -> Array:
        return self._label_warp.passes.instances != UNLABELED_ID

    def _list_visible_pixels(self) -> list[tuple[InstanceLabels, tuple[Array, ...], Array]]:
        visible_pixels = [
            (instance, np.nonzero(instance.visible_mask)) for instance in self.instances
        ]
        return [
            (instance, pixels, self.camera.unproject_pixels(np.stack(pixels[::-1], 1)))
            for instance, pixels in visible_pixels
        ]


class InstanceLabels:
    def __init__(self, label_warp: LabelWarp, row: Row, target: Target) -> None:
        self._label_warp = label_warp
        self._rendered_pose = parse_row_pose(row)
        self.row = row
        """The instance's row of the label table."""
        self.target = target
        self.body_to_camera = label_warp.camera_rotation @ self._rendered_pose

    @cached_property
    def keypoints(self) -> Array:
        """Pixels (K, 2). One that is behind the camera is far outside the image."""
        points = self.body_to_camera.apply(self.target.keypoints)
        behind = points[:, 2] <= 0
        points[behind] = (-1e3, -1e3, 1)
        return self._label_warp.camera.project(points)

    @cached_property
    def keypoints_in_frame(self) -> Array:
        return self._label_warp.camera.contains(self.keypoints)

    @cached_property
    def keypoints_occluded(self) -> Array:
        occluded = np.array(self.row["keypoints_occluded"])
        valid_mask = self._label_warp.visibility_mask
        if valid_mask is not None:
            columns, rows = np.ceil(self.keypoints[self.keypoints_in_frame] - 0.5).astype(int).T
            occluded[self.keypoints_in_frame] |= ~valid_mask[rows, columns]
        return occluded

    @property
    def keypoint_flags(self) -> Array:
        """(K,), as in COCO: 2 if visible, 1 if occluded, 0 if out of frame."""
        return self.keypoints_in_frame * (2 - self.keypoints_occluded)

    @cached_property
    def box(self) -> Array:
        """The amodal box (2, 2) in pixels: top left and bottom right. It may exceed the image."""
        return self.target.project_bounding_box(self.body_to_camera, self._label_warp.camera)

    @cached_property
    def visible_box(self) -> Array | None:
        """The box (2, 2) of the outer pixel edges of `visible_mask`, or None if that is empty."""
        mask = self.visible_mask
        if not mask.any():
            return None
        spans = [compute_bounds(np.flatnonzero(mask.any(axis))[:, None]) for axis in (0, 1)]
        return np.hstack(spans) + [[-0.5], [0.5]]

    @cached_property
    def visible_mask(self) -> Array:
        is_instance = self._label_warp.passes.instances == self.row["instance"] + 1
        return self._label_warp.warp_visible(is_instance.view(np.uint8)).view(bool)

    @cached_property
    def mask(self) -> Array:
        """The amodal mask (H, W): the silhouette without occlusion."""
        ids = self._label_warp.passes.instances
        if (
            self._label_warp.visibility_mask is None
            and not ((ids > 0) & (ids != self.row["instance"] + 1)).any()
        ):
            return self.visible_mask
        return (self.faces >= 0) | self.visible_mask

    @cached_property
    def visible_fraction(self) -> float:
        """The fraction of the silhouette that is neither occluded nor out of frame."""
        mesh = self.target.mesh
        camera = self._label_warp.camera
        if not self.visible_mask.any():
            return 0.0
        unoccluded_fraction = float(self.visible_mask.sum() / self.mask.sum())
        if mesh.is_in_front(self.body_to_camera) and camera.contains(self.box).all():
            return unoccluded_fraction
        return unoccluded_fraction * compute_visible_fraction(mesh, self.body_to_camera, camera)

    @cached_property
    def faces(self) -> Array:
        """(H, W): the index of the instance's nearest triangle, or -1."""
        window = self._label_warp.passes.window
        mesh = self.target.mesh
        faces = rasterize_face_ids(
            mesh, self._rendered_pose, window.matrix, window.width, window.height
        )
        return self._label_warp.warp(to_float32(faces + 1)).astype(np.int32) - 1

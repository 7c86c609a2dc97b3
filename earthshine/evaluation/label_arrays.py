"""The labels of N instances as arrays, indexable by row."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from earthshine.dataset_tools.annotations import InstanceAnnotation
from earthshine.evaluation.bop_metrics import split_rows, transform_point_columns
from earthshine.geometry.array_ops import Array, compute_bounds
from earthshine.geometry.camera import Camera
from earthshine.geometry.pose import stack_pose_matrices


@dataclass(frozen=True)
class LabelArrays:
    poses: Array
    """`body_to_camera` (N, 4, 4)."""
    written_poses: Array
    """The same, with the rotations as a BOP file gives them."""
    label_accuracy: Array
    """(N, 2): of the rotation in radians, and of the position as a fraction of the range."""
    intrinsics: Array
    """(N, 3, 3)."""
    image_bounds: Array
    """(N, 2, 2), as in `Camera.image_bounds`."""
    camera_indices: Array
    """(N,), into `cameras`."""
    cameras: Sequence[Camera]

    @classmethod
    def from_annotations(cls, annotations: Sequence[InstanceAnnotation]) -> LabelArrays:
        indices: dict[Camera, int] = {}
        rows = np.array(
            [indices.setdefault(annotation.camera, len(indices)) for annotation in annotations]
        )
        poses = stack_pose_matrices([annotation.body_to_camera for annotation in annotations])
        is_orthonormal = annotations[0].written_rotation is None
        accuracies = [annotation.label_accuracy for annotation in annotations]
        return cls(
            poses,
            poses
            if is_orthonormal
            else np.array([annotation.written_matrix for annotation in annotations]),
            np.array([(accuracy.rotation, accuracy.position) for accuracy in accuracies]),
            np.array([camera.matrix for camera in indices])[rows],
            np.array([camera.image_bounds for camera in indices])[rows],
            rows,
            list(indices),
        )

    def __getitem__(self, rows: Array) -> LabelArrays:
        arrays = {name: value[rows] for name, value in vars(self).items() if name != "cameras"}
        return replace(self, **arrays)

    @property
    def image_sizes(self) -> Array:
        """Width and height (N, 2), in pixels."""
        return self.image_bounds[:, 1] - self.image_bounds[:, 0]

    def project(self, points_camera: Array) -> Array:
        """Return the pixels (N, P, 2) of points (N, P, 3), each row through its own camera."""
        pixels = np.empty_like(points_camera[..., :2])
        in_front = points_camera.clip(min=[-np.inf, -np.inf, 1e-9])
        order = np.argsort(self.camera_indices, kind="stable")
        indices, starts = np.unique(self.camera_indices[order], return_index=True)
        for index, rows in zip(indices, np.split(order, starts)[1:], strict=True):
            pixels[rows] = self.cameras[index].project(in_front[rows])
        return pixels

    def compute_boxes(self, points_body: Array, poses: Array) -> Array:
        """Return the boxes (N, 2, 2) around `points_body` at `poses`. They may leave the image.

        Only four points of each row go through the lens model, which is what scales to 100,000
        rows. For a pinhole camera the result equals `Target.project_bounding_box`.
        """
        return compute_bounds(self.project(_find_image_extremes(points_body, poses)))

    def clip_to_image(self, pixels: Array) -> Array:
        """Return `pixels` (N, P, 2), moved to the nearest point of each row's image."""
        return pixels.clip(self.image_bounds[:, :1], self.image_bounds[:, 1:])


def _find_image_extremes(points: Array, poses: Array) -> Array:
    """Return the leftmost, topmost, rightmost and lowest points (N, 4, 3) in the camera's frame."""
    extremes = np.empty((len(poses), 4, 3))
    for rows in split_rows(len(poses), len(points)):
        transformed = transform_point_columns(poses[rows], points)
        projected = transformed[:, :2] / transformed[:, 2:].clip(min=1e-9)
        indices = np.hstack([projected.argmin(axis=2), projected.argmax(axis=2)])
        extremes[rows] = np.take_along_axis(transformed, indices[:, None], axis=2).swapaxes(1, 2)
    return extremes

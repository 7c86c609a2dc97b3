"""Coarse-to-fine refinement of a pose, by fitting the mesh's edges to the image."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import cv2
import numpy as np

from earthshine.geometry.array_ops import Array, compute_bounds, from_homogeneous
from earthshine.geometry.camera import Camera, get_normalized_image_bounds
from earthshine.geometry.pose import Pose
from earthshine.geometry.rotation_vectors import to_cross_matrices
from earthshine.refinement.edge_fit import fit_edges
from earthshine.refinement.model_edges import ModelEdges, cast_grid, find_geometric_edges
from earthshine.refinement.ray_casting import get_ray_caster
from earthshine.refinement.search_lines import build_search_lines, find_edge_candidates
from earthshine.refinement.texture_edges import find_texture_edges, list_textured_parts
from earthshine.targets.target import Target

_GRID_SIDE = 56
_MIN_LINE_COUNT = 16
_MAX_COARSE_PASS_COUNT = 3
_CONVERGED_MOTION_STEPS = 3.0
# In grid spacings. A line that passes near an occluder would find the occluder's own edge.
_OCCLUDER_MARGINS = np.array([[0, 0], [-2, 0], [2, 0], [0, -2], [0, 2]])
_MIN_SUPPORT = 0.02  # with less, the edges agree with the image no better than by chance


class Level(NamedTuple):
    """The resolution of a pass."""

    step_count: int
    """Steps of the search lines across the target."""
    min_step_px: float
    bisection_count: int
    """Each halves the error of a model edge, which starts as the spacing of the ray grid."""


COARSE_LEVEL = Level(112, 1.0, 3)
FINE_LEVEL = Level(288, 0.5, 4)


class PosedTarget(NamedTuple):
    target: Target
    body_to_camera: Pose


class PoseDistribution(NamedTuple):
    body_to_camera: Pose
    covariance: Array
    """(6, 6), of `compute_pose_offset`."""


class RefinedPose(NamedTuple):
    body_to_camera: Pose
    covariance: Array
    """(6, 6), of `compute_pose_offset`. Its inverse is the prior's information plus the edges'."""
    support: float
    """How well the mesh's edges explain the image, as a mean log-likelihood ratio against chance.

    It is 0 in a blank image, about 0 in clutter, and about 1 if every edge is visible.
    """
    center_camera: Array
    """(3,), the mesh's center in the camera's frame."""
    fine_support: float = 0.0
    """The support at the fine level, where a mesh's errors lower it more. 0 if that was not run."""
    rival_support: float = 0.0
    """The highest support of another attitude that was tried, and at least 0."""
    network_covariance: Array | None = None
    """(6, 6), of the network's pose from which this one descends, once it is calibrated."""


@dataclass(frozen=True)
class PoseRefiner:
    """Refines poses of `target` in one image, which has any bit depth and 1, 3 or 4 channels."""

    target: Target
    image: Array
    camera: Camera
    occluders: Sequence[PosedTarget] = ()
    """Other instances in the image. The edges behind them are omitted."""

    def refine_pose(self, prior: PoseDistribution) -> RefinedPose:
        """Return the posterior, which is `prior` if the image does not support the mesh."""
        return self.refine_finely(prior, self.refine_coarsely(prior))

    def refine_coarsely(self, prior: PoseDistribution) -> RefinedPose:
        """Return the result of coarse passes, which start at the prior's mean."""
        refined = self._build_result(prior, 0.0)
        for _ in range(_MAX_COARSE_PASS_COUNT):
            refined, motion = self._run_pass(prior, refined.body_to_camera, COARSE_LEVEL)
            if motion < _CONVERGED_MOTION_STEPS or refined.support < _MIN_SUPPORT:
                break
        return refined

    def refine_finely(self, prior: PoseDistribution, coarse: RefinedPose) -> RefinedPose:
        """Return `coarse` after a fine pass. It keeps its support, which tolerates mesh errors."""
        if coarse.support < _MIN_SUPPORT:
            return self._build_result(prior, coarse.support)
        fine, _ = self._run_pass(prior, coarse.body_to_camera, FINE_LEVEL)
        if fine.support < _MIN_SUPPORT:  # the image is too blurred or too noisy for this level
            return coarse
        return fine._replace(support=coarse.support, fine_support=fine.support)

    def refine_predicted_pose(self, prior: PoseDistribution, min_support: float) -> RefinedPose:
        """Return one fine pass if it converges with `min_support`, and otherwise `refine_pose`."""
        fine, motion = self._run_pass(prior, prior.body_to_camera, FINE_LEVEL)
        if motion < _CONVERGED_MOTION_STEPS and fine.support >= min_support:
            return fine._replace(fine_support=fine.support)
        return self.refine_pose(prior)

    def _run_pass(
        self, prior: PoseDistribution, pose: Pose, level: Level
    ) -> tuple[RefinedPose, float]:
        """Return the fit of the edges at `pose`, and their RMS motion in steps."""
        center = self.target.mesh.center
        pivot = pose.apply(center)
        box = self._project_visible_box(pose)
        size_px = float(np.sqrt(np.prod(box[1] - box[0]))) * self.camera.fx
        if not size_px > 1:
            return self._build_result(prior, 0.0), 0.0
        spacing = max(size_px / _GRID_SIDE, 1) / self.camera.fx
        edges = self._find_edges(pose, box, spacing, level)
        lines = build_search_lines(edges, pivot, self.camera)
        if len(lines.kinds) < _MIN_LINE_COUNT:
            return self._build_result(prior, 0.0), 0.0
        step_px = max(size_px / level.step_count, level.min_step_px)
        candidates = find_edge_candidates(self.image, self.camera, lines, step_px)
        prior_pose, prior_covariance = shift_reference_point(*prior, center)
        rotation_vector = cv2.Rodrigues(prior_pose.rotation @ pose.rotation.T)[0].ravel()
        prior_offset = np.concatenate([prior_pose.translation - pivot, rotation_vector])
        fit = fit_edges(lines, candidates, step_px, prior_offset, np.linalg.inv(prior_covariance))
        moved = Pose(cv2.Rodrigues(fit.offset[3:])[0] @ pose.rotation, pivot + fit.offset[:3])
        motion = float(np.sqrt(np.square(lines.jacobians @ fit.offset).mean())) / step_px
        posterior = shift_reference_point(moved, fit.covariance, -center)
        return self._build_result(posterior, fit.support), motion

    def _build_result(self, distribution: PoseDistribution, support: float) -> RefinedPose:
        center_camera = distribution.body_to_camera.apply(self.target.mesh.center)
        return RefinedPose(*distribution, support, center_camera)

    def _project_visible_box(self, pose: Pose) -> Array:
        """Return the mesh's box (2, 2) within the image, in normalized image coordinates."""
        image_bounds = get_normalized_image_bounds(self.camera)
        hull_points = pose.apply(self.target.mesh.hull_vertices)
        if hull_points[:, 2].min() <= 0:
            return image_bounds
        return compute_bounds(from_homogeneous(hull_points)).clip(*image_bounds)

    def _find_edges(self, pose: Pose, box: Array, spacing: float, level: Level) -> ModelEdges:
        caster = get_ray_caster(self.target.mesh)
        grid = cast_grid(caster, pose, box, spacing)
        edges = find_geometric_edges(caster, pose, grid, level.bisection_count)
        if list_textured_parts(self.target) and (
            texture_edges := find_texture_edges(self.target, caster, pose, grid)
        ):
            edges = ModelEdges(*map(np.concatenate, zip(edges, texture_edges, strict=True)))
        for target, occluder_pose in self.occluders:
            coordinates = from_homogeneous(edges.points) + _OCCLUDER_MARGINS[:, None] * spacing
            hits = get_ray_caster(target.mesh).cast_rays(occluder_pose, coordinates.reshape(-1, 2))
            depths = hits.depths.reshape(len(_OCCLUDER_MARGINS), -1).min(axis=0)
            edges = edges.select_points(depths >= edges.points[:, 2])
        return edges


def shift_reference_point(pose: Pose, covariance: Array, point: Array) -> PoseDistribution:
    """Return `pose` and its `covariance` (6, 6) with the body's origin moved to `point` (3,)."""
    lever_arm = pose.rotation @ point
    jacobian = np.eye(6)
    jacobian[:3, 3:] = -to_cross_matrices(lever_arm)
    shifted = Pose(pose.rotation, pose.translation + lever_arm)
    return PoseDistribution(shifted, jacobian @ covariance @ jacobian.T)

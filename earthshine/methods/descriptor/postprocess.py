"""Class and attitude from the templates that are nearest to a crop's descriptor."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.spatial.transform import Rotation

from earthshine.geometry.array_ops import Array
from earthshine.geometry.camera import Camera
from earthshine.geometry.crop_camera import CropCameras
from earthshine.geometry.pnp import PoseSolution, PoseSolverError
from earthshine.geometry.symmetry import Symmetry
from earthshine.methods.image_boxes import quantize_box
from earthshine.methods.inference_settings import InferenceSettings
from earthshine.methods.keypoint_solver import make_crop_cameras
from earthshine.methods.model_runner import CropRequest, ModelRunner
from earthshine.methods.search import Region, SolverResult
from earthshine.methods.translation_from_box import (
    approximate_pose_covariance,
    fit_translation_to_box,
)

_ROLL_ANGLES = np.arange(12) * np.pi / 6
_RECROP_ROLL_ANGLES = _ROLL_ANGLES + _ROLL_ANGLES[1] / 2
_UNIT_CIRCLE_POINTS = np.array(
    [(np.cos(angle), np.sin(angle)) for angle in np.arange(24) * np.pi / 12]
)
_MIN_CLUSTER_TRACE = 1 + 2 * np.cos(np.radians(30))  # of the rotation between two cluster members
_SYMMETRY_STEPS_PER_REVOLUTION = 120
_MIN_ROTATION_STD_RAD = np.radians(3)


class NearestTemplates(NamedTuple):
    """The N templates that match the crops of one region."""

    descriptor: Array
    """(D,), of the first crop."""
    classes: Array
    """(N,) target indices."""
    rotations: Array
    """(N, 3, 3), from the body's axes to the camera's."""


def solve_regions(
    model: ModelRunner, regions: Sequence[Region], settings: InferenceSettings
) -> list[SolverResult]:
    """A `SolveFunction`. A second pass crops around the first pose, which frames it better."""
    initial_matches = _match_crops(
        model,
        [
            search.build_request(_crop_box(search.image.camera, box, model.size))
            for search, box in regions
        ],
    )
    results: list[SolverResult] = []
    requests: dict[int, CropRequest] = {}
    for index, (region, matches) in enumerate(zip(regions, initial_matches, strict=True)):
        search = region.search
        if np.bincount(matches.classes).argmax() != search.target_index:
            results.append(PoseSolverError("the nearest templates are of another target"))
            continue
        solution = _solve_pose_from_matches(region, [matches])
        results.append(solution)
        if search.reserve_pass():
            hull_points = solution.body_to_camera.apply(search.target.mesh.hull_vertices)
            crops = make_crop_cameras(hull_points, model.size, _RECROP_ROLL_ANGLES)
            requests[index] = search.build_request(crops)
    for index, matches in zip(requests, _match_crops(model, [*requests.values()]), strict=True):
        results[index] = _solve_pose_from_matches(regions[index], [initial_matches[index], matches])
    return results


def find_nearest_templates(
    model: ModelRunner, image: Array, camera: Camera, box: Array
) -> NearestTemplates:
    """Return the matches of `box` (2, 2), at all roll angles."""
    return _match_crops(model, [CropRequest(image, camera, _crop_box(camera, box, model.size))])[0]


def _crop_box(camera: Camera, box: Array, crop_size: int) -> CropCameras:
    """Frame the inscribed ellipse, since a rotated box would give wider crops than training's."""
    box = quantize_box(box)
    ellipse = box.mean(axis=0) + np.ptp(box, axis=0) / 2 * _UNIT_CIRCLE_POINTS
    return make_crop_cameras(camera.unproject_pixels(ellipse), crop_size, _ROLL_ANGLES)


def _match_crops(model: ModelRunner, requests: Sequence[CropRequest]) -> list[NearestTemplates]:
    matches = []
    for request, outputs in zip(requests, model.run_on_crops(requests), strict=True):
        crop_to_camera = request.crops.rotation.swapaxes(1, 2)
        rotations = (crop_to_camera[:, None] @ outputs["rotations"]).reshape(-1, 3, 3)
        classes = outputs["classes"].ravel().astype(int)
        matches.append(NearestTemplates(outputs["descriptors"][0], classes, rotations))
    return matches


def _solve_pose_from_matches(region: Region, matches: Sequence[NearestTemplates]) -> PoseSolution:
    """Return the mean attitude of the largest cluster, at the position that fills the box."""
    search, mesh = region.search, region.search.target.mesh
    classes = np.concatenate([match.classes for match in matches])
    rotations = np.concatenate([match.rotations for match in matches])
    cluster, runner_up_size = find_largest_rotation_cluster(
        rotations[classes == search.target_index], search.target.symmetry
    )
    mean = cluster.mean()
    rms_angle = np.sqrt(np.mean((cluster * mean.inv()).magnitude() ** 2))
    rotation_std = max(_MIN_ROTATION_STD_RAD, rms_angle / 3)
    pose = fit_translation_to_box(mesh, mean.as_matrix(), search.image.camera, region.box)
    distance = np.linalg.norm(pose.apply(mesh.center))
    covariance = approximate_pose_covariance(
        pose, rotation_std * mesh.radius, rotation_std * distance / 3, rotation_std
    )
    inlier_ratio = len(cluster) / len(classes)
    return PoseSolution(pose, covariance, inlier_ratio, 1 - runner_up_size / len(cluster))


def find_largest_rotation_cluster(rotations: Array, symmetry: Symmetry) -> tuple[Rotation, int]:
    """Return the largest cluster of `rotations` (N, 3, 3), and the size of the next largest.

    Each member is replaced by its symmetry-equivalent rotation nearest to the cluster's center.
    """
    symmetry_rotations = symmetry.sample_transforms(_SYMMETRY_STEPS_PER_REVOLUTION)[:, :3, :3]
    equivalents = rotations[:, None] @ symmetry_rotations
    traces = np.einsum("aij,bsij->abs", rotations, equivalents, optimize=True)
    is_neighbor = traces.max(axis=2) > _MIN_CLUSTER_TRACE
    center_index = is_neighbor.sum(axis=1).argmax()
    is_member = is_neighbor[center_index]
    runner_up_size = is_neighbor[~is_member][:, ~is_member].sum(axis=1).max(initial=0)
    members = equivalents[is_member, traces[center_index, is_member].argmax(axis=1)]
    return Rotation.from_matrix(members), int(runner_up_size)

"""Per-instance errors of estimated poses, as the columns of frames.csv.

Row i of the estimates (N, 4, 4) is compared with row i of the ground truth. An estimate is NaN
where there is no pose.
"""

import numpy as np

from earthshine.evaluation.bop_metrics import compute_add_or_add_s, compute_mspd, compute_mssd
from earthshine.evaluation.ground_truth import TargetGroundTruth
from earthshine.evaluation.label_arrays import LabelArrays
from earthshine.geometry.array_ops import Array, compute_box_iou, normalize_vectors
from earthshine.geometry.pose import transform_points
from earthshine.geometry.pose_errors import (
    FAILURE_POSE_ERROR,
    compute_axis_errors,
    compute_pose_offsets,
    compute_speed_terms,
    find_closest_symmetric_poses,
)
from earthshine.geometry.symmetry import Symmetry
from earthshine.geometry.viewpoint import compute_azimuths_and_elevations, compute_camera_positions
from earthshine.methods.confidence_calibration import compute_squared_mahalanobis
from earthshine.targets.model_points import ModelPoints

# COCO's kappa, as a fraction of the box's mean side. COCO's values for joints are 0.05 to 0.21.
_OKS_KAPPA = 0.1

Columns = dict[str, Array]


def measure_pose_errors(
    ground_truth: TargetGroundTruth,
    labels: LabelArrays,
    estimates: Array,
    true_boxes: Array,
    boxes: Array,
) -> tuple[Columns, Array]:
    """Return the errors by which poses are matched, and the `compute_pose_offsets` (N, 6).

    `true_boxes` and `boxes` are (N, 2, 2). They are not used if `ground_truth` has no target.
    """
    estimates, has_pose = _fill_missing(estimates, labels)
    closest = find_closest_symmetric_poses(estimates, labels.poses, ground_truth.symmetry)
    offsets = compute_pose_offsets(estimates, closest)
    center = ground_truth.target.mesh.center if ground_truth.target else np.zeros(3)
    viewpoints = (
        compute_camera_positions(estimates, center),
        compute_camera_positions(closest, center),
    )
    columns = {"range_m": np.linalg.norm(labels.poses[:, :3, 3], axis=1)}
    columns |= _compute_pose_error_columns(offsets, labels, has_pose)
    columns |= _compute_viewpoint_error_columns(*viewpoints, has_pose)
    if ground_truth.target:
        columns["box_iou"] = compute_box_iou(
            labels.clip_to_image(true_boxes), labels.clip_to_image(boxes)
        )
        estimated_pixels, true_pixels = (
            labels.project(transform_points(poses, ground_truth.target.keypoints))
            for poses in (estimates, closest)
        )
        columns |= _measure_keypoint_errors(
            labels, estimated_pixels, true_pixels, true_boxes, has_pose
        )
    return columns, offsets


def measure_axis_errors(symmetry: Symmetry, labels: LabelArrays, estimates: Array) -> Columns:
    """Return the longitudinal and lateral axis errors in degrees; 180 with no pose."""
    estimates, has_pose = _fill_missing(estimates, labels)
    longitudinal, lateral = np.where(
        has_pose, np.degrees(compute_axis_errors(estimates, labels.poses, symmetry)), 180
    )
    return {"longitudinal_deg": longitudinal, "lateral_deg": lateral}


def measure_surface_errors(
    model_points: ModelPoints, labels: LabelArrays, estimates: Array, limits: Array | None = None
) -> Array:
    """Return (N, 3): ADD(-S) and MSSD in metres, and MSPD in pixels; infinite with no pose.

    An error over its entry in `limits` (3,) may be a lower bound, which is much faster.
    """
    add_limit, mssd_limit, mspd_limit = np.full(3, np.inf) if limits is None else limits
    errors = np.full((len(estimates), 3), np.inf)
    has_pose = np.isfinite(estimates).all(axis=(1, 2))
    poses = estimates[has_pose], labels.written_poses[has_pose]
    errors[has_pose, 0] = compute_add_or_add_s(model_points, *poses, add_limit)
    errors[has_pose, 1] = compute_mssd(model_points, *poses, mssd_limit)
    errors[has_pose, 2] = compute_mspd(
        model_points, *poses, labels.intrinsics[has_pose], mspd_limit
    )
    return errors


def measure_mahalanobis_errors(offsets: Array, covariances: Array) -> Array:
    """Return squared distances (N,) of `offsets` (N, 6); NaN for an absent or singular matrix."""
    distances = np.full(len(offsets), np.nan)
    is_usable = np.isfinite(covariances).all(axis=(1, 2))
    is_usable[is_usable] = np.linalg.det(covariances[is_usable]) > 0
    distances[is_usable] = compute_squared_mahalanobis(offsets[is_usable], covariances[is_usable])
    return distances


def _fill_missing(estimates: Array, labels: LabelArrays) -> tuple[Array, Array]:
    """Return the estimates with the true pose substituted for NaN, and the mask of valid ones."""
    has_pose = np.isfinite(estimates).all(axis=(1, 2))
    return np.where(has_pose[:, None, None], estimates, labels.poses), has_pose


def _measure_keypoint_errors(
    labels: LabelArrays,
    estimated_pixels: Array,
    true_pixels: Array,
    true_boxes: Array,
    has_pose: Array,
) -> Columns:
    distances = np.linalg.norm(estimated_pixels - true_pixels, axis=2)
    variances = _OKS_KAPPA**2 * np.ptp(true_boxes, axis=1).prod(axis=1, keepdims=True)
    # As in COCO, keypoints outside the image have no label. An instance with none still counts.
    is_labeled = (labels.clip_to_image(true_pixels) == true_pixels).all(axis=2)
    is_labeled |= ~is_labeled.any(axis=1, keepdims=True)
    # A keypoint near the camera's plane has an unbounded error, so clip at that of a missing pose.
    diagonals = np.linalg.norm(labels.image_sizes, axis=1)
    return {
        "keypoint_px": np.minimum(np.where(has_pose, distances.mean(axis=1), np.inf), diagonals),
        "oks": has_pose * np.exp(-(distances**2) / (2 * variances)).mean(axis=1, where=is_labeled),
    }


def _compute_pose_error_columns(offsets: Array, labels: LabelArrays, has_pose: Array) -> Columns:
    """With no pose, the errors are π and the range."""
    translation_errors = offsets[:, :3]
    positions = labels.poses[:, :3, 3]
    ranges = np.linalg.norm(positions, axis=1)
    line_of_sight = normalize_vectors(positions)
    failure_terms = FAILURE_POSE_ERROR.rotation, FAILURE_POSE_ERROR.position
    terms = np.where(has_pose[:, None], compute_speed_terms(offsets, ranges), failure_terms)
    rotation, position = terms.T
    rotation_score, position_score = (terms * (terms >= labels.label_accuracy)).T
    return {
        "speed_score": rotation_score + position_score,
        "speed_score_raw": rotation + position,
        "rotation_score": rotation_score,
        "position_score": position_score,
        "rotation_deg": np.degrees(rotation),
        "position_m": position * ranges,
        "along_m": np.where(
            has_pose, np.abs((translation_errors * line_of_sight).sum(axis=1)), ranges
        ),
        "across_m": np.where(
            has_pose, np.linalg.norm(np.cross(translation_errors, line_of_sight), axis=1), ranges
        ),
    }


def _compute_viewpoint_error_columns(estimated: Array, true: Array, has_pose: Array) -> Columns:
    """Compare the camera's `estimated` and `true` positions (N, 3) in the body frame."""
    azimuth, elevation = np.abs(
        np.subtract(
            compute_azimuths_and_elevations(estimated), compute_azimuths_and_elevations(true)
        )
    )
    ratio = np.linalg.norm(estimated, axis=1) / np.linalg.norm(true, axis=1)
    return {
        "azimuth_deg": np.where(
            has_pose, np.degrees(np.minimum(azimuth, 2 * np.pi - azimuth)), 180
        ),
        "elevation_deg": np.where(has_pose, np.degrees(elevation), 180),
        "distance_share": np.where(has_pose, np.abs(ratio - 1), 1),
    }

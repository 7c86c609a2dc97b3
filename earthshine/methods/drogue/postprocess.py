"""Detection of the port in a single image, and the position in meters that its ellipse gives."""

from collections.abc import Iterator, Sequence

import numpy as np
from scipy.special import expit

from earthshine.geometry.array_ops import Array, normalize_vectors
from earthshine.geometry.camera import Camera
from earthshine.geometry.crop_camera import CropCameras
from earthshine.geometry.pnp import PoseSolution, PoseSolverError
from earthshine.geometry.pose import Pose
from earthshine.geometry.viewpoint import compute_viewpoint_rotation
from earthshine.imaging.image_io import to_float_image
from earthshine.methods.drogue.blob_detection import Blob, detect_dark_blobs
from earthshine.methods.drogue.ellipse_fit import Ellipse, fit_port_ellipse
from earthshine.methods.drogue.port_geometry import PORT_MARGIN, Port, find_port
from earthshine.methods.inference_settings import InferenceSettings
from earthshine.methods.model_runner import CropRequest, ModelRunner
from earthshine.methods.results import Detection
from earthshine.methods.search import (
    DetectionRound,
    Region,
    Search,
    SolverResult,
    iter_detection_rounds,
)
from earthshine.methods.translation_from_box import approximate_pose_covariance

MIN_SVM_MARGIN = 1
# The standard deviation of a fitted radius is the sum of a constant and a fraction of the radius.
_EDGE_STD_PX = 0.1
_EDGE_STD_FRACTION = 0.01
_TILT_STD_RAD = np.radians(10)


def find_instances(
    classifier: ModelRunner, searches: Sequence[Search], settings: InferenceSettings
) -> Iterator[DetectionRound]:
    """A `FindFunction` whose detections carry their poses."""
    return iter_detection_rounds(
        {search: _iter_detections(classifier, search) for search in searches}
    )


def solve_regions(
    classifier: ModelRunner, regions: Sequence[Region], settings: InferenceSettings
) -> list[SolverResult]:
    """A `SolveFunction`. A box only selects among the ports in the whole image."""
    return [_solve_region(classifier, region) for region in regions]


def _iter_detections(classifier: ModelRunner, search: Search) -> Iterator[Detection]:
    for margin, _, solution in _iter_port_solutions(classifier, search):
        yield Detection(search.project_box(solution.body_to_camera), expit(2 * margin), solution)


def _solve_region(classifier: ModelRunner, region: Region) -> SolverResult:
    for _, ellipse, solution in _iter_port_solutions(classifier, region.search):
        if ((region.box[0] < ellipse.center) & (ellipse.center < region.box[1])).all():
            return solution
    return PoseSolverError("no dark, round port is in the box")


def _iter_port_solutions(
    classifier: ModelRunner, search: Search
) -> Iterator[tuple[float, Ellipse, PoseSolution]]:
    port = find_port(search.target, classifier.settings["part"])
    image, camera = search.image.pixels, search.image.camera
    for margin, ellipse in detect_ports(classifier, image, camera, search.target_index):
        yield margin, ellipse, solve_pose_from_ellipse(ellipse, port, camera)


def detect_ports(
    classifier: ModelRunner, image: Array, camera: Camera, target_index: int
) -> list[tuple[float, Ellipse]]:
    """Return the SVM margin and the ellipse of each port, by descending margin."""
    gray_image = to_float_image(image, 1)
    fits = (fit_port_ellipse(gray_image, blob) for blob in detect_dark_blobs(gray_image))
    ellipses = list(filter(None, fits))
    blobs = [ellipse.blob for ellipse in ellipses]
    margins = _compute_svm_margins(classifier, gray_image, camera, blobs, target_index)
    ports = [pair for pair in zip(margins, ellipses, strict=True) if pair[0] > MIN_SVM_MARGIN]
    return sorted(ports, key=lambda pair: -pair[0])


def compute_svm_margin(
    classifier: ModelRunner, image: Array, camera: Camera, blob: Blob, target_index: int
) -> float:
    """Return the classifier's margin for `blob`, which is positive for a port."""
    return _compute_svm_margins(classifier, image, camera, [blob], target_index)[0]


def _compute_svm_margins(
    classifier: ModelRunner, image: Array, camera: Camera, blobs: Sequence[Blob], target_index: int
) -> list[float]:
    requests = []
    for blob in blobs:
        rays = camera.unproject_box_corners(blob.box)
        crop = CropCameras.from_bounding_points(
            rays, classifier.size, np.array([PORT_MARGIN]), np.zeros(1)
        )
        requests.append(CropRequest(image, camera, crop, target_index))
    return [float(outputs["margins"][0]) for outputs in classifier.run_on_crops(requests)]


def solve_pose_from_ellipse(ellipse: Ellipse, port: Port, camera: Camera) -> PoseSolution:
    """Return the pose whose range comes from the major axis, which a tilt does not shorten.

    The ellipse does not determine the direction of the tilt, so the port is assumed to face the
    camera.
    """
    axis_endpoints = ellipse.center + np.vstack([ellipse.axes, -ellipse.axes])
    rays = normalize_vectors(camera.unproject_pixels(axis_endpoints))
    line_of_sight = normalize_vectors(rays.sum(axis=0))
    half_angle_sine = np.linalg.norm(rays[:2] - rays[2:], axis=1).max() / 2
    distance = port.radius * np.sqrt(1 - half_angle_sine**2) / half_angle_sine
    rotation = compute_viewpoint_rotation(port.axis, 0, line_of_sight)
    pose = Pose(rotation, distance * line_of_sight - rotation @ port.center)
    relative_std = _EDGE_STD_FRACTION + _EDGE_STD_PX / ellipse.blob.radius
    covariance = approximate_pose_covariance(
        pose, relative_std * port.radius, relative_std * distance, _TILT_STD_RAD
    )
    return PoseSolution(pose, covariance, ellipse.inlier_ratio, score_margin=1, has_attitude=False)

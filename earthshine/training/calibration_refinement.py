"""The second stage of calibration: refining the held-out poses from their calibrated priors."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from earthshine.geometry.pnp import PoseSolution
from earthshine.geometry.pose import Pose
from earthshine.imaging.resample import compute_pixel_region, resize_image
from earthshine.inference.refinement_stage import check_embree, refine_network_pose
from earthshine.methods.confidence_calibration import ConfidenceCalibration, RefinementCalibration
from earthshine.methods.search import CameraImage
from earthshine.targets.target import Target
from earthshine.training.calibration_fit import CalibrationSample, fit_refinement_calibration

_CROP_MARGIN = 0.25  # on each side, as a fraction of the box's longer side
_MAX_CROP_SIDE_PX = 900


@dataclass(frozen=True)
class HeldOutInstance:
    """A network's solution, with what refining and scoring it needs."""

    target: Target
    crop: CameraImage
    """The image around the solution. Whole images would take too much memory."""
    true_poses: Sequence[Pose]
    """Of all the target's instances in the image."""
    sample: CalibrationSample

    @classmethod
    def create(
        cls,
        target: Target,
        image: CameraImage,
        solution: PoseSolution,
        true_poses: Sequence[Pose],
        tolerances: ConfidenceCalibration,
    ) -> Self:
        crop = _crop_around_pose(image, target, solution.body_to_camera)
        return cls(
            target, crop, true_poses, _match_sample(solution, target, true_poses, tolerances)
        )


def add_refinement_calibration(
    calibration: ConfidenceCalibration, instances: Sequence[HeldOutInstance]
) -> ConfidenceCalibration:
    """Return `calibration` with a fit for refined poses, if refinement lowers the median error."""
    instances = [item for item in instances if item.sample.solution.has_attitude]
    if calibration.failure or not instances or not check_embree():
        return calibration
    samples, features, supports = [], [], []
    for instance in instances:
        estimate = calibration.score_solution(instance.sample.solution)
        refined = refine_network_pose(estimate, instance.target, instance.crop)
        solution = replace(
            instance.sample.solution,
            body_to_camera=refined.body_to_camera,
            covariance=refined.covariance,
            centroid_camera=refined.center_camera,
        )
        samples.append(_match_sample(solution, instance.target, instance.true_poses, calibration))
        supports.append(refined.support)
        features.append(
            RefinementCalibration.compute_confidence_features(estimate.confidence, refined)
        )
    error_before, error_after = (
        np.median([sample.compute_relative_error(calibration) for sample in group])
        for group in ([instance.sample for instance in instances], samples)
    )
    if error_after > error_before:
        return calibration
    refinement = fit_refinement_calibration(
        samples, np.array(features), np.array(supports), calibration
    )
    return calibration.model_copy(update={"refinement": refinement})


def _match_sample(
    solution: PoseSolution,
    target: Target,
    true_poses: Sequence[Pose],
    tolerances: ConfidenceCalibration,
) -> CalibrationSample:
    """Return the sample of the true pose that is nearest to `solution`."""
    samples = (CalibrationSample.create(solution, pose, target.symmetry) for pose in true_poses)
    return min(samples, key=lambda sample: sample.compute_relative_error(tolerances))


def _crop_around_pose(image: CameraImage, target: Target, pose: Pose) -> CameraImage:
    box = target.project_bounding_box(pose, image.camera)
    margin = _CROP_MARGIN * np.ptp(box, axis=0).max()
    box, slices = compute_pixel_region(box + [[-margin], [margin]], image.camera)
    size = box[1] - box[0]
    width, height = np.ceil(size * min(1, _MAX_CROP_SIDE_PX / size.max())).astype(int).tolist()
    pixels = resize_image(image.pixels[slices], width, height)
    return CameraImage(pixels, image.camera.crop_and_resize(box, width, height))

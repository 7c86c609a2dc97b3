"""Choosing among rival attitudes by their edge support."""

from collections.abc import Sequence
from itertools import islice

import numpy as np

from earthshine.geometry.pnp import is_distinct_attitude
from earthshine.geometry.pose import Pose
from earthshine.refinement.refiner import (
    PoseDistribution,
    PoseRefiner,
    RefinedPose,
    shift_reference_point,
)
from earthshine.targets.mesh import Mesh
from earthshine.targets.target import Target

_MAX_RIVAL_COUNT = 2
# Added to a rival's prior, since the pose that it derives from is fitted to the wrong features.
_RIVAL_POSITION_STD = 0.06  # in radii
_RIVAL_ROTATION_STD_RAD = 0.05
_CONCLUSIVE_SUPPORT = 0.5  # a flipped pose rarely reaches it
_MIN_SUPPORT_GAIN = 0.15  # for a rival to replace the network's pose
_KEYPOINT_TOLERANCE = 0.15  # in radii
_MIN_FLIP_AGREEMENT = 0.5
_ANCHOR_COUNT = 3  # a flip's translation maps one of the first keypoints onto any keypoint


def refine_best_attitude(
    refiner: PoseRefiner, prior: PoseDistribution, rivals: Sequence[Pose], is_trusted: bool
) -> RefinedPose:
    """Return the refinement of `prior`, or of a rival that the image supports clearly better.

    The rivals are the solver's `rivals` and the target's near-symmetric flips. They are skipped if
    the network's pose `is_trusted` and the image supports it conclusively.
    """
    trials = [(prior, refiner.refine_coarsely(prior))]
    if not is_trusted or trials[0][1].support < _CONCLUSIVE_SUPPORT:
        flips = [prior.body_to_camera @ flip for flip in list_flips(refiner.target)]
        tried_poses = [trials[0][1].body_to_camera]
        symmetry = refiner.target.symmetry
        distinct_poses = (
            pose
            for pose in (*rivals[:1], *flips, *rivals[1:])
            if all(is_distinct_attitude(pose, tried, symmetry) for tried in tried_poses)
        )
        for pose in islice(distinct_poses, _MAX_RIVAL_COUNT):
            tried_poses.append(pose)
            rival_prior = _move_prior(prior, pose, refiner.target.mesh)
            trials.append((rival_prior, refiner.refine_coarsely(rival_prior)))
    scores = [refined.support for _, refined in trials]
    scores[0] += _MIN_SUPPORT_GAIN
    best_prior, best = trials.pop(int(np.argmax(scores)))
    rival_supports = [
        refined.support
        for _, refined in trials
        if is_distinct_attitude(
            refined.body_to_camera, best.body_to_camera, refiner.target.symmetry
        )
    ]
    refined = refiner.refine_finely(best_prior, best)
    return refined._replace(rival_support=max([0.0, *rival_supports]))


def list_flips(target: Target) -> list[Pose]:
    """Return the half turns about the body's axes that map most keypoints near other keypoints.

    Those are the poses that a network confuses. They are ordered by decreasing agreement.
    """
    keypoints, tolerance = target.keypoints, _KEYPOINT_TOLERANCE * target.mesh.radius
    scores = {}
    for axis in np.eye(3):
        rotation = np.diag(2 * axis - 1)
        turned = keypoints @ rotation
        translations = (keypoints[:, None] - turned[:_ANCHOR_COUNT]).reshape(-1, 3)
        offsets = (turned + translations[:, None])[:, :, None] - keypoints
        squared_distances = np.square(offsets).sum(axis=-1).min(axis=-1) / tolerance**2
        agreements = (1 / (1 + squared_distances)).mean(axis=1)
        scores[Pose(rotation, translations[agreements.argmax()])] = agreements.max()
    flips = sorted(scores, key=scores.__getitem__, reverse=True)
    return [flip for flip in flips if scores[flip] > _MIN_FLIP_AGREEMENT]


def _move_prior(prior: PoseDistribution, pose: Pose, mesh: Mesh) -> PoseDistribution:
    """Return a prior at `pose`, with a wider covariance of the mesh's center."""
    _, covariance = shift_reference_point(*prior, mesh.center)
    stds = np.repeat([_RIVAL_POSITION_STD * mesh.radius, _RIVAL_ROTATION_STD_RAD], 3)
    covariance = covariance + np.diag(stds**2)
    centered = Pose(pose.rotation, pose.apply(mesh.center))
    return shift_reference_point(centered, covariance, -mesh.center)

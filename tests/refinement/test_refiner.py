"""`PoseRefiner` on rasterized images with a known pose."""

import gc
import weakref
from dataclasses import replace

import cv2
import numpy as np
import pytest
import trimesh
from helpers import (
    CAMERAS,
    KNOWN_POSE,
    make_sphere_target,
    make_target_from_shape,
    make_translation_pose,
)
from shaded_images import SMALL_CAMERA, apply_pose_offset, draw_clutter, draw_shaded_image

import earthshine
from earthshine import Pose
from earthshine.geometry.pose_errors import compute_pose_error, compute_pose_offset
from earthshine.imaging.image_io import quantize_image
from earthshine.methods.confidence_calibration import compute_squared_mahalanobis
from earthshine.refinement.refiner import PoseDistribution, PosedTarget, PoseRefiner
from earthshine.refinement.rival_attitudes import refine_best_attitude
from earthshine.targets.mesh import PartAppearance

PRIOR_STDS = np.array([0.03, 0.03, 0.15, 0.04, 0.04, 0.04])
PRIOR_OFFSET = PRIOR_STDS * [1, -1, 1, -1, 1, 1]
SPHERE_POSE = make_translation_pose([0.1, 0, 7])


def make_prior(truth):
    return PoseDistribution(apply_pose_offset(truth, PRIOR_OFFSET), np.diag(PRIOR_STDS**2))


def refine_from_prior(target, image, truth=KNOWN_POSE, camera=SMALL_CAMERA, occluders=()):
    return PoseRefiner(target, image, camera, occluders).refine_pose(make_prior(truth))


def compute_error(refined, target, truth=KNOWN_POSE):
    return compute_pose_error(refined.body_to_camera, truth, target.symmetry)


@pytest.fixture(scope="module")
def image(boxsat):
    return draw_shaded_image(boxsat, KNOWN_POSE)


@pytest.mark.parametrize("name", CAMERAS)
def test_refinement_converges_in_clutter_through_any_camera(boxsat, name):
    camera = CAMERAS[name].scale_resolution(0.5)
    truth = Pose(KNOWN_POSE.rotation, np.array([0.9, -0.7, 7]))
    image = draw_shaded_image(boxsat, truth, camera, draw_clutter(np.random.default_rng(0), camera))
    refined = refine_from_prior(boxsat, image, truth, camera)
    assert compute_error(make_prior(truth), boxsat, truth).speed_score > 0.08
    assert compute_error(refined, boxsat, truth).speed_score < 0.01
    assert refined.support > 0.5
    offset = compute_pose_offset(refined.body_to_camera, truth, boxsat.symmetry)
    assert 0.1 < compute_squared_mahalanobis(offset, refined.covariance) < 30


@pytest.mark.parametrize("channel_count", [1, 3, 4])
@pytest.mark.parametrize("dtype", ["uint8", "uint16", "int16", "float64"])
def test_refinement_takes_any_pixel_format(boxsat, image, dtype, channel_count):
    white_level = 1 if dtype == "float64" else np.iinfo(dtype).max
    pixels = (np.dstack([image] * channel_count) * white_level).astype(dtype)
    assert compute_error(refine_from_prior(boxsat, pixels), boxsat).speed_score < 0.01


def test_large_image_is_downsampled_without_an_offset(boxsat):
    camera = SMALL_CAMERA.scale_resolution(2)
    image = cv2.resize(draw_shaded_image(boxsat, KNOWN_POSE, camera), None, fx=5, fy=5)
    refined = refine_from_prior(boxsat, quantize_image(image, 8), camera=camera.scale_resolution(5))
    assert compute_error(refined, boxsat).speed_score < 0.005


@pytest.mark.parametrize("content", ["blank", "noise", "clutter"])
def test_image_without_the_target_has_no_support(boxsat, content):
    rng = np.random.default_rng(0)
    images = {
        "blank": lambda: np.zeros((160, 200)),
        "noise": lambda: rng.normal(0.2, 0.05, (160, 200)),
        "clutter": lambda: draw_clutter(rng),
    }
    results = [refine_from_prior(boxsat, images[content]()) for _ in range(3)]
    assert max(refined.support for refined in results) < 0.15
    if content == "blank":
        prior = make_prior(KNOWN_POSE)
        assert np.array_equal(results[0].body_to_camera.matrix, prior.body_to_camera.matrix)
        assert np.array_equal(results[0].covariance, prior.covariance)


@pytest.mark.parametrize("position", [[50, 0, 7], [0, 0, -7], [0, 0, 0], [0, 0, 1e5]])
def test_pose_without_visible_edges_keeps_its_prior(boxsat, image, position):
    truth = make_translation_pose(position)
    refined = refine_from_prior(boxsat, image, truth)
    assert refined.support < 0.15 and np.isfinite(refined.covariance).all()


def test_sphere_gives_an_unbiased_range_and_keeps_the_prior_attitude():
    sphere = make_target_from_shape(trimesh.creation.icosphere(5))
    refined = refine_from_prior(sphere, draw_shaded_image(sphere, SPHERE_POSE), SPHERE_POSE)
    assert compute_error(refined, sphere, SPHERE_POSE).position < 0.002
    assert (
        compute_error(refined, sphere, make_prior(SPHERE_POSE).body_to_camera).rotation
        < PRIOR_STDS[3]
    )
    # Its facets give a little information.
    assert (np.sqrt(refined.covariance.diagonal()[3:]) > 0.4 * PRIOR_STDS[3:]).all()


def test_texture_edges_give_the_attitude_of_a_sphere():
    sphere = make_sphere_target(1)
    mesh = sphere.mesh
    centroids = mesh.vertices[mesh.faces].mean(axis=1)
    albedos = np.where(np.prod(centroids, axis=1) > 0, 1, 0.45)
    corner_colors = np.broadcast_to(albedos[:, None, None], (len(albedos), 3, 3))
    painted = replace(
        sphere, mesh=replace(mesh, appearances=(PartAppearance(corner_colors=corner_colors),))
    )
    truth = Pose(KNOWN_POSE.rotation, SPHERE_POSE.translation)
    image = draw_shaded_image(sphere, truth, face_albedos=albedos)
    plain_error, painted_error = (
        compute_error(refine_from_prior(target, image, truth), sphere, truth).rotation
        for target in (sphere, painted)
    )
    assert painted_error < 0.015 < 0.05 < plain_error


def test_inexact_mesh_widens_the_covariance(boxsat, image):
    vertices = boxsat.mesh.vertices
    warped = replace(boxsat.mesh, vertices=vertices + 0.03 * np.sin(3 * vertices[:, [1, 2, 0]]))
    exact, inexact = (
        refine_from_prior(target, image) for target in (boxsat, replace(boxsat, mesh=warped))
    )
    assert np.trace(inexact.covariance[3:, 3:]) > 4 * np.trace(exact.covariance[3:, 3:])
    prior_error = compute_error(make_prior(KNOWN_POSE), boxsat)
    assert compute_error(inexact, boxsat).speed_score < prior_error.speed_score


def test_edges_behind_another_instance_are_omitted(boxsat, image):
    occluder = PosedTarget(make_sphere_target(0.3), make_translation_pose([0.45, 0, 4]))
    occluded = draw_shaded_image(*occluder, background=image)
    unaware, aware = (
        refine_from_prior(boxsat, occluded, occluders=occluders) for occluders in ([], [occluder])
    )
    assert aware.support > unaware.support + 0.15
    assert compute_error(aware, boxsat).speed_score < 0.015
    behind = occluder._replace(body_to_camera=make_translation_pose([1, 0, 12]))
    assert refine_from_prior(boxsat, occluded, occluders=[behind]).support == unaware.support


def test_flipped_pose_is_replaced_by_the_supported_attitude():
    hexsat = earthshine.load_target("hexsat")
    refiner = PoseRefiner(hexsat, draw_shaded_image(hexsat, KNOWN_POSE), SMALL_CAMERA)
    # A network's flip aligns the two ends of the prism, which are not symmetric about the centroid.
    flipped = KNOWN_POSE @ Pose(np.diag([1.0, -1, -1]), np.array([0, 0, 0.05]))
    assert compute_pose_error(flipped, KNOWN_POSE, hexsat.symmetry).rotation > 3
    prior = PoseDistribution(flipped, np.diag(PRIOR_STDS**2) / 9)
    refined = refine_best_attitude(refiner, prior, (), is_trusted=True)
    assert compute_error(refined, hexsat).speed_score < 0.015
    assert refined.support > refined.rival_support + 0.3


def test_solver_rival_wins_only_with_support(boxsat, image):
    wrong = make_prior(apply_pose_offset(KNOWN_POSE, np.array([0, 0, 0, 1, 0, 0])))
    rivals = [make_prior(KNOWN_POSE).body_to_camera]
    seen, unseen = (
        refine_best_attitude(PoseRefiner(boxsat, pixels, SMALL_CAMERA), wrong, rivals, False)
        for pixels in (image, 0 * image)
    )
    assert compute_error(seen, boxsat).speed_score < 0.015
    assert unseen.body_to_camera is wrong.body_to_camera


def test_cached_ray_caster_does_not_keep_its_mesh_alive(image):
    sphere = make_sphere_target(1)
    refine_from_prior(sphere, image)
    reference = weakref.ref(sphere.mesh)
    del sphere
    gc.collect()
    assert reference() is None

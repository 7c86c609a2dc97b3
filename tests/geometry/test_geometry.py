import cv2
import numpy as np
import pytest
from helpers import CAMERAS, DISTORTION_COEFFICIENTS, rng_strategy, sample_random_pose
from hypothesis import given, strategies
from hypothesis.extra.numpy import arrays
from scipy.spatial.transform import Rotation

from earthshine import Camera, Pose, Symmetry
from earthshine.geometry.pose import build_pose_matrices
from earthshine.geometry.pose_errors import compute_pose_error
from earthshine.geometry.symmetry import SymmetryAxis
from earthshine.rasterizer.numpy_backend import rasterize_triangles


def make_array_strategy(shape, limit):
    elements = strategies.floats(-limit, limit)
    return arrays(float, shape, elements=elements, fill=strategies.nothing())


quaternion_strategy = make_array_strategy(4, 1).filter(lambda wxyz: np.linalg.norm(wxyz) > 0.1)
position_strategy = strategies.tuples(
    strategies.floats(-5, 5), strategies.floats(-5, 5), strategies.floats(1, 100)
)
pose_strategy = strategies.builds(Pose.from_quaternion, quaternion_strategy, position_strategy)
camera_strategy = strategies.builds(
    Camera,
    width=strategies.sampled_from([480, 640, 800]),
    height=strategies.sampled_from([480, 640]),
    fx=strategies.floats(650, 5000),
    fy=strategies.floats(650, 5000),
    cx=strategies.floats(200, 400),
    cy=strategies.floats(200, 400),
    distortion=strategies.sampled_from([(), DISTORTION_COEFFICIENTS, (0.1, 0.01, 0.001, -0.002)]),
)


def make_z_rotation(degrees):
    return Pose(Rotation.from_euler("z", degrees, degrees=True).as_matrix(), np.zeros(3))


def test_from_quaternion_is_scalar_first_and_active():
    rotation_90_deg = Pose.from_quaternion([0.5**0.5, 0, 0, 0.5**0.5], [0, 0, 5])
    assert rotation_90_deg.apply(np.array([1.0, 0, 0])) == pytest.approx([0, 1, 5])


@given(quaternion_strategy, position_strategy)
def test_quaternion_conversions_match_scipy(wxyz, position):
    expected = Rotation.from_quat(wxyz, scalar_first=True).as_matrix()
    pose = Pose.from_quaternion(wxyz, position)
    assert np.allclose(pose.rotation, expected, rtol=0, atol=1e-14)
    assert np.array_equal(build_pose_matrices(np.r_[wxyz, position][None])[0], pose.matrix)


def test_from_quaternion_keeps_bits_that_stored_digests_cover():
    rotation = Pose.from_quaternion([0.8, 0.2, -0.4, 0.4], [0, 0, 1]).rotation
    assert rotation.tolist() == [
        [0.36, -0.7999999999999999, -0.48],
        [0.48, 0.6000000000000001, -0.64],
        [0.7999999999999999, 0.0, 0.6000000000000001],
    ]


@given(pose_strategy, pose_strategy, make_array_strategy((5, 3), 10))
def test_pose_composes_inverts_and_round_trips_through_quaternion(first, second, points):
    assert np.allclose((first @ second).apply(points), first.apply(second.apply(points)))
    assert np.allclose((first.inverse() @ first).matrix, np.eye(4))
    assert np.allclose(
        Pose.from_quaternion(first.quaternion, first.translation).matrix, first.matrix
    )


@pytest.mark.parametrize("rational", [(), (0.05, -0.02, 0.01)])
def test_project_matches_opencv(rational):
    polynomial_camera = CAMERAS["distorted"]
    camera = Camera(
        **dict(polynomial_camera) | {"distortion": polynomial_camera.distortion + rational}
    )
    points = np.random.default_rng(0).uniform([-1.6, -1.2, 4], [1.6, 1.2, 9], (200, 3))
    origin = np.zeros(3)
    expected, _ = cv2.projectPoints(points, origin, origin, camera.matrix, camera.distortion)
    assert np.allclose(camera.project(points), expected[:, 0], atol=1e-8)


@given(camera_strategy, make_array_strategy((20, 2), 2000))
def test_unproject_pixels_inverts_project_far_outside_image(camera, pixels):
    assert np.allclose(camera.project(camera.unproject_pixels(pixels)), pixels, atol=1e-6)


def test_project_is_monotonic_beyond_calibrated_radius():
    columns = CAMERAS["distorted"].project(np.linspace([0, 0, 1], [10, 0, 1], 500))[:, 0]
    assert (np.diff(columns) > 0).all()


@given(camera_strategy, position_strategy)
def test_scale_resolution_keeps_pixel_centers_at_integers(camera, position):
    point = np.array(position)
    assert np.allclose(
        camera.scale_resolution(0.25).project(point), (camera.project(point) + 0.5) / 4 - 0.5
    )


def test_speed_score_sums_angle_and_relative_position_error():
    truth = Pose(np.eye(3), np.array([0, 0, 10.0]))
    estimate = Pose(make_z_rotation(30).rotation, np.array([0.3, 0.4, 10]))
    assert compute_pose_error(estimate, truth, Symmetry()).speed_score == pytest.approx(
        np.pi / 6 + 0.05
    )
    assert compute_pose_error(None, truth, Symmetry()).speed_score == np.pi + 1


@given(pose_strategy)
def test_compute_pose_error_uses_closest_symmetric_pose(truth):
    six_fold = Symmetry.from_n_fold_axis(6, (0, 0, 1))
    error = compute_pose_error(truth @ make_z_rotation(125), truth, six_fold)
    assert np.degrees(error.rotation) == pytest.approx(5)


@given(rng_strategy)
def test_to_canonical_poses_is_equal_for_symmetric_poses(rng):
    truth = sample_random_pose(rng)
    six_fold = Symmetry.from_n_fold_axis(6, (0, 0, 1))
    equivalent = truth @ make_z_rotation(120)
    assert np.allclose(*six_fold.to_canonical_poses(np.stack([equivalent.matrix, truth.matrix])))


def test_continuous_symmetry_rotates_about_its_offset():
    symmetry = Symmetry(continuous=[SymmetryAxis(axis=(0, 0, 2), offset=(1, 0, 0))])
    truth = sample_random_pose(np.random.default_rng(0))
    shift = Pose(np.eye(3), np.array([1.0, 0, 0]))
    rotated = truth @ shift @ make_z_rotation(77.03) @ shift.inverse()
    assert compute_pose_error(rotated, truth, symmetry).speed_score < 0.001


def test_rasterize_triangles_keeps_nearest_face():
    far, near = [[0, 0, 2], [9, 0, 2], [0, 9, 2]], [[0, 0, 1], [0, 3, 1], [3, 0, 1]]
    face = rasterize_triangles(np.array([near, far], float), 10, 8)
    assert (face[1, 1], face[1, 6], face[7, 7]) == (0, 1, -1)

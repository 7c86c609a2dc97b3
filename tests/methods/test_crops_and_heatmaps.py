"""Crop cameras, resampling, and heatmap encoding and decoding."""

import numpy as np
import pytest
import torch
from helpers import camera_strategy, compute_weighted_centroid, rng_strategy, sample_random_pose
from hypothesis import given
from oracles import repeat_keypoints, to_arrays

import earthshine
from earthshine.geometry.crop_camera import CropCameras
from earthshine.geometry.pnp import solve_pnp
from earthshine.geometry.pose_errors import compute_pose_error
from earthshine.imaging.resample import OUT_OF_BOUNDS_VALUE, extract_crops
from earthshine.methods.heatmap.decoding import decode_heatmaps, decode_keypoint_output
from earthshine.methods.keypoint_solver import make_crop_cameras, to_camera_correspondences
from earthshine.networks.heatmaps import encode_keypoints

BOXSAT = earthshine.load_target("boxsat")


@given(rng_strategy, camera_strategy)
def test_heatmap_round_trip_recovers_pose(rng, camera):
    true_pose = sample_random_pose(rng, distance=rng.uniform(4, 40))
    corners = camera.unproject_box_corners(BOXSAT.project_bounding_box(true_pose, camera))
    crops = make_crop_cameras(corners, 128, np.arange(4) * np.pi / 2)
    pixels = camera.project(true_pose.apply(BOXSAT.keypoints))
    keypoints = torch.tensor(crops.project(camera.unproject_pixels(pixels)), dtype=torch.float32)
    logits = encode_keypoints(keypoints, 128).clamp(min=1e-30).log()
    outputs = to_arrays(decode_keypoint_output(logits, repeat_keypoints(BOXSAT, 4))._asdict())
    pose = solve_pnp(to_camera_correspondences(outputs, crops).flatten_batch()).body_to_camera
    assert compute_pose_error(pose, true_pose, BOXSAT.symmetry).speed_score < 0.001


@given(rng_strategy, camera_strategy)
def test_extract_crops_puts_blob_at_its_projection(rng, camera):
    box_center = rng.uniform(200, 280, 2)
    half_width = rng.uniform(30, 150)
    blob = box_center + rng.uniform(-0.5, 0.5, 2) * half_width
    rows, columns = np.indices((camera.height, camera.width))
    image = np.exp(-((columns - blob[0]) ** 2 + (rows - blob[1]) ** 2) / (half_width / 12) ** 2)
    corners = camera.unproject_box_corners(box_center + np.array([[-1], [1]]) * half_width)
    crops = CropCameras.from_bounding_points(corners, 128, np.array([1.2]), rng.uniform(0, 7, 1))
    crop = extract_crops(image, camera, crops, channels=1)[0, 0].clip(min=0)
    expected = crops.project(camera.unproject_pixels(blob[None]))[0, 0]
    assert compute_weighted_centroid(crop) == pytest.approx(expected, abs=0.05)


@given(camera_strategy)
def test_extract_crops_antialiases_and_marks_out_of_bounds_pixels(camera):
    stripes = np.tile(np.arange(camera.width) % 2, (camera.height, 1)).astype(float)
    crops = make_crop_cameras(camera.unproject_box_corners(camera.image_bounds), 64, np.zeros(1))
    crop = extract_crops(stripes, camera, crops, channels=1)
    assert crop[0, 0, 0, 0] == OUT_OF_BOUNDS_VALUE
    assert np.abs(crop[crop != OUT_OF_BOUNDS_VALUE] - 0.5).max() < 0.1


@given(rng_strategy)
def test_crop_cameras_preserve_handedness(rng):
    hull = sample_random_pose(rng).apply(BOXSAT.mesh.hull_vertices)
    crops = CropCameras.from_bounding_points(hull, 128, rng.uniform(1, 2, 9), rng.uniform(0, 7, 9))
    assert (np.linalg.det(crops.homography) > 0).all()


def test_decode_heatmaps_separates_two_modes():
    first, second = (torch.tensor([[pixel]]) for pixel in ([30.2, 90.7], [100.0, 21.4]))
    heatmap = 0.7 * encode_keypoints(first, 128) + 0.3 * encode_keypoints(second, 128)
    pixels, probabilities, _ = decode_heatmaps(heatmap.clamp(min=1e-30).log())
    assert torch.allclose(pixels[0, 0, :2], torch.cat([first[0], second[0]]), atol=0.03)
    assert probabilities[0, 0, :2].tolist() == pytest.approx([0.7, 0.3], abs=0.005)


def test_encode_keypoints_is_zero_outside_crop():
    heatmaps = encode_keypoints(torch.tensor([[[-3.0, 50], [50, 1e9], [50, 50]]]), 128)
    assert heatmaps.sum(dim=(2, 3))[0].tolist() == pytest.approx([0, 0, 1])

"""Cameras, poses and small targets that several test files use."""

import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import trimesh
from hypothesis import strategies
from scipy.spatial.transform import Rotation

import earthshine
from earthshine import Camera, Pose, Symmetry, Target
from earthshine.common.settings import apply_overrides
from earthshine.dataset_tools.annotations import InstanceAnnotation
from earthshine.evaluation.ground_truth import TargetGroundTruth
from earthshine.randomizers.distributions import GatedDistribution
from earthshine.randomizers.frame_sampler import FrameSampler
from earthshine.randomizers.photometric import PhotometricRandomizer
from earthshine.randomizers.recipe import load_recipe
from earthshine.targets.keypoint_selection import select_keypoints
from earthshine.targets.mesh_io import assemble_mesh
from earthshine.targets.model_points import ModelPoints
from earthshine.targets.target import Part

FORMAT_1 = Path(__file__).parent / "data/format_1"
DISTORTION_COEFFICIENTS = (-0.22, 0.3, -0.002, 0.001, -0.1)
CAMERAS = {
    "plain": Camera(width=640, height=480, fx=800, fy=800, cx=319.5, cy=239.5),
    "portrait": Camera(width=480, height=640, fx=700, fy=820, cx=201.3, cy=355.8),
    "distorted": Camera(
        width=640,
        height=480,
        fx=760,
        fy=690,
        cx=333.1,
        cy=221.7,
        distortion=DISTORTION_COEFFICIENTS,
    ),
}

KNOWN_POSE = Pose.from_quaternion([0.8, 0.2, -0.4, 0.4], [0.3, -0.2, 7])
FAST_TRAIN_OVERRIDES = ["batch=2", "heatmap.crop=64", "weights=none"]
FAST_TRAIN_ARGUMENTS = ["--model=heatmap", *(f"--set={item}" for item in FAST_TRAIN_OVERRIDES)]

PHOTOMETRIC_EFFECT_NAMES = [
    name for name, value in PhotometricRandomizer() if isinstance(value, GatedDistribution)
]
IDEAL_PHOTOMETRY = apply_overrides(
    PhotometricRandomizer(),
    [f"{name}=off" for name in PHOTOMETRIC_EFFECT_NAMES]
    + ["sun=1", "exposure=0.2", "gamma=1", "saturation=1"]
    + ["blur_px=0", "read_noise=0", "shot_noise=0", "black_level=0"],
)
"""Sunlight only, with no lens or sensor effects."""

rng_strategy = strategies.integers(0, 2**32).map(np.random.default_rng)
camera_strategy = strategies.sampled_from(list(CAMERAS.values()))


def sample_random_pose(rng, distance=8.0):
    rotation = Rotation.from_quat(rng.normal(size=4)).as_matrix()
    return Pose(rotation, np.array([*rng.uniform(-0.12, 0.12, 2), 1]) * distance)


def make_translation_pose(position):
    return Pose(np.eye(3), np.array(position, float))


def make_ground_truth(target, *poses, camera=CAMERAS["plain"]):
    """Return the ground truth of one blank image with an instance at each pose."""
    image = np.zeros((camera.height, camera.width), np.uint8)
    annotations = [
        InstanceAnnotation("image", pose, camera, lambda: (image, camera)) for pose in poses
    ]
    return TargetGroundTruth(annotations, target, ModelPoints.from_target(target))


def sample_frames(targets, count, *overrides, recipe="randomized", camera=CAMERAS["plain"]):
    """Return sampled frames, without rendering them."""
    sampler = FrameSampler(load_recipe(recipe, overrides), targets, camera, seed=0)
    return [sampler.sample(index) for index in range(count)]


def make_target_from_shape(shape, finish="any"):
    mesh = assemble_mesh({"whole": [shape]})
    return Target(
        "shape", mesh, (Part(finish=finish),), select_keypoints(mesh, Symmetry()), Symmetry()
    )


def make_sphere_target(radius, finish="any"):
    return make_target_from_shape(trimesh.creation.icosphere(3, radius), finish)


def compute_weighted_centroid(weights):
    """Return (x, y) in pixels, for `weights` (H, W)."""
    rows, columns = np.indices(weights.shape)
    return np.array([(columns * weights).sum(), (rows * weights).sum()]) / weights.sum()


def read_shard_bytes(directory):
    """Return the content of a dataset's shard files, by file name."""
    return {path.name: path.read_bytes() for path in sorted(directory.glob("la*/[0-9]*"))}


def train_for_steps(*datasets, steps, overrides=(), **options):
    """Return a run trained in fp32, which every CPU has, with the shortest calibration."""
    overrides = [*overrides, "precision=fp32", "calibration_samples=32"]
    return earthshine.train(*datasets, steps=steps, overrides=overrides, **options)


def start_cli_process(*arguments, **options):
    """Start the command line in a new process group, and return its `Popen`."""
    command = [sys.executable, "-m", "earthshine", *map(str, arguments)]
    return subprocess.Popen(command, start_new_session=True, **options)


def wait_until(condition, process):
    """Poll `condition`. Fail if `process` exits first, or after 180 s."""
    deadline = time.monotonic() + 180
    while not condition():
        assert process.poll() is None and time.monotonic() < deadline
        time.sleep(0.02)

"""Track a rendered drogue from 20 m to 2 m, against a sliding window and OpenCV's KCF and TLD.

python benchmarks/drogue.py OUT [--seed 1] [--opencv PYTHON_WITH_THE_CONTRIB_BUILD]
"""

import argparse
import json
import subprocess
import time
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np
import torch
from matplotlib.figure import Figure
from scipy.spatial.transform import Rotation

import earthshine
from earthshine.geometry.array_ops import compute_bounds, compute_box_iou
from earthshine.inference.run_directory import RunDirectory
from earthshine.inference.weights_io import load_network
from earthshine.methods.drogue.network import compute_hog_features
from earthshine.methods.drogue.port_geometry import PORT_MARGIN, find_port
from earthshine.randomizers.frame import Distractor

CAMERA = earthshine.Camera(width=640, height=512, fx=1000, fy=1000, cx=319.5, cy=255.5)
DROGUE = earthshine.load_target("drogue")
PORT = find_port(DROGUE, "port")
FRAME_COUNT = 150
LIGHTING_OVERRIDES = {
    "weak": ["look.exposure=0.02", "look.read_noise=0.05", "environment.earth=off"],
    "moderate": ["look.exposure=0.2", "environment.earth=off"],
    "bright": ["look.exposure=0.8", "environment.earth.chance=1"],
}
OCCLUSIONS = ((45, 1.6, 0), (110, 1.0, 1.3))
"""A sphere crosses the port at each (frame index, radius, lateral offset), in port radii."""


def sample_approach_poses(rng):
    """Return poses that oscillate in the wake, and leave the image at the sequence's midpoint."""
    frame_indices = np.arange(FRAME_COUNT)
    phases = rng.uniform(0, 2 * np.pi, (4, 1))
    oscillations = np.sin(frame_indices / np.array([[9], [7], [11], [13]]) + phases)
    lateral_offsets = 0.05 * oscillations[0] + 0.45 * np.exp(-(((frame_indices - 78) / 11) ** 2))
    translations = (
        np.c_[lateral_offsets, 0.04 * oscillations[1], np.ones(FRAME_COUNT)]
        * np.geomspace(20, 2, FRAME_COUNT)[:, None]
    )
    rotations = Rotation.from_euler(
        "xy", (8 * oscillations[2:] + [[180], [0]]).T, degrees=True
    ).as_matrix()
    return list(map(earthshine.Pose, rotations, translations))


def get_occluder_geometry(frame_index):
    """Return the sphere's apparent offset (2,) from the port and its radius, in port radii."""
    crossing_index, radius, lateral_offset = min(
        OCCLUSIONS, key=lambda occlusion: abs(occlusion[0] - frame_index)
    )
    return np.array([0.5 * (frame_index - crossing_index), lateral_offset]), radius


def add_occluder(frame, rng):
    offset, radius = get_occluder_geometry(frame.index)
    if abs(offset[0]) > 7:
        return frame
    position = 0.6 * (
        frame.instances[0].body_to_camera.translation + PORT.radius * np.r_[offset, 0]
    )
    material = replace(frame.instances[0].materials[-1], color=(0.3, 0.25, 0.2))
    occluder = Distractor(
        "ball", 0.6 * PORT.radius * radius, earthshine.Pose(np.eye(3), position), material
    )
    return replace(frame, distractors=(occluder,))


def project_port_box(pose):
    return compute_bounds(CAMERA.project(pose.apply(PORT.rim))) if pose else np.full((2, 2), np.nan)


def compute_visible_fraction(frame_index, pose):
    """Return the fraction of the port that is inside the image and not occluded."""
    grid = np.mgrid[-1:1:15j, -1:1:15j].reshape(2, -1).T
    grid = grid[np.hypot(*grid.T) <= 1]
    offset, radius = get_occluder_geometry(frame_index)
    box = project_port_box(pose)
    is_in_image = CAMERA.contains(box.mean(axis=0) + grid * np.ptp(box, axis=0) / 2)
    return (is_in_image & (np.hypot(*(grid - offset).T) > radius)).mean()


def render_sequence(directory, lighting, seed):
    """Return the path of the frames (N, H, W) as a .npy file, and the true poses."""
    true_poses = sample_approach_poses(np.random.default_rng(seed))
    common_overrides = ["sun.front=1", "look.sun=1", "look.background=1.5", "look.mono=true"]
    overrides = [
        f"sequence={{frames: {FRAME_COUNT}, rate_hz: 30}}",
        "trace.samples=6",
        *common_overrides,
        *LIGHTING_OVERRIDES[lighting],
    ]
    options = {"recipe": "refuelling", "camera": CAMERA, "randomizers": [add_occluder]}
    if not (path := directory / "frames.npy").exists():
        dataset = earthshine.render(
            DROGUE, out=directory, poses=true_poses, seed=seed, overrides=overrides, **options
        )
        images = [earthshine.finish(dataset, index).image[..., 0] for index in range(FRAME_COUNT)]
        np.save(path, images)
    return path, true_poses


def time_frames(process_frame, frames):
    """Return each frame's result, and its duration in seconds."""
    results, seconds = [], []
    for frame_index, image in enumerate(frames):
        start_time = time.perf_counter()
        results.append(process_frame(frame_index, image))
        seconds.append(time.perf_counter() - start_time)
    return results, np.array(seconds)


@torch.no_grad()
def detect_by_sliding_window(svm, image):
    """Return the box with the highest SVM margin over all positions, at scales 20% apart."""
    best_margin = 0
    best_box = np.full((2, 2), np.nan)
    kernel = svm.weight.view(1, -1, 16, 16)
    for diameter in np.geomspace(10, 120, 14):
        scale = 64 / PORT_MARGIN / diameter
        interpolation = cv2.INTER_AREA if scale < 1 else cv2.INTER_LINEAR
        resized = cv2.resize(image, None, fx=scale, fy=scale, interpolation=interpolation)
        cells = compute_hog_features(torch.from_numpy(resized)[None, None] / 255)
        margins = torch.nn.functional.conv2d(cells, kernel, svm.bias, padding=4)[0, 0].numpy()
        if margins.max() > best_margin:
            cell = np.array(np.unravel_index(margins.argmax(), margins.shape)[::-1])
            center = 4 * (cell + 4) / scale - 0.5
            best_margin = margins.max()
            best_box = center + np.array([[-0.5], [0.5]]) * diameter
    return best_box


def run_trackers(path, true_poses, run, opencv_python):
    """Return the boxes and durations by tracker name, and Earthshine's estimated poses."""
    frames = np.load(path)
    tracker = earthshine.tracker_for(earthshine.Predictor.load(run))
    estimates, seconds = time_frames(
        lambda frame_index, image: tracker.update(image, CAMERA, frame_index / 30), frames
    )
    estimated_poses = [estimate.body_to_camera for estimate in estimates]
    results = {"Earthshine": (np.array(list(map(project_port_box, estimated_poses))), seconds)}
    if opencv_python:
        svm = load_network(RunDirectory(run), "drogue").svm
        boxes, seconds = time_frames(
            lambda frame_index, image: detect_by_sliding_window(svm, image), frames
        )
        results["sliding window"] = np.array(boxes), seconds
        script = Path(__file__).with_name("opencv_trackers.py")
        initial_box = project_port_box(true_poses[0])
        output = subprocess.check_output(
            [opencv_python, script, path, json.dumps(initial_box.tolist())]
        )
        results |= {
            name: tuple(map(np.array, result)) for name, result in json.loads(output).items()
        }
    return results, estimated_poses


def compute_metrics(boxes, ious, seconds, visible_fractions):
    """Return the metrics of one tracker. A frame counts if at least half of the port is visible.

    A reacquisition delay starts when the port is fully visible, after less than half of it was.
    """
    is_success = ious >= 0.6
    delays = []
    is_hidden = False
    for frame_index, fraction in enumerate(visible_fractions):
        if is_hidden and fraction == 1:
            delays.append(int(np.argmax([*is_success[frame_index:], True])))
        is_hidden = fraction < 0.5 or (is_hidden and fraction < 1)
    return {
        "success": round(is_success[visible_fractions >= 0.5].mean(), 3),
        "frames_to_find_again": delays,
        "false_alarms": int((np.isfinite(boxes[:, 0, 0]) & (ious == 0)).sum()),
        "median_ms": round(1000 * np.median(seconds), 2),
        "worst_ms": round(1000 * seconds.max(), 1),
    }


def plot_curves(axes, name, center_errors, ious):
    """Add one tracker's precision and success curves to the two `axes`."""
    pixel_thresholds = np.linspace(0, 50, 101)
    iou_thresholds = np.linspace(0, 1, 101)
    precision = (center_errors <= pixel_thresholds[:, None]).mean(axis=1)
    success = (ious > iou_thresholds[:, None]).mean(axis=1)
    axes[0].plot(pixel_thresholds, precision, label=name)
    axes[1].plot(iou_thresholds, success)


def score_sequence(lighting, path, true_poses, run, opencv_python, axes):
    """Print each tracker's metrics on the frames in `path`, and plot its curves on `axes`."""
    true_boxes = np.array(list(map(project_port_box, true_poses)))
    visible_fractions = np.array(
        [compute_visible_fraction(*pair) for pair in enumerate(true_poses)]
    )
    is_scored = visible_fractions >= 0.5
    results, estimated_poses = run_trackers(path, true_poses, run, opencv_python)
    for name, (boxes, seconds) in results.items():
        ious = np.nan_to_num(compute_box_iou(boxes, true_boxes))
        center_errors = np.linalg.norm((boxes - true_boxes).mean(axis=1), axis=1)
        plot_curves(axes, name, center_errors[is_scored], ious[is_scored])
        metrics = compute_metrics(boxes, ious, seconds, visible_fractions)
        print(lighting, name, json.dumps(metrics), flush=True)
    errors = [
        np.linalg.norm(pose.translation - true_pose.translation) / true_pose.translation[2]
        for pose, true_pose in zip(estimated_poses, true_poses, strict=True)
        if pose
    ]
    print(lighting, f"median position error of the estimates: {np.median(errors):.3f} of the range")
    axes[0].set(title=f"{lighting} light", xlabel="Centre error (px)", ylabel="Precision")
    axes[1].set(xlabel="Overlap", ylabel="Success")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--opencv")
    options = parser.parse_args()
    settings = {"frames": 400, "window": 128, "recipe": "refuelling", "camera": CAMERA}
    training = earthshine.render(DROGUE, out=options.out / "frames", **settings)
    run = earthshine.train(training, out=options.out / "run", models=["drogue"], minutes=2)
    figure = Figure(figsize=(12, 6.5), layout="constrained")
    columns = figure.subplots(2, len(LIGHTING_OVERRIDES), sharey=True).T
    for index, lighting in enumerate(LIGHTING_OVERRIDES):
        seed = 10 * options.seed + index
        path, true_poses = render_sequence(options.out / f"{lighting}{seed}", lighting, seed)
        score_sequence(lighting, path, true_poses, run, options.opencv, columns[index])
    columns[0][0].legend()
    figure.savefig(options.out / f"plots{options.seed}.png", dpi=90)


if __name__ == "__main__":
    main()

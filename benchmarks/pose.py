"""Time a run with and without a target in view, and score it on unseen synthetic frames.

python benchmarks/pose.py RUN OUT --camera speedplus/camera.json --photographs speedplus/lightbox \\
    --backgrounds backgrounds

With `-n 0` it renders nothing, and prints only the latencies and the statuses on photographs.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from collections import Counter
from dataclasses import replace
from itertools import cycle
from pathlib import Path

import numpy as np

import earthshine
from earthshine.dataset_tools.image_sources import list_inputs
from earthshine.dataset_tools.readers import open_testset
from earthshine.geometry.pose_errors import compute_pose_error
from earthshine.imaging.image_io import read_image, write_image
from earthshine.imaging.resample import resize_image
from earthshine.inference.pipeline import InferencePipeline, Query
from earthshine.inference.predictor import NO_TARGET_ESTIMATE
from earthshine.methods.search import CameraImage

SEEDS = {"randomized": 101, "nominal": 102}


class TargetFreeDataset(earthshine.Dataset):
    """The same backgrounds, glare and noise, with the target removed."""

    def layers(self, frame):
        passes = super().layers(frame)
        return replace(passes, radiance=0 * passes.radiance, alpha=0 * passes.alpha)


def estimate_targets(pipeline, image):
    """Return the best estimate of each of the run's targets."""
    queries = [Query(image, index) for index in range(len(pipeline.targets))]
    return [(estimates or [NO_TARGET_ESTIMATE])[0] for estimates in pipeline.predict(queries)]


def time_pipeline(label, pipeline, images):
    """Print the latency from a decoded image to all of its poses, and return the estimates."""
    estimate_targets(pipeline, images[0])
    estimates, durations_ms = [], []
    for image in images:
        start_time = time.perf_counter()
        estimates += estimate_targets(pipeline, image)
        durations_ms.append(1000 * (time.perf_counter() - start_time))
    figures = {
        "images": len(images),
        "median_ms": round(np.median(durations_ms)),
        "slowest_ms": round(max(durations_ms)),
        "statuses": Counter(estimate.status for estimate in estimates),
    }
    print(label, json.dumps(figures), flush=True)
    return estimates


def load_photographs(testset, target, image_count):
    annotations = {item.name: item for item in open_testset(testset, target, None)}
    return [CameraImage(*item.load()) for item in list(annotations.values())[:image_count]]


def load_backgrounds(directory, camera, image_count):
    """Return the photographs in `directory`, stretched to the size of `camera`."""
    paths = list(list_inputs([directory]).values())[:image_count]
    return [
        CameraImage(resize_image(read_image(path), camera.width, camera.height), camera)
        for path in paths
    ]


def time_predict_command(export_directory, image):
    """Return the median duration in seconds of `predict` on one image, as a whole process."""
    durations = []
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        write_image(directory / "image.jpg", image.pixels)
        (directory / "camera.json").write_text(image.camera.model_dump_json())
        command = [sys.executable, "-m", "earthshine", "predict", export_directory]
        for index in range(3):
            arguments = [directory / "image.jpg", "-o", directory / f"{index}.csv"]
            start_time = time.perf_counter()
            subprocess.run([*command, *arguments], check=True, capture_output=True)
            durations.append(time.perf_counter() - start_time)
    return round(np.median(durations), 2)


def print_latencies(options, export_directory):
    pipeline = InferencePipeline.load(export_directory)
    unrefined_pipeline = InferencePipeline.load(export_directory, refine=False)
    images = load_photographs(options.photographs, pipeline.targets[0], options.image_count)
    time_pipeline("onnx", pipeline, images)
    onnx_estimates = time_pipeline("onnx, unrefined", unrefined_pipeline, images)
    if options.backgrounds:
        backgrounds = load_backgrounds(options.backgrounds, images[0].camera, options.image_count)
        time_pipeline("onnx, no target", pipeline, backgrounds)
    print("predict command, seconds", time_predict_command(export_directory, images[0]))
    torch_pipeline = InferencePipeline.load(options.run, refine=False)
    torch_estimates = time_pipeline("torch, unrefined", torch_pipeline, images)
    differences = [
        compute_pose_error(first.body_to_camera, second.body_to_camera, target.symmetry).rotation
        for first, second, target in zip(torch_estimates, onnx_estimates, cycle(pipeline.targets))
        if second.body_to_camera
    ]
    print("largest difference of torch and onnx, degrees", np.degrees(max(differences, default=0)))


def print_synthetic_scores(options, export_directory):
    pipeline = InferencePipeline.load(export_directory)
    render_options = {"frames": options.frames, "camera": options.camera, "window": 256}
    for recipe, seed in SEEDS.items():
        directory = options.out / recipe
        earthshine.render(
            *pipeline.targets, out=directory, recipe=recipe, seed=seed, **render_options
        )
        for label, refine in ((recipe, True), (f"{recipe}, unrefined", False)):
            summary = earthshine.evaluate(directory, run=export_directory, refine=refine).summary
            print(label, json.dumps(summary), flush=True)
    dataset = TargetFreeDataset(options.out / "randomized")
    frames = (earthshine.finish(dataset, index) for index in range(1 + options.frames // 4))
    images = [CameraImage(frame.image, frame.camera) for frame in frames]
    time_pipeline("randomized, no target", pipeline, images)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("--camera", type=Path, help="of the synthetic frames")
    parser.add_argument("--photographs", type=Path, required=True, help="a test set")
    parser.add_argument("--backgrounds", type=Path, help="photographs without the target")
    parser.add_argument("--images", dest="image_count", type=int, help="of each; by default all")
    parser.add_argument("-n", dest="frames", type=int, default=1000)
    options = parser.parse_args()
    export_directory = earthshine.export(options.run)
    print_latencies(options, export_directory)
    if options.frames:
        print_synthetic_scores(options, export_directory)


if __name__ == "__main__":
    main()

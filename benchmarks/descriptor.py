"""Score a descriptor on crops from true boxes, against a nearest-neighbor baseline on HOG.

python benchmarks/descriptor.py RUN TRAINING_DATASET TESTSET... [--least-visible 0.8]
"""

import argparse
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from torch.nn import functional

from earthshine.data_pipeline.sources import get_first_recipe, open_readers, read_sources
from earthshine.evaluation.ground_truth import group_by_image, load_ground_truths
from earthshine.geometry.pnp import PoseSolverError
from earthshine.geometry.pose_errors import compute_pose_error
from earthshine.inference.pipeline import InferencePipeline
from earthshine.inference.run_directory import RunDirectory
from earthshine.inference.weights_io import load_network
from earthshine.methods.descriptor.postprocess import solve_regions
from earthshine.methods.drogue.network import compute_hog_features
from earthshine.methods.registry import get_method
from earthshine.methods.search import CameraImage, Region, Search
from earthshine.training.data_loading import create_training_data
from earthshine.training.distributed import DistributedContext
from earthshine.training.fit import finalize_network
from earthshine.training.presets import resolve_train_settings

ERROR_THRESHOLDS_DEG = (10, 20, 40)


def embed_with_hog(crops):
    return functional.normalize(functional.avg_pool2d(compute_hog_features(crops), 2).flatten(1))


def create_hog_model(model, run, dataset):
    """Return `model` with HOG as its embedding, and with new templates from `dataset`."""
    network = load_network(run, "descriptor")
    network.embed_crops = embed_with_hog
    readers = open_readers([dataset])
    rank = DistributedContext()
    settings = resolve_train_settings(
        [], None, run, run.targets, get_first_recipe(readers), ["cache_mb=300"], rank.device
    ).settings
    sources = read_sources(readers, run.targets, None)
    data_spec = get_method("descriptor").create_data_spec(network.settings)
    data = create_training_data(sources, network, data_spec, settings, rank)
    finalize_network(network, data, settings)
    network.cpu()

    def forward(crops, target_indices):
        outputs = network(torch.from_numpy(crops), torch.from_numpy(target_indices))
        return {name: values.numpy() for name, values in outputs._asdict().items()}

    return replace(model, forward=forward)


def score_instance(model, pipeline, target, true_pose, image):
    """Return whether the class is correct, and the rotation error in degrees (180 if it is not)."""
    search = Search(
        image,
        target,
        pipeline.targets.index(target),
        pipeline.calibration,
        instance_count=1,
        remaining_pass_count=1,  # for the second crop
    )
    region = Region(search, search.project_box(true_pose))
    (result,) = solve_regions(model, [region], pipeline.settings)
    if isinstance(result, PoseSolverError):
        return False, 180
    error = compute_pose_error(result.body_to_camera, true_pose, target.symmetry)
    return True, np.degrees(error.rotation)


def score_testset(testset, models, pipeline):
    """Return, by model name, rows (N, 3) of the visible fraction and `score_instance`'s result."""
    ground_truths = load_ground_truths(testset, pipeline.targets, None)
    rows = {name: [] for name in models}
    for annotations in group_by_image(truth.annotations for truth in ground_truths):
        image = CameraImage(*annotations[0][1].load())
        for index, annotation in annotations:
            target = ground_truths[index].target
            for name, model in models.items():
                scores = score_instance(model, pipeline, target, annotation.body_to_camera, image)
                rows[name].append((annotation.visible_fraction, *scores))
    return {name: np.array(model_rows) for name, model_rows in rows.items()}


def format_metrics(rows):
    _, is_correct, errors_deg = rows.T
    recalls = {
        threshold: round(float((errors_deg <= threshold).mean()), 3)
        for threshold in ERROR_THRESHOLDS_DEG
    }
    return f"n {len(rows)}, class {is_correct.mean():.3f}, within {recalls}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Path)
    parser.add_argument("dataset", type=Path)
    parser.add_argument("testsets", type=Path, nargs="+")
    parser.add_argument("--least-visible", dest="min_visible_fraction", type=float, default=0.8)
    parser.add_argument("--no-hog", action="store_true")
    options = parser.parse_args()
    pipeline = InferencePipeline.load(options.run)
    models = {"descriptor": pipeline.solver}
    if not options.no_hog:
        run = RunDirectory(options.run)
        models["HOG"] = create_hog_model(pipeline.solver, run, options.dataset)
    for testset in options.testsets:
        for name, rows in score_testset(testset, models, pipeline).items():
            for min_fraction in (options.min_visible_fraction, 0):
                metrics = format_metrics(rows[rows[:, 0] >= min_fraction])
                print(testset.name, name, f"visible >= {min_fraction}:", metrics)


if __name__ == "__main__":
    main()

"""Check training, export, ONNX Runtime and Cycles on a GPU, and measure the training rate.

python benchmarks/gpu.py BUNDLE [NAME...] [--device cuda] [--set KEY=VALUE]...

BUNDLE is from `gpu_bundle.py`. Networks start from random weights, so nothing is downloaded.
Each case runs in a process of its own. The exit status is the number of failed cases.
"""

import argparse
import faulthandler
import importlib.util
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import torch

import earthshine
from earthshine.common.devices import choose_device
from earthshine.common.system_resources import limit_blas_threads
from earthshine.data_pipeline.sources import get_first_recipe, open_readers, read_sources
from earthshine.inference.backends.onnx_backend import describe_provider
from earthshine.methods.registry import get_method
from earthshine.training.data_loading import create_training_data
from earthshine.training.device import choose_precision, prepare_network
from earthshine.training.distributed import DistributedContext
from earthshine.training.presets import resolve_train_settings
from earthshine.training.schedule import Budget
from earthshine.training.step import open_training_step

MIN_RATE_FRACTION = 0.7  # of the bare network's rate, with the preset that a GPU gets by default
WARMUP_STEP_COUNT = 4
CASE_TIMEOUT_S = 300


def measure_step_seconds(run_step, device, seconds):
    """Return the mean time of `run_step`, after a warm-up."""
    synchronize = torch.get_device_module(device).synchronize
    for _ in range(WARMUP_STEP_COUNT):
        run_step()
    synchronize()
    start_time, step_count = time.monotonic(), 0
    while time.monotonic() - start_time < seconds:
        run_step()
        step_count += 1
    synchronize()
    return (time.monotonic() - start_time) / step_count


def check_rate(preset, model, options):
    """Compare whole steps with the forward pass, loss and backward pass of one fixed batch."""
    device, readers = choose_device(options.device), open_readers([options.bundle / "boxsat"])
    targets, method = readers[0].read_targets(), get_method(model)
    plan = resolve_train_settings(
        [model], preset, None, targets, get_first_recipe(readers), options.overrides, device
    )
    network = method.import_network_type()(targets, plan.networks[model])
    data = create_training_data(
        read_sources(readers, targets, None),
        network,
        method.create_data_spec(network.settings),
        plan.settings,
        DistributedContext(device=device),
        Budget(steps=10),
    )
    prepare_network(network, device, is_pretrained=True)
    uses_bf16 = choose_precision(plan.settings.precision, device) == "bf16"
    rng, crop_size = np.random.default_rng(0), network.settings.crop
    fixed_batch = data.training.sample_batch(data.batch_size, crop_size, rng)
    with limit_blas_threads(), open_training_step(network, data, plan.settings, uses_bf16) as step:

        def run_bare_step():
            network.zero_grad()
            with step.enable_autocast():
                terms = network.compute_loss(fixed_batch)
            sum(terms.values()).backward()

        def run_whole_step():
            step.set_gradients(crop_size, rng)
            step.optimizer.step()

        bare_rate, rate = (
            data.batch_size / measure_step_seconds(run_step, device, options.seconds)
            for run_step in (run_bare_step, run_whole_step)
        )
    report = f"{rate:.0f} samples/s, {rate / bare_rate:.0%} of the bare {bare_rate:.0f}"
    if device.type == "cuda":
        report += f", {torch.cuda.max_memory_allocated() / 2**30:.1f} GiB"
        assert preset != "large" or rate >= MIN_RATE_FRACTION * bare_rate, report
    return report


def check_training(preset, models, dataset_name, options):
    """Train and calibrate, and then score the run on torch and its export on ONNX Runtime."""
    dataset = options.bundle / dataset_name
    with tempfile.TemporaryDirectory() as directory:
        run = earthshine.train(
            dataset,
            out=Path(directory) / "run",
            models=models,
            preset=preset,
            steps=options.steps,
            overrides=["weights=none", "calibration_samples=32", *options.overrides],
            device=options.device,
            devices=1,
        )
        log = pd.read_csv(run / "log.csv")
        losses = log.groupby("model", sort=False)["loss"].agg(["first", "last"])
        report = ", ".join(f"{name} loss {a:.3g} to {b:.3g}" for name, a, b in losses.itertuples())
        # A detector's few steps are too noisy to compare. `train` checks that they are finite.
        assert losses["last"].iloc[0] < losses["first"].iloc[0], report
        (reader,) = open_readers([dataset])
        image, camera = reader.read_samples(reader.read_targets(), "test", None)[0].load()
        statuses = [
            earthshine.Predictor.load(path).estimate(image, camera, box=camera.image_bounds).status
            for path in (run, earthshine.export(run))
        ]
    return f"{report}; torch gives {statuses[0]}, and {describe_provider()} gives {statuses[1]}"


def check_cycles(options):
    """Compare the coverage of one frame from the GPU and from the CPU."""
    if not importlib.util.find_spec("bpy"):
        return "skipped, as bpy is not installed"
    with tempfile.TemporaryDirectory() as directory:
        render = partial(earthshine.render, "boxsat", frames=1, window=192)
        alpha = render(out=f"{directory}/gpu", device=options.device).layers(0).alpha
        expected = render(out=f"{directory}/cpu", device="cpu").layers(0).alpha
    overlap = np.minimum(alpha, expected).sum() / np.maximum(alpha, expected).sum()
    assert overlap > 0.95, overlap
    return f"the mask has an IoU of {overlap:.3f} with the CPU's"


RATE_CASES = {
    f"rate {preset} {model}": partial(check_rate, preset, model)
    for preset in ("large", "small")
    for model in ("heatmap", "segmentation", "detector")
}
FUNCTIONAL_CASES = {
    "train small": partial(check_training, "small", ["heatmap", "detector"], "boxsat"),
    "train large": partial(check_training, "large", ["segmentation", "detector"], "boxsat"),
    "train xu": partial(check_training, "xu", [], "boxsat"),
    "train descriptor": partial(check_training, "large", ["descriptor"], "boxsat"),
    "train viewpoint": partial(check_training, "large", ["viewpoint"], "boxsat"),
    "train drogue": partial(check_training, "large", ["drogue"], "drogue"),
    "render": check_cycles,
}


def run_case_in_process(name):
    """Print the report of the case `name`, or its output if it fails. Return whether it failed."""
    start_time = time.monotonic()
    command = [sys.executable, *sys.argv, "--case", name]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    report = f"FAILED\n{result.stderr[-3000:]}" if result.returncode else result.stdout.strip()
    print(f"{name} ({time.monotonic() - start_time:.0f} s): {report}", flush=True)
    return bool(result.returncode)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("bundle", type=Path)
    parser.add_argument("names", nargs="*", default=[""], help="only cases that start with these")
    parser.add_argument("--device", default="cuda", choices=["cuda", "cpu"])
    parser.add_argument("--seconds", type=float, default=2, help="for each rate")
    parser.add_argument("--steps", type=int, default=60, help="for each training")
    parser.add_argument("--jobs", type=int, default=1, help="trainings at a time")
    parser.add_argument("--set", dest="overrides", action="append", default=[])
    parser.add_argument("--case", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.case:
        faulthandler.dump_traceback_later(CASE_TIMEOUT_S, exit=True)
        print((RATE_CASES | FUNCTIONAL_CASES)[options.case](options))
        return 0
    try:
        device = choose_device(options.device)
    except earthshine.UserError as error:
        return f"error: {error}"
    device_name = torch.cuda.get_device_name(device) if device.type == "cuda" else "CPU"
    print(f"{device_name}, torch {torch.__version__}", flush=True)
    failure_count = 0
    for cases, job_count in ((RATE_CASES, 1), (FUNCTIONAL_CASES, options.jobs)):
        names = [name for name in cases if name.startswith(tuple(options.names))]
        with ThreadPoolExecutor(job_count) as executor:
            failure_count += sum(executor.map(run_case_in_process, names))
    return failure_count


if __name__ == "__main__":
    sys.exit(main())

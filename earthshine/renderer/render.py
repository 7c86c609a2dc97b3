"""The `render` command."""

import logging
import time
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

import numpy as np

from earthshine.common import limits
from earthshine.common.errors import UserError
from earthshine.common.outputs import claim_directory
from earthshine.common.progress import create_progress_bar
from earthshine.common.provenance import collect_provenance
from earthshine.common.settings import validate_settings
from earthshine.dataset_tools.dataset import Dataset, compute_pose_fingerprint
from earthshine.dataset_tools.formats.pose_csv import read_poses
from earthshine.dataset_tools.manifest import MANIFEST_FILE_NAME, Manifest
from earthshine.geometry.camera import DEFAULT_CAMERA, Camera
from earthshine.geometry.camera_io import load_camera
from earthshine.geometry.pose import Pose
from earthshine.imaging.albumentations_adapter import AlbumentationsPipeline
from earthshine.imaging.image_io import read_image
from earthshine.randomizers.background_fingerprint import compute_background_fingerprints
from earthshine.randomizers.frame_sampler import Randomizer, get_randomizer_name
from earthshine.randomizers.randomizer_fingerprint import compute_randomizer_fingerprint
from earthshine.randomizers.recipe import QualityPreset, Recipe, load_recipe
from earthshine.renderer.backends.local import render_locally
from earthshine.renderer.backends.settings import BackendSettings, split_overrides
from earthshine.renderer.job import (
    DEFAULT_TIMEOUT_S,
    DEVICES,
    RenderJob,
    check_worker_options,
    estimate_worker_bytes,
    parse_partition,
)
from earthshine.targets.target import Target, get_fingerprints
from earthshine.targets.target_io import load_targets

log = logging.getLogger(__name__)

DEFAULT_FRAME_COUNT = 1000


def render(
    *targets: str | Path | Target,
    out: str | Path,
    frames: int | None = None,
    seed: int = 0,
    recipe: str | Path | Recipe = "randomized",
    overrides: Sequence[str] = (),
    camera: str | Path | Camera | None = None,
    poses: str | Path | Sequence[Pose] = (),
    window: int | None = None,
    randomizers: Sequence[Randomizer] = (),
    workers: int | None = None,
    threads: int | None = None,
    timeout_s: float = DEFAULT_TIMEOUT_S,
    device: str = "auto",
    shard: str = "0/1",
    on: str = "local",
) -> Dataset:
    """Render frames of `targets` into the directory `out`, or the frames that it still lacks.

    `window` caps the render region's longer side in pixels, and selects the training quality
    preset. `shard` is the partition `I/N` to render, and `on` the backend: local, slurm or dask.
    """
    provenance = collect_provenance("render", locals())  # the only locals here are the arguments
    if device not in DEVICES:
        raise UserError(f"--device {device}: choose one of {', '.join(DEVICES)}")
    check_worker_options(workers, threads, timeout_s)
    partition_index, partition_count = parse_partition(shard)
    overrides, backend_settings = split_overrides(overrides, on)
    backend = _load_backend(on, backend_settings, Path(out))
    loaded_targets = load_targets(targets)
    pose_list = read_poses(Path(poses)) if isinstance(poses, str | Path) else poses
    frame_count = _resolve_frame_count(frames, pose_list)
    loaded_recipe = load_recipe(recipe, overrides)
    manifest = _create_manifest(
        loaded_targets, camera, seed, window, pose_list, randomizers, loaded_recipe
    )
    is_sole_writer = partition_count == 1 and on == "local"
    partition = None if is_sole_writer else f"{partition_index}/{partition_count}"
    with claim_directory(Path(out), MANIFEST_FILE_NAME, partition):
        dataset = Dataset.create(
            Path(out), manifest, loaded_targets, pose_list, frame_count, provenance
        )
        dataset.label_cache.remove_for_shards(dataset.missing)
        job = RenderJob(
            directory=dataset.folder.resolve(),
            frame_count=frame_count,
            shard_size=dataset.shard_size,
            worker_bytes=estimate_worker_bytes(manifest, loaded_targets),
            device=device,
            randomizers=randomizers,
            partition_index=partition_index,
            partition_count=partition_count,
            thread_count=threads,
            timeout_s=timeout_s,
        )
        _render_missing_shards(job, backend, workers)
        dataset = Dataset(out)  # to list the new shards
        if not dataset.missing:
            dataset.label_cache.write_missing()
    log.info(
        "%s holds %d frames%s", out, len(dataset), f" of {frame_count}" if dataset.missing else ""
    )
    return dataset


def _create_manifest(
    targets: Sequence[Target],
    camera: str | Path | Camera | None,
    seed: int,
    window: int | None,
    poses: Sequence[Pose],
    randomizers: Sequence[Randomizer],
    recipe: Recipe,
) -> Manifest:
    document = {
        "targets": get_fingerprints(targets),
        "camera": load_camera(camera or DEFAULT_CAMERA),
        "seed": seed,
        "window": window,
        "poses": compute_pose_fingerprint(np.array([pose.matrix for pose in poses]))
        if poses
        else None,
        "randomizers": list(map(get_randomizer_name, randomizers)),
        "recipe": recipe.model_copy(
            update={"trace": recipe.trace.apply_preset(QualityPreset.from_window(window))}
        ),
        "randomizer_fingerprints": list(map(compute_randomizer_fingerprint, randomizers)),
        "background_fingerprints": compute_background_fingerprints(recipe.environment),
    }
    manifest = validate_settings(Manifest, document, "render")
    _check_inputs(manifest)
    return manifest


def _render_missing_shards(
    job: RenderJob, backend: Callable[..., None], workers: int | None
) -> None:
    missing_count = sum(map(len, job.list_missing_shards()))
    start_time = time.monotonic()
    if not missing_count:
        return
    with create_progress_bar() as bar:
        task = bar.add_task(f"Rendering {missing_count} frames", total=missing_count)
        backend(job, workers=workers, advance=partial(bar.advance, task))
    frame_rate = missing_count / (time.monotonic() - start_time)
    log.info("Rendered %d frames at %.3g frames/s", missing_count, frame_rate)


def _load_backend(
    name: str, backend_settings: BackendSettings, output_directory: Path
) -> Callable[..., None]:
    """Return the backend's render function. submitit and Dask are imported only if needed."""
    if name == "slurm":
        from earthshine.renderer.backends.slurm import check_slurm, render_on_slurm

        check_slurm(output_directory)
        return partial(render_on_slurm, settings=backend_settings.slurm)
    if name == "dask":
        from earthshine.renderer.backends.dask import render_on_dask

        return partial(render_on_dask, settings=backend_settings.dask)
    return render_locally


def _resolve_frame_count(frames: int | None, poses: Sequence[Pose]) -> int:
    if frames is None:
        return len(poses) or DEFAULT_FRAME_COUNT
    max_count = len(poses) or limits.MAX_FRAMES
    if not 1 <= frames <= max_count:
        limit = "the number of poses given" if poses else "the limit"
        raise UserError(f"-n {frames}: ask for 1 to {max_count} frames, {limit}")
    return frames


def _check_inputs(manifest: Manifest) -> None:
    """Raise `UserError` before rendering if compositing the frames would fail."""
    recipe = manifest.recipe
    earth = recipe.environment.earth
    for path in filter(None, (earth.day_map, earth.cloud_map)):
        read_image(Path(path))
    if isinstance(recipe.augment, dict):
        AlbumentationsPipeline(recipe.augment).check(manifest.camera, recipe.look.channels)

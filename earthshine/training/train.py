"""The `train` command."""

import logging
from collections.abc import Sequence
from contextlib import nullcontext
from pathlib import Path

from earthshine.common.devices import choose_device
from earthshine.common.outputs import claim_directory
from earthshine.common.provenance import collect_provenance
from earthshine.common.settings import as_list
from earthshine.data_pipeline.sources import (
    TargetName,
    choose_targets,
    get_first_recipe,
    open_readers,
    read_sources,
)
from earthshine.dataset_tools.dataset import Dataset
from earthshine.geometry.camera import Camera
from earthshine.geometry.camera_io import load_camera
from earthshine.inference.run_directory import RunDirectory
from earthshine.training.distributed import is_first_process, run_on_every_rank
from earthshine.training.parameter_ranges import list_parameter_ranges
from earthshine.training.presets import resolve_train_settings
from earthshine.training.schedule import Budget
from earthshine.training.training_job import TrainingJob

log = logging.getLogger(__name__)


def train(
    *datasets: str | Path | Dataset,
    out: str | Path,
    models: Sequence[str] = (),
    preset: str | None = None,
    minutes: float | None = None,
    steps: int | None = None,
    start_from: str | Path | None = None,
    overrides: Sequence[str] = (),
    target: TargetName | Sequence[TargetName] = (),
    camera: str | Path | Camera | None = None,
    incomplete: bool = False,
    devices: int | None = None,
    device: str = "auto",
) -> Path:
    """Train into the run directory `out`, or resume the same training there, and return it.

    The budget is `minutes` (30 by default) or optimizer `steps`, over all of the run's networks.
    """
    provenance = collect_provenance("train", locals())
    budget = Budget.from_options(minutes, steps)
    torch_device = choose_device(device)
    readers = open_readers(datasets, incomplete)
    targets = choose_targets(readers, as_list(target))
    parent = RunDirectory(start_from) if start_from else None
    plan = resolve_train_settings(
        as_list(models), preset, parent, targets, get_first_recipe(readers), overrides, torch_device
    )
    loaded_camera = load_camera(camera) if camera else None
    settings, run = plan.settings, RunDirectory(out)
    job = TrainingJob(
        run=run,
        targets=targets,
        sources=read_sources(readers, targets, loaded_camera, settings.relight, settings.look),
        plan=plan,
        budget=budget,
        parent_path=str(start_from or ""),
        parameter_ranges=list_parameter_ranges(readers, settings),
        provenance=provenance,
    )
    run.check_job_matches(job.record)
    if run.is_finished:
        log.info("%s is already finished", out)
        return run.directory
    claim = claim_directory(run.directory, marker=run.record_path.name)
    with claim if is_first_process() else nullcontext():  # torchrun starts one process per rank
        run.check_job_matches(job.record)  # another process may have written it before the claim
        run_on_every_rank(job.run_training, devices, device)
    return run.directory

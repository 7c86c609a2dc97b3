"""The `enrol` command: adding targets to a run without training."""

import logging
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from earthshine.common.errors import UserError
from earthshine.common.outputs import claim_directory
from earthshine.common.provenance import collect_provenance
from earthshine.common.settings import as_list
from earthshine.data_pipeline.sources import (
    DataSource,
    TargetName,
    choose_targets,
    get_first_recipe,
    open_readers,
    read_sources,
)
from earthshine.dataset_tools.dataset import Dataset
from earthshine.inference.run_directory import RunDirectory
from earthshine.inference.training_poses import TrainingPoses
from earthshine.inference.weights_io import save_network
from earthshine.methods.confidence_calibration import ConfidenceCalibration
from earthshine.methods.registry import METHOD_PACKAGES, get_method
from earthshine.methods.spec import EnrolFunction, MethodSpec
from earthshine.networks.base import Network
from earthshine.targets.target import Target
from earthshine.training.calibrate import calibrate_run, log_calibration
from earthshine.training.data_loading import create_training_data
from earthshine.training.distributed import DistributedContext
from earthshine.training.fit import finalize_network
from earthshine.training.presets import resolve_train_settings
from earthshine.training.settings import TrainSettings

log = logging.getLogger(__name__)

_SAMPLES_PER_TARGET = 1000  # viewpoints about 3° apart; each is used at several roll angles


def enrol(
    run: str | Path,
    *datasets: str | Path | Dataset,
    out: str | Path,
    target: TargetName | Sequence[TargetName] = (),
) -> Path:
    """Write a run that also has templates of the new targets in `datasets`, and return it."""
    provenance = collect_provenance("enrol", locals())
    parent, enrolled, rank = RunDirectory(run), RunDirectory(out), DistributedContext()
    method, enrol_targets = _find_enrolling_method(parent)
    readers = open_readers(datasets)
    new_targets = _select_new_targets(parent, choose_targets(readers, as_list(target)))
    all_targets = [*parent.targets, *new_targets]
    sources = read_sources(readers, new_targets, None)
    record = RunDirectory.build_record(
        all_targets,
        {method.name: parent.get_model_settings(method.name)},
        {"from": str(run), "enrolled": [source.identity for source in sources]},
        parent.inference_settings,
    )
    with claim_directory(enrolled.directory, marker=enrolled.record_path.name):
        enrolled.check_job_matches(record)
        plan = resolve_train_settings(
            [method.name], None, parent, new_targets, get_first_recipe(readers), [], rank.device
        )
        finalize = partial(_finalize_from_sources, method, sources, plan.settings, rank)
        network = enrol_targets(plan.inherited[method.name], new_targets, finalize)
        enrolled.initialize_directory(record, all_targets, provenance)
        save_network(enrolled, method.name, network)
        TrainingPoses.collect([source.poses for source in sources], parent).save(enrolled)
        parent_settings = parent.record["training"].get("settings", {})
        sample_count = parent_settings.get("calibration_samples", plan.settings.calibration_samples)
        calibration, _ = calibrate_run(
            enrolled, sources, sample_count, rank.device.type, len(parent.targets)
        )
        enrolled.finish(_merge_calibrations(parent, calibration), parent.reference_statistics)
    log.info("Added %s, in %s", ", ".join(added.name for added in new_targets), out)
    log_calibration(enrolled)
    return enrolled.directory


def _find_enrolling_method(run: RunDirectory) -> tuple[MethodSpec, EnrolFunction]:
    for method in map(get_method, run.models):
        if method.enrol_targets:
            return method, method.enrol_targets
    supported = " or ".join(name for name in METHOD_PACKAGES if get_method(name).enrol_targets)
    raise UserError(f"{run.directory} has no {supported}; train one with --model {supported}")


def _select_new_targets(run: RunDirectory, targets: Sequence[Target]) -> list[Target]:
    known_names = {target.name for target in run.targets}
    new_targets = [target for target in targets if target.name not in known_names]
    if not new_targets:
        names = ", ".join(target.name for target in targets)
        raise UserError(
            f"{run.directory} already has targets named {names}; give a dataset of another target"
        )
    return new_targets


def _finalize_from_sources(
    method: MethodSpec,
    sources: Sequence[DataSource],
    settings: TrainSettings,
    rank: DistributedContext,
    network: Network,
) -> None:
    data_spec = method.create_data_spec(network.settings)
    max_sample_count = _SAMPLES_PER_TARGET * len(network.targets)
    data = create_training_data(
        sources, network, data_spec, settings, rank, max_sample_count=max_sample_count
    )
    finalize_network(network, data, settings)


def _merge_calibrations(parent: RunDirectory, new: ConfidenceCalibration) -> ConfidenceCalibration:
    """Return `new` with the parent's targets added, each with its existing calibration."""
    calibration = parent.calibration
    inherited = {target.name: calibration.get_for_target(target) for target in parent.targets}
    return new.model_copy(update={"targets": inherited | new.targets})

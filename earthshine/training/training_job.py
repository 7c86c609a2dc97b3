"""The work of `train` on each rank: fit the networks in turn, then calibrate the run."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import torch

from earthshine.common.errors import UserError
from earthshine.common.progress import console
from earthshine.common.provenance import Provenance
from earthshine.common.system_resources import configure_malloc
from earthshine.data_pipeline.sources import DataSource
from earthshine.inference.image_statistics import ParameterRanges, ReferenceImageStatistics
from earthshine.inference.run_directory import RunDirectory
from earthshine.inference.training_poses import TrainingPoses
from earthshine.inference.weights_io import load_network, save_network
from earthshine.methods.confidence_calibration import RECROP_MARGINS
from earthshine.methods.registry import get_method
from earthshine.methods.spec import Role
from earthshine.networks.base import Network
from earthshine.networks.settings import NetworkSettings
from earthshine.targets.target import Target, get_fingerprints
from earthshine.training.calibrate import calibrate_run, log_calibration
from earthshine.training.data_loading import create_training_data
from earthshine.training.distributed import DistributedContext
from earthshine.training.fit import finalize_network, fit_network, initialize_network
from earthshine.training.presets import ResolvedTrainSettings
from earthshine.training.schedule import Budget

log = logging.getLogger(__name__)

_CALIBRATION_TIME_FRACTION = 0.05
_MAX_CALIBRATION_MINUTES = 4


@dataclass(frozen=True, kw_only=True)
class TrainingJob:
    run: RunDirectory
    targets: list[Target]
    sources: list[DataSource]
    plan: ResolvedTrainSettings
    budget: Budget
    parent_path: str
    """The value of `--from`, or an empty string."""
    parameter_ranges: ParameterRanges
    provenance: Provenance

    @property
    def record(self) -> dict[str, Any]:
        """The content of run.json."""
        training = {
            "datasets": [source.identity for source in self.sources],
            **self.budget.to_record(),
            "from": self.parent_path,
            "settings": self.plan.settings,
        }
        return RunDirectory.build_record(
            self.targets, self._network_settings, training, self.plan.inference
        )

    def run_training(self, rank: DistributedContext) -> None:
        """Train each network that has no weight file yet. The first rank then finishes the run."""
        if rank.device.type == "cpu":
            configure_malloc()  # before any worker thread starts
        budgets = split_budget(self.budget, self.plan.networks)
        remaining_models = rank.broadcast_value(
            [model for model in self.plan.networks if not self.run.get_weights_path(model).exists()]
        )
        # Build all networks first, so that an invalid setting of the last one fails early.
        networks = {model: self._create_network(model) for model in remaining_models}
        for model, network in networks.items():
            self._train_network(model, network, budgets[model], rank)
        if rank.is_first:
            self._finish_run(rank.device)
            log.info("Saved the run in %s", self.run.directory)
            log_calibration(self.run)

    def _create_network(self, model: str) -> Network:
        parent_network = self.plan.inherited.get(model)
        has_weights = (
            parent_network
            or self._find_backbone_source(model)
            or self.run.get_checkpoint_path(model).exists()
        )
        backbone_weights = "none" if has_weights else self.plan.settings.weights
        network_type = get_method(model).import_network_type()
        torch.manual_seed(self.plan.settings.seed)
        with console.status("Getting the backbone's weights"):
            network = network_type(self.targets, self.plan.networks[model], backbone_weights)
        if parent_network:
            self._load_parent_weights(model, network, parent_network)
        return network

    def _load_parent_weights(self, model: str, network: Network, parent_network: Network) -> None:
        try:
            network.load_state_dict(parent_network.state_dict())
        except RuntimeError as error:
            first_mismatch = str(error).splitlines()[1].strip().partition(", ")[0]
            raise UserError(
                f"--from {self.parent_path}: its {model} network has another shape "
                f"({first_mismatch}); the target count, keypoint count, backbone, color and "
                "widths must match"
            ) from error

    def _train_network(
        self, model: str, network: Network, budget: Budget, rank: DistributedContext
    ) -> None:
        run, settings = self.run, self.plan.settings
        data_spec = get_method(model).create_data_spec(network.settings)
        data = create_training_data(self.sources, network, data_spec, settings, rank, budget)
        if rank.is_first:  # all inputs are now validated, so a rejected command writes nothing
            run.initialize_directory(self.record, self.targets, self.provenance)
        is_resuming = rank.broadcast_value(run.get_checkpoint_path(model).exists())
        if source_model := self._find_backbone_source(model):
            source = self._retained_networks.get(source_model) or load_network(run, source_model)
            _copy_matching_weights(source, network)
        if model not in self.plan.inherited:
            initialize_network(network.to(rank.device), data, settings)
        fit_network(model, network, data, settings, budget, run, rank, is_resuming)
        if rank.is_first:
            finalize_network(network, data, settings)
            save_network(run, model, network)
            run.get_checkpoint_path(model).unlink()

    def _finish_run(self, device: torch.device) -> None:
        """Write whatever is missing of the run's files, also if no network had to be trained."""
        run = self.run
        parent = RunDirectory(self.parent_path) if self.parent_path else None
        run.initialize_directory(self.record, self.targets, self.provenance)
        for model, network in self._retained_networks.items():
            save_network(run, model, network)
        TrainingPoses.collect([source.poses for source in self.sources], parent).save(run)
        if run.is_finished:
            return
        if parent and self._can_keep_calibration(parent):
            run.finish(parent.calibration, parent.reference_statistics)
            return
        sample_count = self.plan.settings.calibration_samples
        calibration, samples = calibrate_run(run, self.sources, sample_count, device.type)
        statistics = ReferenceImageStatistics(samples=samples, ranges=self.parameter_ranges)
        run.finish(calibration, statistics)

    def _can_keep_calibration(self, parent: RunDirectory) -> bool:
        """Return whether `parent` is calibrated, and a new detector leaves its poses unchanged."""
        if not any(get_method(model).refines_boxes for model in self._retained_networks):
            return False
        calibration = parent.calibration
        return (
            not calibration.failure
            and calibration.recrop_margins == RECROP_MARGINS
            and parent.inference_settings == self.plan.inference
        )

    @property
    def _retained_networks(self) -> dict[str, Network]:
        """The `--from` run's networks for the same targets, whose role no new network has."""
        trained_roles = {get_method(model).role for model in self.plan.networks}
        return {
            model: network
            for model, network in self.plan.inherited.items()
            if get_method(model).role not in trained_roles
            and get_fingerprints(network.targets) == get_fingerprints(self.targets)
        }

    @property
    def _network_settings(self) -> dict[str, NetworkSettings]:
        retained = {model: network.settings for model, network in self._retained_networks.items()}
        return retained | self.plan.networks

    def _find_backbone_source(self, model: str) -> str | None:
        """Return the pose model, if `model` is a new detector with the same backbone and input.

        That backbone has already been trained on the targets.
        """
        if model in self.plan.inherited or get_method(model).role is not Role.DETECTOR:
            return None
        candidates = self._network_settings
        detector_settings = candidates.pop(model)
        expected = detector_settings.backbone, detector_settings.color
        for name, settings in candidates.items():
            if (settings.backbone, settings.color) == expected:
                return name
        return None


def split_budget(budget: Budget, networks: Mapping[str, NetworkSettings]) -> dict[str, Budget]:
    """Return each network's budget, after time has been reserved for calibration."""
    reserved_minutes = min(_CALIBRATION_TIME_FRACTION * budget.minutes, _MAX_CALIBRATION_MINUTES)
    weights = {model: settings.time_share for model, settings in networks.items()}
    return replace(budget, minutes=budget.minutes - reserved_minutes).split(weights)


def _copy_matching_weights(source: Network, destination: Network) -> None:
    """Copy the tensors that have the same name and shape in both networks."""
    shapes = {name: tensor.shape for name, tensor in destination.state_dict().items()}
    matching_tensors = {
        name: tensor
        for name, tensor in source.state_dict().items()
        if shapes.get(name) == tensor.shape
    }
    destination.load_state_dict(matching_tensors, strict=False)

"""The presets, and the resolution of `train`'s options into settings."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from pydantic import create_model

from earthshine.common.errors import UserError
from earthshine.common.settings import apply_overrides, merge_settings
from earthshine.inference.run_directory import RunDirectory
from earthshine.inference.weights_io import load_network
from earthshine.methods.inference_settings import InferenceSettings
from earthshine.methods.registry import get_method
from earthshine.methods.spec import MethodSpec, Role
from earthshine.networks.base import Network
from earthshine.networks.settings import NetworkSettings
from earthshine.randomizers.recipe import Recipe
from earthshine.targets.target import Target
from earthshine.training.settings import TrainSettings


@dataclass(frozen=True, kw_only=True)
class Preset:
    pose_model: str = "heatmap"
    """The default for one target without symmetry."""
    symmetric_pose_model: str = "segmentation"
    """The default for a symmetric target or several targets.

    Of the two keypoint methods, only `segmentation` has a symmetry-aware loss and a class output.
    """
    detector_model: str = "detector"
    network_settings: Mapping[str, Mapping[str, Any]]
    """Changes to each model's default settings."""
    train_settings: dict[str, Any] = field(default_factory=dict)
    """Changes to the defaults of `TrainSettings`."""

    def select_models(self, targets: Sequence[Target]) -> list[str]:
        """Return the models to train if `--model` is not given."""
        if len(targets) > 1 or targets[0].symmetry:
            return [self.symmetric_pose_model, self.detector_model]
        return [self.pose_model, self.detector_model]


_LARGE_BACKBONE = "resnet50.a1_in1k"
PRESETS = {
    "small": Preset(network_settings={"segmentation": {"crop": 192}}),
    "large": Preset(
        network_settings={
            "heatmap": {"backbone": _LARGE_BACKBONE, "crop": 256, "widths": (64, 128, 256, 256)},
            "segmentation": {"backbone": _LARGE_BACKBONE, "widths": (64, 128, 256, 256)},
            "detector": {"backbone": _LARGE_BACKBONE, "crop": 192, "widths": (128, 256, 256)},
        },
        train_settings={"batch": 64, "learning_rate": 1.5e-3, "cache_mb": 4096},
    ),
    "xu": Preset(
        symmetric_pose_model="heatmap",
        detector_model="faster_rcnn",
        network_settings={
            "heatmap": {
                "backbone": "hrnet_w18.ms_aug_in1k",
                "crop": 768,
                "early_scale": 1,
                "widths": None,
                "dilation": 2,
                "sigma": 2,
                "loss": "squared",
                "hard_keypoints": 8,
            },
        },
        train_settings={"optimizer": "adam", "learning_rate": 1e-3, "batch": 4},
    ),
}
_DEFAULT_PRESET_BY_DEVICE_TYPE = {"cpu": "small", "cuda": "large"}


@dataclass(frozen=True)
class ResolvedTrainSettings:
    settings: TrainSettings
    networks: dict[str, NetworkSettings]
    """Those to train, in order. A detector is last, as it starts from the pose network."""
    inherited: dict[str, Network]
    """The networks of the `--from` run."""
    inference: InferenceSettings


def resolve_train_settings(
    models: Sequence[str],
    preset_name: str | None,
    parent: RunDirectory | None,
    targets: Sequence[Target],
    recipe: Recipe,
    overrides: Sequence[str],
    device: torch.device,
) -> ResolvedTrainSettings:
    """Return the settings from, in rising precedence: `recipe`, preset, `parent`, `overrides`."""
    preset_name = preset_name or _DEFAULT_PRESET_BY_DEVICE_TYPE[device.type]
    if preset_name not in PRESETS:
        raise UserError(f"--preset {preset_name}: choose one of {', '.join(PRESETS)}")
    preset = PRESETS[preset_name]
    inherited = {model: load_network(parent, model) for model in parent.models} if parent else {}
    methods = _get_methods(models or list(inherited) or preset.select_models(targets))

    changes = {**preset.network_settings}
    changes |= {model: dict(network.settings) for model, network in inherited.items()}
    color = {"color": _needs_color(targets, recipe)}
    # Each network's settings are a group under its name, so `--set` rejects other models' keys.
    groups: dict[str, Any] = {
        method.name: (
            method.settings_type,
            method.settings_type(**{**color, **changes.get(method.name, {})}),
        )
        for method in methods
    }
    inference = InferenceSettings()
    if parent and not parent.predates_inference_settings:
        inference = parent.inference_settings
    groups["inference"] = (InferenceSettings, inference)
    from_recipe = {key: getattr(recipe, key) for key in ("look", "environment", "augment")}
    defaults = create_model("Settings", __base__=TrainSettings, **groups)(**from_recipe)
    resolved = merge_settings(defaults, preset.train_settings, f"--preset {preset_name}")
    resolved = apply_overrides(resolved, overrides)
    return ResolvedTrainSettings(
        TrainSettings(**{key: getattr(resolved, key) for key in TrainSettings.model_fields}),
        {method.name: getattr(resolved, method.name) for method in methods},
        inherited,
        dict(resolved)["inference"],
    )


def _get_methods(models: Sequence[str]) -> list[MethodSpec]:
    """Return the specs of `models`, in the order of their roles."""
    methods = [get_method(model) for model in dict.fromkeys(models)]
    if len({method.role for method in methods}) < len(methods):
        raise UserError(
            f"--model {', '.join(models)}: a run has one detector and one pose network; "
            "name at most one of each"
        )
    return sorted(methods, key=lambda method: list(Role).index(method.role))


def _needs_color(targets: Sequence[Target], recipe: Recipe) -> bool:
    """Return the default of `color`: whether it helps to tell a target from the clutter."""
    are_textured = all(
        any(appearance.is_textured for appearance in target.mesh.appearances) for target in targets
    )
    has_true_colors = recipe.materials.own_colors == 1 and not recipe.look.mono
    return are_textured and has_true_colors and not recipe.scene.has_single_object

"""Earthshine: from a 3D model to labelled images, a pose network, and its score on photographs."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from earthshine.commands.demo import demo as demo
    from earthshine.commands.doctor import doctor as doctor
    from earthshine.commands.init_target import init as init
    from earthshine.commands.triangulate import triangulate as triangulate
    from earthshine.common.errors import UserError as UserError
    from earthshine.dataset_tools.convert import convert as convert
    from earthshine.dataset_tools.dataset import Dataset as Dataset
    from earthshine.dataset_tools.frame_compositing import finish as finish
    from earthshine.dataset_tools.inspection import inspect as inspect
    from earthshine.dataset_tools.torch_dataset import Frames as Frames
    from earthshine.evaluation.domain_shift import diagnose as diagnose
    from earthshine.evaluation.evaluate import evaluate as evaluate
    from earthshine.evaluation.studies.runner import study as study
    from earthshine.geometry.camera import Camera as Camera
    from earthshine.geometry.camera_io import load_camera as load_camera
    from earthshine.geometry.pose import Pose as Pose
    from earthshine.geometry.symmetry import Symmetry as Symmetry
    from earthshine.inference.export import export as export
    from earthshine.inference.predict import predict as predict
    from earthshine.inference.predictor import Predictor as Predictor
    from earthshine.inference.tracking.registry import tracker_for as tracker_for
    from earthshine.inference.tracking.track import track as track
    from earthshine.methods.results import Estimate as Estimate
    from earthshine.methods.results import Status as Status
    from earthshine.randomizers.frame import Frame as Frame
    from earthshine.renderer.render import render as render
    from earthshine.targets.target import Target as Target
    from earthshine.targets.target_io import load_target as load_target
    from earthshine.training.enrol import enrol as enrol
    from earthshine.training.train import train as train

# Names load on first use, so that `--help` is quick and only some commands pay for torch.
_MODULES = {
    "Camera": "geometry.camera",
    "Dataset": "dataset_tools.dataset",
    "Estimate": "methods.results",
    "Frame": "randomizers.frame",
    "Frames": "dataset_tools.torch_dataset",
    "Pose": "geometry.pose",
    "Predictor": "inference.predictor",
    "Status": "methods.results",
    "Symmetry": "geometry.symmetry",
    "Target": "targets.target",
    "UserError": "common.errors",
    "convert": "dataset_tools.convert",
    "demo": "commands.demo",
    "diagnose": "evaluation.domain_shift",
    "doctor": "commands.doctor",
    "enrol": "training.enrol",
    "evaluate": "evaluation.evaluate",
    "export": "inference.export",
    "finish": "dataset_tools.frame_compositing",
    "init": "commands.init_target",
    "inspect": "dataset_tools.inspection",
    "load_camera": "geometry.camera_io",
    "load_target": "targets.target_io",
    "predict": "inference.predict",
    "render": "renderer.render",
    "study": "evaluation.studies.runner",
    "track": "inference.tracking.track",
    "tracker_for": "inference.tracking.registry",
    "train": "training.train",
    "triangulate": "commands.triangulate",
}
__all__ = list(_MODULES)


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'earthshine' has no attribute '{name}'")
    return getattr(import_module(f"earthshine.{_MODULES[name]}"), name)

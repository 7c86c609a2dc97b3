"""Loads a run's networks on torch, or an export's on ONNX Runtime."""

from dataclasses import replace

from earthshine.inference.backends import onnx_backend
from earthshine.inference.run_directory import RunDirectory
from earthshine.methods.model_runner import ModelRunner


def load_models(run: RunDirectory, device_name: str = "auto") -> list[ModelRunner]:
    """Return the run's networks. `device_name` applies to torch, and not to an export."""
    models = (_load_model(run, name, device_name) for name in run.models)
    max_batch_size = run.inference_settings.max_batch_size
    return [replace(model, max_batch_size=max_batch_size) for model in models]


def _load_model(run: RunDirectory, model: str, device_name: str) -> ModelRunner:
    if run.is_export:
        return onnx_backend.load_model(run, model)
    from earthshine.inference.backends.torch_backend import load_model  # an export needs no torch

    return load_model(run, model, device_name)

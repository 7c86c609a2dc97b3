"""An exported run's networks on ONNX Runtime, with no torch."""

import logging
import os
from typing import Any

import numpy as np

from earthshine.common.errors import wrap_parse_errors
from earthshine.common.system_resources import choose_thread_count
from earthshine.geometry.array_ops import Array
from earthshine.inference.run_directory import EXPECTED_COMPLETE_RUN, RunDirectory
from earthshine.methods.model_runner import ModelRunner, NetworkOutputs

log = logging.getLogger(__name__)

ONNX_INPUT_NAMES = ("crops", "wanted")
"""The stored names of a graph's inputs: the crops (B, C, S, S) and their target indices (B,)."""
_PROVIDERS = ("CUDAExecutionProvider", "CPUExecutionProvider")


def _import_onnxruntime() -> Any:
    # Its wheels send telemetry to Microsoft. Only this variable stops the events at import.
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnxruntime

    onnxruntime.disable_telemetry_events()  # in case the user's program had loaded it already
    return onnxruntime


def _list_installed_providers() -> list[str]:
    return [name for name in _PROVIDERS if name in _import_onnxruntime().get_available_providers()]


def describe_provider() -> str:
    """Return the execution provider that a session uses, with the reason if it is a fallback."""
    onnxruntime, installed = _import_onnxruntime(), _list_installed_providers()
    from onnxruntime.datasets import get_example

    session = onnxruntime.InferenceSession(get_example("sigmoid.onnx"), providers=installed)
    return _describe_fallback(session) or installed[0]


def _describe_fallback(session: Any) -> str | None:
    """Return the provider and the reason, or None if the session has the preferred provider.

    ONNX Runtime lists CUDA even if its libraries are missing, and then uses the CPU.
    """
    used, preferred = session.get_providers()[0], _list_installed_providers()[0]
    if used == preferred:
        return None
    return f"{used}, because {preferred} does not load; check the driver, CUDA and cuDNN"


def load_model(run: RunDirectory, model: str) -> ModelRunner:
    session = _create_session(run, model)
    graph_inputs = session.get_inputs()  # the exporter omits an input that the network never reads
    output_names = [output.name for output in session.get_outputs()]
    is_batch_size_one = graph_inputs[0].shape[0] == 1

    def run_session(crops: Array, target_indices: Array) -> list[Array]:
        arrays = dict(zip(ONNX_INPUT_NAMES, (crops, target_indices), strict=True))
        feed = {item.name: np.ascontiguousarray(arrays[item.name]) for item in graph_inputs}
        outputs: list[Array] = session.run(output_names, feed)
        return outputs

    def forward(crops: Array, target_indices: Array) -> NetworkOutputs:
        call_count = len(crops) if is_batch_size_one else 1
        calls = map(run_session, np.split(crops, call_count), np.split(target_indices, call_count))
        return dict(zip(output_names, map(np.concatenate, zip(*calls, strict=True)), strict=True))

    return ModelRunner(model, run.get_model_settings(model), forward)


def _create_session(run: RunDirectory, model: str) -> Any:
    path = run.get_onnx_path(model)
    run.checksums.verify_file(path)
    onnxruntime = _import_onnxruntime()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = choose_thread_count()
    # Otherwise one network's idle threads spin on the cores that the next network needs.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    with wrap_parse_errors(path, EXPECTED_COMPLETE_RUN):
        session = onnxruntime.InferenceSession(path, options, _list_installed_providers())
    if fallback := _describe_fallback(session):
        log.warning("%s runs with %s", model, fallback)
    return session

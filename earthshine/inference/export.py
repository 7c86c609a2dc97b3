"""The `export` command: a run as ONNX graphs, which need no torch."""

import logging
import warnings
from contextlib import ExitStack
from pathlib import Path

import torch

from earthshine.common.outputs import claim_directory
from earthshine.common.progress import console, suppress_logging
from earthshine.common.provenance import collect_provenance
from earthshine.inference.backends.onnx_backend import ONNX_INPUT_NAMES
from earthshine.inference.run_directory import RunDirectory
from earthshine.inference.training_poses import TrainingPoses
from earthshine.inference.weights_io import load_network
from earthshine.networks.base import Network

log = logging.getLogger(__name__)

_OPSET_VERSION = 18


def export(run: str | Path, *, out: str | Path | None = None) -> Path:
    """Write `run` as ONNX graphs to the directory `out`, by default `run/onnx`, and return it.

    `predict`, `evaluate`, `track`, `diagnose` and `Predictor.load` accept it in place of `run`.
    """
    source = RunDirectory(run)
    exported = RunDirectory(out or Path(run) / "onnx")
    networks = {model: load_network(source, model) for model in source.models}
    calibration = source.calibration
    provenance = collect_provenance("export", {"run": run, "out": out})
    with claim_directory(exported.directory, exported.record_path.name):
        record = source.record | {"engine": "onnx"}
        exported.initialize_directory(record, source.targets, provenance)
        with ExitStack() as stack:  # an earlier export is replaced only once all are written
            for model, network in networks.items():
                path = exported.get_onnx_path(model)
                temporary_path = stack.enter_context(exported.checksums.write_file(path))
                with console.status(f"Exporting {model}"):
                    write_onnx_graph(network, temporary_path)
        TrainingPoses.load(source).save(exported)
        exported.finish(calibration, source.reference_statistics)
    log.info("Saved the export in %s", exported.directory)
    return exported.directory


def write_onnx_graph(network: Network, path: Path) -> None:
    """Trace `network.forward` at its crop size, and write the graph to `path`."""
    settings = network.settings
    output_names = list(network.outputs._fields)
    crops = torch.rand(1, settings.channels, settings.crop, settings.crop)
    batched_names = (*ONNX_INPUT_NAMES, *output_names) if network.exports_any_batch else ()
    with suppress_logging("torch.onnx"), warnings.catch_warnings():
        # Every size but the batch's is meant to become a constant of the graph.
        warnings.simplefilter("ignore", torch.jit.TracerWarning)
        warnings.filterwarnings("ignore", module="torch")
        warnings.filterwarnings("ignore", "You are using the legacy TorchScript")
        torch.onnx.export(
            network,
            (crops, torch.zeros(1, dtype=torch.long)),
            path,
            input_names=list(ONNX_INPUT_NAMES),
            output_names=output_names,
            opset_version=_OPSET_VERSION,
            dynamic_axes={name: {0: "batch"} for name in batched_names},
            dynamo=False,  # torchvision's detectors are written for the tracing exporter
        )

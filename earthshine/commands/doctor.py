"""The `doctor` command: check this machine's libraries and devices."""

import platform
import shutil
from collections.abc import Callable
from dataclasses import dataclass
from importlib import import_module, metadata
from importlib.util import find_spec

from earthshine.common.errors import UserError
from earthshine.common.progress import suppress_logging
from earthshine.common.system_resources import get_available_cpu_count, get_available_memory_bytes
from earthshine.renderer.blender_check import check_blender

_LIBRARIES = ("bpy", "torch", "torchvision", "timm", "lightning", "onnxruntime", "numpy", "trimesh")


@dataclass(frozen=True)
class DoctorReport:
    findings: dict[str, str]
    """The result of each check, by its name."""
    missing: list[str]
    """The names of the checks that failed."""

    def describe(self) -> str:
        lines = [
            f"{name:11}{'MISSING: ' * (name in self.missing)}{finding}"
            for name, finding in self.findings.items()
        ]
        failure_summary = f"{' and '.join(self.missing)} will not work here."
        return "\n".join(
            [*lines, failure_summary if self.missing else "Every command can run here."]
        )


def doctor() -> DoctorReport:
    """Run every check and return the results. Nothing is downloaded."""
    findings = {}
    missing = []
    for name, check in _CHECKS.items():
        try:
            findings[name] = check()
        except UserError as error:
            findings[name] = str(error)
            missing.append(name)
        except Exception as error:  # a broken library can raise any exception on import
            findings[name] = f"{error!r}; install Earthshine again in a new environment"
            missing.append(name)
    return DoctorReport(findings, missing)


def _describe_machine() -> str:
    return (
        f"Python {platform.python_version()} on {platform.system()} {platform.machine()}, "
        f"{get_available_cpu_count()} cores, {get_available_memory_bytes() / 2**30:.0f} GiB free"
    )


def _describe_versions() -> str:
    names = [name for name in ("earthshine", *_LIBRARIES) if find_spec(name)]
    return ", ".join(f"{name} {metadata.version(name)}" for name in names)


def _check_training_device() -> str:
    import torch

    from earthshine.common.devices import choose_device, find_cuda_failure
    from earthshine.training.device import choose_precision

    import_module("earthshine.training.train")  # as torchvision may not match torch
    with suppress_logging("earthshine.common.devices"):
        device = choose_device()
        gpu_count = torch.cuda.device_count()
    precision = choose_precision("auto", device)
    if device.type == "cuda":
        gpu_names = ", ".join(map(torch.cuda.get_device_name, range(gpu_count)))
        return f"torch on {gpu_names}, in {precision}"
    failure = gpu_count and find_cuda_failure(torch.device("cuda", 0))
    return f"torch on the CPU, in {precision}" + (f"; the GPU fails: {failure}" if failure else "")


def _check_pretrained_weights() -> str:
    from earthshine.networks.pretrained import find_cached_weights, get_hub_address
    from earthshine.networks.settings import NetworkSettings

    name = NetworkSettings().backbone
    if find_cached_weights(name):
        return f"{name} is on this machine"
    return f"the first training on a CPU will download {get_hub_address(name)}"


def _check_onnx_runtime() -> str:
    from earthshine.inference.backends.onnx_backend import describe_provider

    return f"ONNX Runtime with {describe_provider()}"


def _check_optional_tools() -> str:
    slurm = "there is sbatch" if shutil.which("sbatch") else "no sbatch, so no --on slurm"
    step = "STEP files open" if find_spec("cascadio") else "STEP files need `pip install cascadio`"
    return f"{slurm}; {step}"


_CHECKS: dict[str, Callable[[], str]] = {
    "Machine": _describe_machine,
    "Versions": _describe_versions,
    "Rendering": lambda: f"Cycles on {check_blender()}",
    "Training": _check_training_device,
    "Weights": _check_pretrained_weights,
    "Exports": _check_onnx_runtime,
    "Optional": _check_optional_tools,
}

"""The device that torch computes on."""

import gc
import logging
import os
import warnings
from functools import cache

import torch

from earthshine.common.errors import UserError

log = logging.getLogger(__name__)

DEVICE_NAMES = ("auto", "cpu", "cuda")


def choose_device(requested: str = "auto", index: int | None = None) -> torch.device:
    """Return the device for `requested`, one of `DEVICE_NAMES`.

    `auto` is CUDA only if a kernel runs on GPU `index`, which defaults to torchrun's LOCAL_RANK.
    """
    if requested not in DEVICE_NAMES:
        raise UserError(f"--device {requested}: choose one of {', '.join(DEVICE_NAMES)}")
    # Importing Lightning sets this to 1. `torch.cuda.is_available()` then only counts GPUs, and
    # Lightning initializes CUDA with an unusable driver, even for a training on the CPU.
    os.environ["PYTORCH_NVML_BASED_CUDA_CHECK"] = "0"
    if requested == "cpu":
        return torch.device("cpu")
    gpu = torch.device("cuda", int(os.environ.get("LOCAL_RANK", 0)) if index is None else index)
    failure = find_cuda_failure(gpu)
    if failure is None:
        return gpu
    if requested == "cuda":
        raise UserError(
            f"--device cuda: torch cannot use {gpu} ({failure}); install a driver and a torch "
            "build that support the GPU, or use --device cpu"
        )
    if torch.cuda.device_count():
        _warn_once(f"Using the CPU, because torch cannot use {gpu} ({failure})")
    return torch.device("cpu")


def find_cuda_failure(gpu: torch.device) -> str | None:
    """Run one kernel on `gpu`. Return the first line of its error, or None if it succeeds."""
    if not torch.cuda.device_count():
        return "no NVIDIA GPU is visible" if torch.version.cuda else "this torch build has no CUDA"
    try:
        with warnings.catch_warnings(action="ignore"):  # they repeat the error
            torch.ones(1, device=gpu).add_(1).item()
    except (RuntimeError, AssertionError, torch.cuda.DeferredCudaCallError) as error:
        return str(error).strip().partition("\n")[0]
    return None


def measure_free_gpu_bytes(gpu: torch.device) -> int:
    """Return the free memory of `gpu`, after releasing what this process no longer uses."""
    gc.collect()  # a finished Trainer keeps its tensors alive in reference cycles
    torch.cuda.empty_cache()
    return torch.cuda.mem_get_info(gpu)[0]


@cache
def _warn_once(message: str) -> None:
    log.warning(message)

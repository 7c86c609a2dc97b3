"""Precision, memory format and kernel selection on the training device."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.utils import deterministic

from earthshine.common.errors import UserError
from earthshine.common.system_resources import get_available_cpu_count
from earthshine.training.settings import TrainSettings

_MIN_MATMUL_WEIGHT_COUNT = 8192


def choose_precision(requested: str, device: torch.device) -> str:
    """Return `bf16` or `fp32`, for the setting `requested`, which may also be `auto`."""
    if requested != "auto":
        return requested
    return "bf16" if _has_bf16(device) else "fp32"


def prepare_network(network: nn.Module, device: torch.device, is_pretrained: bool) -> None:
    """Move `network` to `device` in training mode, and avoid the kernels that are slow on CPUs."""
    network.to(device, memory_format=torch.channels_last).train()  # type: ignore[call-overload]
    if device.type != "cpu":
        return
    torch.set_num_threads(min(torch.get_num_threads(), get_available_cpu_count()))
    for layer in network.modules():
        if isinstance(layer, nn.Conv2d) and layer.groups > 1:
            _avoid_slow_gradients(layer, is_pretrained)
        elif _is_wide_pointwise(layer):
            layer.forward = partial(_convolve_by_matmul, layer)


@contextmanager
def use_deterministic_algorithms() -> Iterator[None]:
    """Select torch's deterministic kernels. It warns of each operation that has none."""
    if torch.are_deterministic_algorithms_enabled():
        yield
        return
    torch.use_deterministic_algorithms(True, warn_only=True)
    # A debugging aid that slows each allocation.
    deterministic.fill_uninitialized_memory = False  # type: ignore[attr-defined]
    try:
        yield
    finally:
        torch.use_deterministic_algorithms(False)


@contextmanager
def explain_out_of_memory(settings: TrainSettings) -> Iterator[None]:
    """Report a full GPU as a `UserError` that names the settings to lower."""
    try:
        yield
    except torch.OutOfMemoryError as error:
        raise UserError(
            f"the GPU is out of memory with batch={settings.batch} and "
            f"cache_mb={settings.cache_mb:g}; train into a new output directory with lower "
            "values in --set, with --preset small, or with --device cpu"
        ) from error


def _avoid_slow_gradients(depthwise: nn.Conv2d, is_pretrained: bool) -> None:
    """Freeze a pretrained depthwise layer, unless it is 3x3 with stride 1.

    Only those have fast weight gradients on CPUs, and the others hold few weights.
    """
    is_strided = depthwise.stride[0] > 1
    convolve = depthwise.forward

    def convolve_in_float32(maps: Tensor) -> Tensor:
        with torch.autocast("cpu", enabled=False):
            return convolve(maps.float()).to(maps.dtype)

    if is_pretrained and (is_strided or depthwise.kernel_size[0] > 3):
        depthwise.weight.requires_grad_(False)
    if is_strided:  # in bf16, four such layers take as long as all the rest
        depthwise.forward = convolve_in_float32  # type: ignore[method-assign,assignment]


def _is_wide_pointwise(layer: nn.Module) -> bool:
    return (
        type(layer) is nn.Conv2d
        and (layer.kernel_size, layer.stride, layer.padding) == ((1, 1), (1, 1), (0, 0))
        and layer.weight.numel() >= _MIN_MATMUL_WEIGHT_COUNT
    )


def _convolve_by_matmul(layer: Any, maps: Tensor) -> Tensor:
    """Apply a 1x1 convolution without oneDNN, which reorders the weights in every call."""
    pixels = maps.permute(0, 2, 3, 1)
    return functional.linear(pixels, layer.weight.flatten(1), layer.bias).permute(0, 3, 1, 2)


def _has_bf16(device: torch.device) -> bool:
    """Return whether the hardware has bf16. Emulated bf16 is slower than fp32."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    capabilities = torch.cpu.get_capabilities()
    return bool(capabilities.get("avx512_bf16") or capabilities.get("amx_bf16"))

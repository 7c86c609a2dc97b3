"""Selection of Cycles' render device."""

from typing import Any

from earthshine.common.errors import UserError
from earthshine.common.system_resources import CyclesDevice

_GPU_BACKENDS = ("OPTIX", "CUDA", "HIP", "METAL", "ONEAPI")  # the fastest first


def choose_device(preferences: Any, requested: str, slot: int) -> CyclesDevice:
    """Enable GPU `slot % gpu_count` in Cycles' `preferences`, and return it or else the CPU."""
    available_backends = {backend for backend, *_ in preferences.get_device_types(None)}
    disabled_gpus = []
    for backend in _GPU_BACKENDS:
        if backend not in available_backends or requested.upper() not in ("AUTO", backend):
            continue
        listed_gpus = [
            gpu for gpu in preferences.get_devices_for_type(backend) if gpu.type == backend
        ]
        # Cycles lists a GPU whose driver is too old, and silently renders on the CPU instead.
        disabled_gpus += [gpu.name for gpu in listed_gpus if not gpu.meets_driver_requirement]
        if gpus := [gpu for gpu in listed_gpus if gpu.meets_driver_requirement]:
            preferences.compute_device_type = backend
            selected = gpus[slot % len(gpus)]
            for device in preferences.devices:
                device.use = device.id == selected.id
            return CyclesDevice(f"{selected.name} ({backend})", len(gpus))
    reason = disabled_gpus and f"the driver of {disabled_gpus[0]} is too old for Cycles"
    if requested in ("auto", "cpu"):
        return CyclesDevice(f"the CPU, because {reason}" if reason else "the CPU", 0)
    if reason:
        raise UserError(f"--device {requested}: {reason}; update the driver, or use auto or cpu")
    raise UserError(f"--device {requested}: Cycles finds no such GPU here; use auto or cpu")

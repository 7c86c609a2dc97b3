"""Host-to-device copies that do not synchronize the host with the device."""

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor


def copy_to_device(
    array: ArrayLike, device: torch.device | str, dtype: torch.dtype | None = None
) -> Tensor:
    """Return `array` on `device`, converted to `dtype` on the host. On a CPU it may share memory.

    A copy from pageable memory blocks until the CUDA stream is idle, so it is staged in pinned
    memory. PyTorch's host allocator reuses the staging buffer only after the copy has completed.
    """
    tensor = torch.as_tensor(np.require(array, requirements=["C", "W"]), dtype=dtype)
    if torch.device(device).type == "cuda":
        return tensor.pin_memory().to(device, non_blocking=True)
    return tensor.to(device)

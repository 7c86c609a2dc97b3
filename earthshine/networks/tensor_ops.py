"""Small tensor operations that networks and losses share."""

from contextlib import AbstractContextManager, nullcontext

import torch
from torch import Tensor


def disable_autocast(tensor: Tensor) -> AbstractContextManager[object]:
    """Return a context without autocast on the device of `tensor`. bf16 cannot resolve a pixel."""
    return nullcontext() if tensor.is_meta else torch.autocast(tensor.device.type, enabled=False)


def gather_per_sample(values: Tensor, indices: Tensor) -> Tensor:
    """Return (B, M, ...): `values[b, indices[b]]` for `values` (B, N, ...) and `indices` (B, M)."""
    return values[torch.arange(len(indices), device=indices.device)[:, None], indices]


def compute_weighted_mean(losses: Tensor, sample_weights: Tensor) -> Tensor:
    """Return the mean of `losses` (B,), weighted by `sample_weights` (B,). It is 0 if they are."""
    return (losses * sample_weights).sum() / sample_weights.sum().clamp(min=1e-12)

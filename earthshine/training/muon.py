"""Muon for weight matrices, and AdamW for the rest, in a few batched operations.

Muon steps along the orthogonalized momentum, so that all singular directions of a layer learn at
the same rate. `torch.optim.Muon` accepts no convolution kernels, loops over the weights, and
computes in bf16, which is slow on many CPUs.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import torch
from torch import Tensor

_MOMENTUM = 0.9
_VARIANCE_DECAY = 0.99
_MIN_MATRIX_SIDE = 32  # leaves the stem, the head and depthwise kernels to AdamW
_ITERATION_COUNT = 5


class Muon(torch.optim.Optimizer):
    """Every weight must have a gradient in every step."""

    def __init__(
        self,
        weights: Iterable[Tensor],
        lr: float,
        weight_decay: float,
        dtype: torch.dtype = torch.float32,
        map_function: Callable[..., Iterable[Any]] = map,
    ) -> None:
        """Orthogonalize in `dtype`. `map_function` may update the groups of weights in parallel."""
        super().__init__(weights, {"lr": lr, "weight_decay": weight_decay})
        self._map_function = map_function
        (self._weights,) = (group["params"] for group in self.param_groups)
        by_short_side = defaultdict(list)
        for weight in self._weights:
            if weight.requires_grad:
                short_side = min(len(weight), weight.numel() // len(weight))
                by_short_side[short_side if short_side >= _MIN_MATRIX_SIDE else 0].append(weight)
        self._adam_weights = by_short_side.pop(0, [])
        self._stacks = [
            _MatrixStack(by_short_side[side], dtype) for side in sorted(by_short_side, reverse=True)
        ]

    def step(self, closure: Callable[[], float] | None = None) -> Any:
        loss = closure() if closure else None
        list(self._map_function(self._update_group, [*self._stacks, None]))
        return loss

    @torch.no_grad()
    def _update_group(self, stack: "_MatrixStack | None") -> None:
        """Update the weights of `stack`, or those that AdamW trains if it is None."""
        weights = stack.weights if stack else self._adam_weights
        if not weights:
            return
        options = self.param_groups[0]
        gradients: list[Any] = [weight.grad for weight in weights]
        momenta = self._get_state(weights, "momentum")
        torch._foreach_lerp_(momenta, gradients, 1 - _MOMENTUM)
        if stack:
            directions = stack.orthogonalize(torch._foreach_lerp(gradients, momenta, _MOMENTUM))
        else:
            directions = self._compute_adam_directions(gradients, momenta)
        if decayed := [weight for weight in weights if weight.ndim > 1]:
            torch._foreach_mul_(decayed, 1 - options["lr"] * options["weight_decay"])
        torch._foreach_sub_(weights, directions, alpha=options["lr"])

    def _compute_adam_directions(
        self, gradients: list[Tensor], momenta: list[Tensor]
    ) -> list[Tensor]:
        state = self.state[self._adam_weights[0]]
        step = state["step"] = state.get("step", 0) + 1
        variances = self._get_state(self._adam_weights, "variance")
        squares = torch._foreach_mul(gradients, gradients)
        torch._foreach_lerp_(variances, squares, 1 - _VARIANCE_DECAY)
        stds = torch._foreach_div(variances, 1 - _VARIANCE_DECAY**step)
        torch._foreach_sqrt_(stds)
        torch._foreach_add_(stds, 1e-8)
        torch._foreach_mul_(stds, 1 - _MOMENTUM**step)
        return list(torch._foreach_div(momenta, stds))

    def _get_state(self, weights: list[Tensor], name: str) -> list[Tensor]:
        if name not in self.state[weights[0]]:
            for weight in weights:
                self.state[weight][name] = torch.zeros_like(weight)
        return [self.state[weight][name] for weight in weights]


class _MatrixStack:
    """Weights whose matrices have the same short side, as one zero-padded batch of wide matrices.

    Columns of zeros do not change the other columns of an orthogonalized matrix.
    """

    def __init__(self, weights: list[Tensor], dtype: torch.dtype) -> None:
        self.weights, self._dtype = weights, dtype
        shapes = [(len(weight), weight.numel() // len(weight)) for weight in weights]
        long_sides = list(map(max, shapes))
        self._matrices = weights[0].new_zeros(len(weights), min(shapes[0]), max(long_sides))
        # This scale matches the RMS of AdamW's update, so both share one learning rate.
        self._scales = 0.2 * weights[0].new_tensor(long_sides).sqrt()[:, None, None]
        self._views = []
        for matrix, weight, shape in zip(self._matrices, weights, shapes, strict=True):
            view = matrix[:, : max(shape)]
            self._views.append((view if view.shape == shape else view.T).view(weight.shape))

    def orthogonalize(self, updates: Sequence[Tensor]) -> list[Tensor]:
        """Return the orthogonalized and scaled `updates`, valid until the next call."""
        torch._foreach_copy_(self._views, list(updates))
        orthogonal = orthogonalize_matrices(self._matrices, self._dtype)
        torch.mul(orthogonal, self._scales, out=self._matrices)
        return self._views


def orthogonalize_matrices(matrices: Tensor, dtype: torch.dtype) -> Tensor:
    """Return `matrices` (B, M, N), M <= N, with their singular values mapped close to 1.

    Each Newton-Schulz iteration multiplies a matrix by a polynomial of its Gram matrix. In
    float32, those small factors are multiplied first, which leaves only two products with the wide
    matrix. In bf16 that would diverge, as rounding gives the Gram matrix negative eigenvalues.
    """
    fused_count = _ITERATION_COUNT if dtype == torch.float32 else 1
    norms = torch.linalg.vector_norm(matrices, dim=(1, 2), keepdim=True)
    matrices = (matrices / norms.add_(1e-12)).to(dtype)
    for _ in range(_ITERATION_COUNT // fused_count):
        gram = torch.bmm(matrices, matrices.mT)
        product = factor = _compute_factor(gram)
        for _ in range(fused_count - 1):
            gram = factor.bmm(gram).bmm(factor)
            factor = _compute_factor(gram)
            product = product.bmm(factor)
        matrices = product.bmm(matrices)
    return matrices


def _compute_factor(gram: Tensor) -> Tensor:
    factor = torch.baddbmm(gram, gram, gram, beta=-4.775, alpha=2.0315)
    factor.diagonal(dim1=1, dim2=2).add_(3.4445)
    return factor

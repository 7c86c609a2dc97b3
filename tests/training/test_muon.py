from copy import deepcopy

import pytest
import torch

from earthshine.training.muon import Muon, orthogonalize_matrices

MATRIX_SHAPES = [(40, 200), (72, 40, 1, 1), (40, 8, 3, 3), (32, 32), (300, 4, 3, 3)]
ADAM_SHAPES = [(16, 3, 3, 3), (64, 1, 3, 3), (50,)]
RATE, DECAY = 0.01, 0.1


def orthogonalize_by_svd(matrix):
    """Apply the iteration's polynomial to the singular values."""
    left, values, right = torch.linalg.svd(matrix / matrix.norm(), full_matrices=False)
    for _ in range(5):
        values = 3.4445 * values - 4.775 * values**3 + 2.0315 * values**5
    return left * values @ right


def create_weights(shapes):
    torch.manual_seed(0)
    layouts = {4: torch.channels_last}
    return [
        torch.randn(shape)
        .contiguous(memory_format=layouts.get(len(shape), torch.contiguous_format))
        .requires_grad_()
        for shape in shapes
    ]


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_orthogonalize_matrices_maps_singular_values_close_to_one(dtype):
    torch.manual_seed(0)
    matrices = torch.randn(3, 40, 200) * torch.logspace(-1, 0, 200)
    matrices[1] = torch.randn(40, 2) @ torch.randn(2, 200)
    matrices[2] = 0
    full_rank, low_rank, zero = torch.linalg.svdvals(
        orthogonalize_matrices(matrices, dtype).float()
    )
    assert full_rank.min() > 0.6 and low_rank[1] > 0.6
    assert max(full_rank.max(), low_rank.max()) < 1.25 and not zero.any()


def test_muon_updates_each_stacked_matrix_as_if_alone():
    weights = create_weights(MATRIX_SHAPES)
    expected = [weight.detach().clone() for weight in weights]
    momenta = list(map(torch.zeros_like, expected))
    optimizer = Muon(weights, RATE, DECAY)
    for _ in range(3):
        for weight, reference, momentum in zip(weights, expected, momenta, strict=True):
            weight.grad = torch.randn_like(weight)
            momentum.lerp_(weight.grad, 0.1)
            update = orthogonalize_by_svd(weight.grad.lerp(momentum, 0.9).flatten(1))
            update *= 0.2 * max(update.shape) ** 0.5
            reference.mul_(1 - RATE * DECAY).sub_(RATE * update.reshape(weight.shape))
        optimizer.step()
    torch.testing.assert_close(weights, expected, rtol=0, atol=2e-5)


def test_muon_equals_adamw_on_other_weights_and_leaves_frozen_ones():
    weights, frozen = create_weights(ADAM_SHAPES), torch.ones(40, 40)
    expected = deepcopy(weights)
    groups = [{"params": expected[:2]}, {"params": expected[2:], "weight_decay": 0}]
    adam = torch.optim.AdamW(groups, RATE, (0.9, 0.99), weight_decay=DECAY)
    muon = Muon([frozen, *weights], RATE, DECAY)
    for _ in range(3):
        for weight, reference in zip(weights, expected, strict=True):
            weight.grad = reference.grad = torch.randn_like(weight)
        muon.step()
        adam.step()
    torch.testing.assert_close(weights, expected)
    assert (frozen == 1).all()

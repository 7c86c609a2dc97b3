"""One training step: its operators on the `meta` device, its threads and its memory."""

from collections import Counter
from contextlib import contextmanager
from copy import deepcopy
from dataclasses import replace

import numpy as np
import pytest
import torch
from step_helpers import CPU, CROP_SIZE, create_network_and_data
from torch.utils._python_dispatch import TorchDispatchMode

from earthshine.training.device import prepare_network
from earthshine.training.step import open_training_step

pytestmark = pytest.mark.slow

META = torch.device("meta")


class OperatorCounter(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.counts = Counter()

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        self.counts[operator] += 1
        return operator(*args, **(kwargs or {}))


def count_bare_operators(network, device):
    """Count a forward and backward pass through the layers, with no labels and no decoding."""
    crops = torch.zeros(16, network.settings.channels, CROP_SIZE, CROP_SIZE, device=device)
    with OperatorCounter() as counter:
        network.pyramid(network.backbone(crops)).sum().backward()
    return counter.counts.total()


@pytest.mark.parametrize("model", ["heatmap", "segmentation", "detector"])
def test_step_reads_nothing_back_and_has_few_operators_at_any_batch_size(model, clutter_dataset):
    """A `meta` tensor has no values, so a read back raises. The cache holds one sample."""
    overrides = [f"{model}.color=true", "cache_mb=0.01"]
    network, data, settings = create_network_and_data(model, META, clutter_dataset, overrides)
    rng, counts = np.random.default_rng(0), []
    for batch_size in (16, 128):
        sized_data = replace(data, batch_size=batch_size)
        with open_training_step(network, sized_data, settings, uses_bf16=False) as step:
            for _ in range(2):  # the first step allocates constants and the optimizer's state
                with OperatorCounter() as counter:
                    step.set_gradients(CROP_SIZE, rng)
                    step.optimizer.step()
        counts.append(counter.counts)
    assert counts[0] == counts[1]
    assert counts[0].total() <= 2.5 * count_bare_operators(network, META)


@contextmanager
def use_thread_count(thread_count):
    previous_count = torch.get_num_threads()
    torch.set_num_threads(thread_count)
    try:
        yield
        assert torch.get_num_threads() == thread_count
    finally:
        torch.set_num_threads(previous_count)


def compute_gradients(network, data, settings, seed=0):
    with open_training_step(network, data, settings, uses_bf16=False) as step:
        terms, _ = step.set_gradients(CROP_SIZE, np.random.default_rng(seed))
    return terms, [weight.grad for weight in network.parameters()]


def test_step_in_two_threads_gives_gradient_of_mean_micro_batch_loss():
    network, data, settings = create_network_and_data("segmentation", CPU)
    with use_thread_count(2):
        terms, gradients = compute_gradients(network, data, settings)
    network.zero_grad()
    batches = [
        data.training.sample_batch(16, CROP_SIZE, rng) for rng in np.random.default_rng(0).spawn(2)
    ]
    with use_thread_count(1):
        loss = sum(sum(network.compute_loss(batch).values()) for batch in batches) / 2
        loss.backward()
    torch.testing.assert_close(sum(terms.values()), loss)
    torch.testing.assert_close(gradients, [weight.grad for weight in network.parameters()])


def test_step_divides_batch_that_does_not_fit_in_memory():
    network, data, settings = create_network_and_data("heatmap", CPU, overrides=["batch=18"])
    completed_sizes, max_size = [], 5

    def limit_batch_size(module, inputs):
        if len(inputs[0]) > max_size:
            raise torch.OutOfMemoryError
        completed_sizes.append(len(inputs[0]))

    network.backbone.register_forward_pre_hook(limit_batch_size)
    compute_gradients(network, data, settings)
    assert completed_sizes == [4, 5, 4, 5]
    max_size = 3
    with pytest.raises(torch.OutOfMemoryError):
        compute_gradients(network, data, settings)


def test_prepare_network_keeps_function_of_pointwise_convolution():
    layer = torch.nn.Conv2d(96, 128, 1)
    prepared, maps = deepcopy(layer), torch.randn(2, 96, 3, 5)
    prepare_network(prepared, CPU, is_pretrained=True)
    torch.testing.assert_close(prepared(maps), layer(maps))

"""Training on a GPU. `make test` runs this directory with the GPUs visible."""

import numpy as np
import pytest
import torch
from step_helpers import CPU, CROP_SIZE, create_network_and_data

from earthshine.training.step import open_training_step

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(not torch.cuda.device_count(), reason="no NVIDIA GPU is visible"),
]

GPU = torch.device("cuda", 0)


@pytest.mark.parametrize("model", ["heatmap", "segmentation", "detector"])
def test_cuda_step_never_waits_for_device_and_lowers_loss(model):
    network, data, settings = create_network_and_data(model, GPU)
    rng, losses = np.random.default_rng(0), []
    with open_training_step(network, data, settings, uses_bf16=True) as step:
        try:
            for _ in range(60):
                terms, _ = step.set_gradients(CROP_SIZE, rng)
                step.optimizer.step()
                losses.append(sum(terms.values()))
                torch.cuda.set_sync_debug_mode("error")  # the first step allocates constants
        finally:
            torch.cuda.set_sync_debug_mode("default")
    assert sum(losses[-10:]) < 0.9 * sum(losses[:10])


def test_cuda_batch_matches_cpu_batch():
    batch, expected = (
        create_network_and_data("segmentation", device)[1].training.sample_batch(
            64, CROP_SIZE, np.random.default_rng(0)
        )
        for device in (GPU, CPU)
    )
    assert (batch.images.cpu() - expected.images).abs().mean() < 1e-3
    for name, plane in expected.planes.items():
        assert (batch.planes[name].cpu() != plane).float().mean() < 1e-3

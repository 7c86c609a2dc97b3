"""Every output of every network, in torch and in ONNX Runtime."""

from types import SimpleNamespace

import pytest
import torch
from synthetic_batches import create_small_network, sample_batch

from earthshine.inference.backends import onnx_backend
from earthshine.inference.export import write_onnx_graph
from earthshine.methods.registry import METHOD_PACKAGES

pytestmark = pytest.mark.slow


def separate_outputs(network, batch):
    """Make an untrained network's scores differ by far more than rounding, so that ranks agree."""
    for layer in network.modules():
        if isinstance(layer, torch.nn.modules.batchnorm._BatchNorm):
            layer.momentum = 1
        elif isinstance(layer, torch.nn.Conv2d) and layer.weight.std() < 0.002:
            torch.nn.init.normal_(layer.weight, std=0.02)
    with torch.no_grad():
        network.compute_loss(batch)
    network.finalize_from_data([batch])


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("model", "overrides"),
    [*((model, {}) for model in METHOD_PACKAGES), ("segmentation", {"snap": False})],
)
def test_onnx_graph_matches_torch_on_every_output(model, overrides, tmp_path):
    network = create_small_network(model, **overrides)
    batch = sample_batch(network.targets[0], 6)
    separate_outputs(network, batch)
    write_onnx_graph(network.eval(), tmp_path / "graph.onnx")
    run = SimpleNamespace(
        get_onnx_path=lambda _: tmp_path / "graph.onnx",
        get_model_settings=lambda _: network.settings.model_dump(),
        checksums=SimpleNamespace(verify_file=lambda _: None),
    )
    crops = batch.images[:3].flip(3)
    target_indices = torch.tensor([0, 1, 1])
    outputs = onnx_backend.load_model(run, model).forward(crops.numpy(), target_indices.numpy())
    with torch.no_grad():
        expected_outputs = network(crops, target_indices)._asdict()
    assert list(outputs) == list(expected_outputs)
    for name, expected in expected_outputs.items():
        tolerance = 1e-3 * expected.abs().max().item()
        assert outputs[name] == pytest.approx(expected.numpy(), abs=tolerance), name

"""A run's networks on torch."""

import torch

from earthshine.common.devices import choose_device
from earthshine.geometry.array_ops import Array
from earthshine.inference.run_directory import RunDirectory
from earthshine.inference.weights_io import load_network
from earthshine.methods.model_runner import ModelRunner, NetworkOutputs


def load_model(run: RunDirectory, model: str, device_name: str = "auto") -> ModelRunner:
    device = choose_device(device_name)
    network = load_network(run, model)
    network.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]

    def forward(crops: Array, target_indices: Array) -> NetworkOutputs:
        inputs = (torch.from_numpy(array).to(device) for array in (crops, target_indices))
        with torch.inference_mode():
            outputs = network(*inputs)._asdict()
        return {name: values.cpu().numpy() for name, values in outputs.items()}

    return ModelRunner(model, network.settings.model_dump(), forward)

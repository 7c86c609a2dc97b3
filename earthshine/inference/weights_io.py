"""Saving and loading a run's network weights, as safetensors files."""

import safetensors.torch

from earthshine.common.errors import UserError
from earthshine.common.settings import validate_settings
from earthshine.inference.run_directory import RunDirectory
from earthshine.methods.registry import get_method
from earthshine.networks.base import Network


def save_network(run: RunDirectory, model: str, network: Network) -> None:
    tensors = {name: tensor.contiguous() for name, tensor in network.state_dict().items()}
    with run.checksums.write_file(run.get_weights_path(model)) as temporary_path:
        # `save_file` would ignore the umask, and create a file that only its owner can read.
        temporary_path.write_bytes(safetensors.torch.save(tensors))


def load_network(run: RunDirectory, model: str) -> Network:
    """Return the run's network named `model`, on the CPU and in evaluation mode."""
    if run.is_export:
        raise UserError(f"{run.directory} is an ONNX export; name the run that it was made from")
    method = get_method(model)
    stored_settings = run.get_model_settings(model)
    settings = validate_settings(method.settings_type, stored_settings, run.record_path)
    network = method.import_network_type()(run.targets, settings)
    weights_path = run.get_weights_path(model)
    with run.checksums.read_file(weights_path):
        network.load_state_dict(safetensors.torch.load_file(weights_path))
    return network.eval()

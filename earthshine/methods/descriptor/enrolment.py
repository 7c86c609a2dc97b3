"""Adding templates of new targets to a trained descriptor network."""

from collections.abc import Callable, Sequence

from earthshine.methods.descriptor.network import DescriptorNetwork
from earthshine.networks.base import Network
from earthshine.targets.target import Target


def enrol_targets(
    parent: DescriptorNetwork,
    new_targets: Sequence[Target],
    finalize_from_data: Callable[[Network], None],
) -> DescriptorNetwork:
    """Return a copy of `parent` with templates of `new_targets` appended to its own."""
    network = DescriptorNetwork(new_targets, parent.settings)
    network.load_state_dict(parent.state_dict())
    finalize_from_data(network)
    network.cpu().templates.classes += len(parent.targets)
    network.templates.replace(list(source.templates.buffers()) for source in (parent, network))
    return network

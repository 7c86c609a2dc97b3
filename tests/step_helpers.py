"""A small default network and its training data, on any device."""

from dataclasses import replace

import torch
from helpers import FORMAT_1

from earthshine.data_pipeline.data_spec import BackgroundBankSpec
from earthshine.data_pipeline.sources import choose_targets, open_readers, read_sources
from earthshine.methods.registry import get_method
from earthshine.randomizers.recipe import Recipe
from earthshine.training.data_loading import create_training_data
from earthshine.training.device import prepare_network
from earthshine.training.distributed import DistributedContext
from earthshine.training.presets import resolve_train_settings

CROP_SIZE = 64
CPU = torch.device("cpu")


def create_network_and_data(model, device, dataset=FORMAT_1 / "capped", overrides=()):
    readers = open_readers([dataset])
    targets, method = choose_targets(readers), get_method(model)
    overrides = [f"{model}.crop={CROP_SIZE}", *overrides]
    plan = resolve_train_settings([model], "small", None, targets, Recipe(), overrides, device)
    torch.manual_seed(0)
    network = method.import_network_type()(targets, plan.networks[model])
    spec = method.create_data_spec(network.settings)
    data = create_training_data(
        read_sources(readers, targets, None),
        network,
        replace(spec, backgrounds=BackgroundBankSpec(2, (1, 2))),
        plan.settings,
        DistributedContext(device=device),
    )
    prepare_network(network, device, is_pretrained=False)
    return network, data, plan.settings

"""Training for a number of optimizer steps."""

import itertools

import pandas as pd
import pytest
import torch

from earthshine.common.errors import UserError
from earthshine.data_pipeline import sample_cache
from earthshine.data_pipeline.data_spec import DataSpec
from earthshine.data_pipeline.sources import open_readers, read_sources
from earthshine.inference.run_directory import RunDirectory
from earthshine.methods.heatmap.network import HeatmapNetwork, HeatmapSettings
from earthshine.training import schedule
from earthshine.training.data_loading import create_training_data
from earthshine.training.distributed import DistributedContext
from earthshine.training.fit import fit_network
from earthshine.training.presets import resolve_train_settings
from earthshine.training.schedule import Budget

CPU = torch.device("cpu")
BATCH_SIZE = 2


class Interruption(Exception):
    pass


@pytest.fixture
def train_network(dataset, boxsat, tmp_path):
    """Trains a small network, and returns its weights and its log."""

    def train(name, steps, *overrides, interrupted_step=None):
        overrides = [f"batch={BATCH_SIZE}", "weights=none", "precision=fp32", *overrides]
        settings = resolve_train_settings(
            [], None, None, [boxsat], dataset.manifest.recipe, overrides, CPU
        ).settings
        run = RunDirectory(tmp_path / name)
        run.directory.mkdir(exist_ok=True)
        budget, rank = Budget(steps=steps), DistributedContext(device=CPU)
        torch.manual_seed(0)
        network = HeatmapNetwork([boxsat], HeatmapSettings(crop=64))
        step_indices = itertools.count()

        def interrupt(module, inputs):
            if module.training and next(step_indices) == interrupted_step:
                raise Interruption

        network.backbone.register_forward_pre_hook(interrupt)
        sources = read_sources(open_readers([dataset]), [boxsat], None)
        data = create_training_data(sources, network, DataSpec(), settings, rank, budget)
        is_resuming = run.get_checkpoint_path("heatmap").exists()
        fit_network("heatmap", network, data, settings, budget, run, rank, is_resuming)
        return network.state_dict(), pd.read_csv(run.log_path)

    return train


def are_equal(weights, other_weights):
    return all(torch.equal(weights[name], other_weights[name]) for name in weights)


def test_fit_streaming_weights_depend_on_seed_and_not_on_clock(train_network, monkeypatch):
    weights, log = train_network("first", 3, "cache_mb=0.01")
    for module in (schedule, sample_cache):
        monkeypatch.setattr(module, "monotonic", itertools.count(step=1000.0).__next__)
    assert are_equal(weights, train_network("slow", 3, "cache_mb=0.01")[0])
    assert not are_equal(weights, train_network("other", 3, "cache_mb=0.01", "seed=1")[0])
    assert log["samples"].tolist() == [BATCH_SIZE, 2 * BATCH_SIZE, 3 * BATCH_SIZE]
    assert log["minutes"].is_monotonic_increasing and log["minutes"].iloc[0] > 0


def test_fit_resumed_equals_uninterrupted(train_network):
    expected_weights, expected_log = train_network("uninterrupted", 7)
    with pytest.raises(Interruption):
        train_network("resumed", 7, interrupted_step=4)
    weights, log = train_network("resumed", 7)
    assert log["samples"].tolist() == expected_log["samples"].tolist()
    assert log["samples"].iloc[-1] == 7 * BATCH_SIZE
    assert are_equal(weights, expected_weights)


@pytest.mark.parametrize(
    ("steps", "weights", "expected"),
    [
        (100, (3, 1), [75, 25]),
        (7, (1, 1, 1), [2, 2, 3]),
        (2, (99, 1), [1, 1]),
        (2, (1, 99), [1, 1]),
    ],
)
def test_budget_split_sums_to_steps(steps, weights, expected):
    budgets = Budget(steps=steps).split(dict(zip("abc", weights, strict=False)))
    assert [budget.steps for budget in budgets.values()] == expected


@pytest.mark.parametrize(
    ("minutes", "steps", "message"),
    [(1, 10, "only one"), (None, 0, "--steps 0"), (None, 2.5, "integer"), (None, 1, "at least 2")],
)
def test_budget_rejects_invalid_options(minutes, steps, message):
    with pytest.raises(UserError, match=message):
        Budget.from_options(minutes, steps).split({"heatmap": 1, "detector": 1})

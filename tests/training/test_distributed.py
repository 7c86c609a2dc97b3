"""Training on two CPU processes."""

import logging
import os
import signal
import socket
import subprocess
import sys
import threading

import pandas as pd
import psutil
import pytest
import torch
from helpers import FORMAT_1
from torch import distributed

from earthshine.common.errors import UserError
from earthshine.data_pipeline.sources import open_readers, read_sources
from earthshine.inference.backends.torch_backend import load_model
from earthshine.inference.run_directory import RunDirectory
from earthshine.methods.heatmap.network import HeatmapNetwork
from earthshine.methods.heatmap.settings import HeatmapSettings
from earthshine.methods.registry import get_method
from earthshine.training.data_loading import create_training_data
from earthshine.training.distributed import run_on_every_rank
from earthshine.training.fit import fit_network
from earthshine.training.presets import resolve_train_settings
from earthshine.training.schedule import Budget

pytestmark = pytest.mark.slow

SMALL_OVERRIDES = ["batch=3", "weights=none", "heatmap.crop=64"]


def test_ranks_see_different_crops_and_end_with_equal_weights(
    dataset, boxsat, tmp_path, caplog, monkeypatch
):
    monkeypatch.setattr(logging.root, "handlers", [caplog.handler])
    sources = read_sources(open_readers([dataset]), [boxsat], None)
    settings = resolve_train_settings(
        [], None, None, [boxsat], dataset.manifest.recipe, SMALL_OVERRIDES, torch.device("cpu")
    ).settings

    def run_job(rank):
        print("x" * 2**17)  # more than a pipe holds
        assert os.environ["NCCL_SOCKET_IFNAME"] == os.environ["GLOO_SOCKET_IFNAME"] == "lo"
        logging.getLogger("earthshine.test").warning("from rank %d", rank.index)
        torch.manual_seed(rank.index)
        network = HeatmapNetwork([boxsat], HeatmapSettings(crop=64))
        batches = []
        network.backbone.register_forward_pre_hook(lambda _, inputs: batches.append(inputs[0]))
        data_spec = get_method("heatmap").create_data_spec(network.settings)
        data = create_training_data(sources, network, data_spec, settings, rank)
        run = RunDirectory(tmp_path)
        fit_network("heatmap", network, data, settings, Budget(steps=2), run, rank, False)
        weights = [parameter.data for parameter in network.parameters()]
        torch.save([batches[0], weights], tmp_path / f"{rank.index}")
        rank.broadcast_value(None)

    run_on_every_rank(run_job, devices=2, device_name="cpu")
    assert caplog.messages.count("from rank 0") == 1 and "from rank 1" not in caplog.messages
    (crops, weights), (other_crops, other_weights) = (torch.load(tmp_path / name) for name in "01")
    assert not torch.equal(crops, other_crops)
    assert all(map(torch.equal, weights, other_weights))
    assert pd.read_csv(tmp_path / "log.csv")["samples"].tolist() == [6, 12]


def test_run_on_every_rank_kills_blocked_rank_when_another_dies(tmp_path):
    def run_job(rank):
        (tmp_path / f"{os.getpid()}").touch()
        distributed.barrier()
        if rank.is_first:
            threading.Event().wait()  # as in an NCCL collective, which a dead peer does not end
        os.kill(os.getpid(), signal.SIGKILL)

    with pytest.raises(UserError, match="process 1 ended with status -9"):
        run_on_every_rank(run_job, devices=2, device_name="cpu")
    assert [psutil.pid_exists(int(path.name)) for path in tmp_path.iterdir()] == [False, False]


def test_two_torchrun_nodes_write_one_run(tmp_path):
    # The test owns the rendezvous store, so that its port is never released and bound again.
    listener = socket.create_server(("127.0.0.1", 0))
    store = distributed.TCPStore(
        "127.0.0.1",
        listener.getsockname()[1],
        is_master=True,
        wait_for_workers=False,
        master_listen_fd=listener.detach(),
    )
    command = [sys.executable, "-m", "torch.distributed.run", "--nnodes=2", "--rdzv-backend=c10d"]
    command += [f"--rdzv-endpoint=127.0.0.1:{store.port}", "--rdzv-conf=is_host=0"]
    command += ["--local-addr=127.0.0.1", "-m", "earthshine", "train", FORMAT_1 / "capped"]
    command += ["-o", tmp_path, "--steps=4", "--device=cpu"]
    command += [f"--set={override}" for override in (*SMALL_OVERRIDES, "detector.crop=64")]
    environment = os.environ | {"GLOO_SOCKET_IFNAME": "lo", "SLURM_CPUS_PER_TASK": "1"}
    nodes = [subprocess.Popen(command, env=environment) for _ in range(2)]
    try:
        assert [node.wait(timeout=600) for node in nodes] == [0, 0]
    finally:
        for node in nodes:
            node.terminate()  # torchrun forwards the signal to its worker
    log = pd.read_csv(tmp_path / "log.csv")
    assert log["model"].unique().tolist() == ["heatmap", "detector"] and len(log) == 4
    assert (log["samples"] % 6 == 0).all()
    run = RunDirectory(tmp_path)
    assert run.is_finished and load_model(run, "detector").size == 64

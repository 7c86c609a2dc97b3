"""Data-parallel processes: started by Earthshine on one node, or by torchrun on many."""

import logging
import os
import sys
from collections.abc import Callable
from contextlib import ExitStack, closing
from dataclasses import dataclass, field
from queue import SimpleQueue
from typing import Any

import torch
from lightning.pytorch.plugins.environments import LightningEnvironment
from torch import distributed

from earthshine.common.devices import choose_device
from earthshine.common.errors import UserError
from earthshine.common.processes import ChildProcess, MessageQueue
from earthshine.common.progress import ConsoleHandler, console
from earthshine.common.system_resources import choose_thread_count

JOB_DONE = "job done"
_LOOPBACK_ENVIRONMENT = dict.fromkeys(
    ("GLOO_SOCKET_IFNAME", "NCCL_SOCKET_IFNAME"), "lo0" if sys.platform == "darwin" else "lo"
)
_TORCHRUN_VARIABLES = ("RANK", "WORLD_SIZE", "LOCAL_WORLD_SIZE")


@dataclass(frozen=True)
class DistributedContext:
    """The rank of this process among those that train. Only rank 0 writes files and logs."""

    index: int = 0
    count: int = 1
    local_count: int = 1
    """The number of ranks on this node."""
    device: torch.device = field(default_factory=choose_device)

    @property
    def is_first(self) -> bool:
        return self.index == 0

    def broadcast_value[T](self, value: T) -> T:
        """Return rank 0's `value`. This blocks until rank 0 has made the same call."""
        values = [value]
        if self.count > 1:
            distributed.broadcast_object_list(values, src=0, device=torch.device("cpu"))
        return values[0]


class ExternalClusterEnvironment(LightningEnvironment):
    """Tells Lightning that its processes exist, so that it starts none, even in a Slurm job."""

    def __init__(self, rank: DistributedContext) -> None:
        super().__init__()
        self._rank = rank

    @property
    def creates_processes_externally(self) -> bool:
        return True

    def local_rank(self) -> int:
        return self._rank.index % self._rank.local_count

    def node_rank(self) -> int:
        return self._rank.index // self._rank.local_count

    def teardown(self) -> None:
        """The base class would delete torchrun's variables, which a second training needs."""


def is_first_process() -> bool:
    """Return False in the processes that torchrun has started as rank 1 or higher."""
    return not _is_under_torchrun() or os.environ["RANK"] == "0"


def run_on_every_rank(
    job: Callable[[DistributedContext], Any], devices: int | None, device_name: str = "auto"
) -> None:
    """Run `job` once for each device: as torchrun's rank, in this process, or in children."""
    device = choose_device(device_name)
    gpu_count = torch.cuda.device_count() if device.type == "cuda" else 0
    if _is_under_torchrun():
        index, count, local_count = (int(os.environ[name]) for name in _TORCHRUN_VARIABLES)
        if 0 < gpu_count < local_count:
            raise UserError(f"--nproc-per-node {local_count}: this node has {gpu_count} GPUs")
        run_in_process_group(job, DistributedContext(index, count, local_count, device), "env://")
        return
    count = max(gpu_count, 1) if devices is None else devices
    if count < 1 or 0 < gpu_count < count:
        raise UserError(f"--devices {devices}: give 1 or more, and no more than there are GPUs")
    if count == 1:
        job(DistributedContext(device=device))
        return
    rank_devices = [torch.device("cuda", index) if gpu_count else device for index in range(count)]
    _supervise_ranks(
        job, [DistributedContext(i, count, count, rank_devices[i]) for i in range(count)]
    )


def run_in_process_group(
    job: Callable[[DistributedContext], Any], rank: DistributedContext, rendezvous_url: str
) -> None:
    """Run `job` as `rank` of the process group that forms at `rendezvous_url`."""
    thread_count = torch.get_num_threads()
    is_cuda = rank.device.type == "cuda"
    choose_device(rank.device.type, rank.device.index)  # each GPU must work, not only the first
    if is_cuda:
        torch.cuda.set_device(rank.device)
    console.quiet = not rank.is_first
    torch.set_num_threads(choose_thread_count(rank.local_count))
    backend = "cpu:gloo,cuda:nccl" if is_cuda else "gloo"
    distributed.init_process_group(backend, rendezvous_url, world_size=rank.count, rank=rank.index)
    if (first_type := rank.broadcast_value(rank.device.type)) != rank.device.type:
        raise UserError(
            f"rank {rank.index} has the device {rank.device.type} and rank 0 has {first_type}; "
            "give --device cuda to see the reason, or --device cpu"
        )
    job(rank)
    # Not after a failure: NCCL would wait for the other ranks, and the supervisor for this one.
    distributed.destroy_process_group()
    torch.set_num_threads(thread_count)


def _is_under_torchrun() -> bool:
    return "TORCHELASTIC_RUN_ID" in os.environ


def _supervise_ranks(
    job: Callable[[DistributedContext], Any], ranks: list[DistributedContext]
) -> None:
    """Run every rank in a child process, and kill them all as soon as one fails.

    Rank 0 is a child too, because a process that waits in NCCL does not notice a dead peer.
    """
    messages: MessageQueue = SimpleQueue()
    logs_to_console = any(isinstance(handler, ConsoleHandler) for handler in logging.root.handlers)
    logging_options = logging.getLogger("earthshine").getEffectiveLevel(), logs_to_console
    with ExitStack() as stack:
        running = {}
        for rank in ranks:
            payload = job, rank, *logging_options
            child = ChildProcess(
                "earthshine.training.rank_process", payload, messages, _LOOPBACK_ENVIRONMENT
            )
            running[stack.enter_context(closing(child))] = rank
        # A file, so that no port is open to the network.
        rendezvous_url = (child.directory / "rendezvous").as_uri()
        for child in running:
            child.send(rendezvous_url)
        while running:
            child, message = messages.get()
            if isinstance(message, logging.LogRecord):
                logging.getLogger(message.name).handle(message)
            elif isinstance(message, Exception):
                raise message
            elif message == JOB_DONE:
                del running[child]
            elif child in running:
                child.close()
                raise UserError(
                    f"training process {running[child].index} ended with status "
                    f"{child.process.returncode}; run the command again to resume"
                )

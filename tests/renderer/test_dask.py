"""Dispatching shards on a real Dask cluster, with a stub for Blender."""

import dask
import pytest
from distributed import LocalCluster

from earthshine.common.errors import UserError
from earthshine.common.system_resources import CyclesDevice
from earthshine.renderer.backends import dask_tasks
from earthshine.renderer.backends.dask import render_on_dask
from earthshine.renderer.backends.settings import DaskSettings
from earthshine.renderer.job import RenderJob

pytestmark = pytest.mark.slow

SHARD_COUNT = 20


@pytest.fixture
def cluster():
    addresses = dict.fromkeys(("dashboard_address", "worker_dashboard_address"), "127.0.0.1:0")
    options = {"threads_per_worker": 1, "processes": False, "host": "tcp://127.0.0.1", **addresses}
    with LocalCluster(n_workers=0, scheduler_kwargs={"dashboard": False}, **options) as cluster:
        yield cluster
        # Otherwise closing waits 30 s for a scheduler that a test has shut down.
        with dask.config.set({"distributed.comm.timeouts.connect": "1s"}):
            cluster.close()


@pytest.fixture
def blender(monkeypatch):
    class FakeBlender:
        gpu_count, slots, rendered_frames = 0, [], []
        on_shard = staticmethod(lambda: None)

        def __init__(self, job, slot, thread_count):
            self.slots.append(slot)

        def wait_until_ready(self):
            return CyclesDevice("stub", self.gpu_count)

        def render_shard(self, shard, advance):
            self.on_shard()
            self.rendered_frames.extend(shard)

        def close(self):
            pass

    monkeypatch.setattr(dask_tasks, "WorkerProcess", FakeBlender)
    return FakeBlender


@pytest.fixture
def render_on_cluster(cluster, tmp_path):
    def render(**settings):
        frame_counts, job = [], RenderJob(tmp_path, SHARD_COUNT, 1, worker_bytes=1)
        render_on_dask(
            job,
            DaskSettings(address=cluster.scheduler_address, **settings),
            None,
            frame_counts.append,
        )
        return sum(frame_counts)

    return render


@pytest.mark.parametrize(("gpu_count", "expected_slot_count"), [(2, 4), (0, 5)])
def test_dask_blender_count_follows_gpus(
    cluster, blender, render_on_cluster, gpu_count, expected_slot_count
):
    cluster.scale(5)
    cluster.wait_for_workers(5, timeout=90)
    blender.gpu_count = gpu_count
    assert render_on_cluster() == SHARD_COUNT
    assert sorted(blender.slots) == list(range(expected_slot_count))
    assert sorted(blender.rendered_frames) == list(range(SHARD_COUNT))


def test_dask_adaptive_cluster_starts_from_no_worker(cluster, blender, render_on_cluster):
    cluster.adapt(minimum=0, maximum=1, interval="100ms", wait_count=1000)
    assert render_on_cluster() == SHARD_COUNT


def test_dask_without_workers_times_out(render_on_cluster):
    with pytest.raises(UserError, match="no worker for 0.1 s"):
        render_on_cluster(timeout_s=0.1)


def test_dask_scheduler_shutdown_is_reported(cluster, blender, render_on_cluster):
    cluster.scale(1)
    blender.on_shard = staticmethod(lambda: cluster.loop.add_callback(cluster.scheduler.close))
    with pytest.raises(UserError, match="scheduler stopped answering"):
        render_on_cluster()

"""A worker process: one Blender scene that renders shards in sequence.

It receives a notice of its payload and then shards as ranges. It sends its `CyclesDevice` and then
`WorkerEvent`s. `worker_process.py` is the parent's side.
"""

from functools import partial
from importlib import import_module
from typing import Any

from earthshine.common.processes import ParentConnection, run_child
from earthshine.common.system_resources import configure_malloc, limit_cpu_affinity
from earthshine.renderer.blender_check import explain_import_failure
from earthshine.renderer.job import WorkerEvent


def serve_shards(parent: ParentConnection) -> None:
    import_module("earthshine.dataset_tools.dataset")  # while the parent prepares the job
    messages = parent.receive_messages()
    if next(messages, None) is None:
        return
    job, slot, thread_count = parent.load_payload()
    configure_malloc()
    # Otherwise an idle Blender thread busy-waits on another core while Cycles renders.
    with limit_cpu_affinity(thread_count):
        renderer = _import_shard_renderer()(job, parent.directory)
    device = renderer.scene.use_device(job.device, slot, thread_count)
    renderer.scene.add_progress_callback(partial(parent.send, WorkerEvent.HEARTBEAT))
    parent.send(device)
    for shard in messages:
        renderer.render_shard(shard, partial(parent.send, WorkerEvent.FRAME_DONE))
        parent.send(WorkerEvent.SHARD_DONE)


def _import_shard_renderer() -> Any:
    try:
        from earthshine.renderer.shard_renderer import ShardRenderer
    except ImportError as error:
        raise explain_import_failure(error) from error
    return ShardRenderer


if __name__ == "__main__":
    run_child(serve_shards)

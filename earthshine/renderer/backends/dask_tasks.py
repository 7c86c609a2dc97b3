"""What runs in a Dask worker: tasks that share the worker's Blenders."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from earthshine.common.system_resources import CyclesDevice
from earthshine.renderer.job import RenderJob
from earthshine.renderer.worker_process import WorkerProcess

_IDLE_TIMEOUT_S = 120  # a command that is killed cannot close its Blenders

# Keys are a render's id and a slot.
_condition = threading.Condition()
_blenders: dict[tuple[str, int], WorkerProcess] = {}
_idle_timers: dict[tuple[str, int], threading.Timer] = {}


@dataclass(frozen=True)
class ShardTask:
    """Renders `shard` on the Blender of any free one of `slots`. With no shard, only starts one."""

    job: RenderJob
    render_id: str
    slots: tuple[int, ...]
    shard: range | None

    def __call__(self) -> CyclesDevice:
        with _acquire_blender(self.job, [(self.render_id, slot) for slot in self.slots]) as blender:
            if self.shard:
                blender.render_shard(self.shard, lambda frame_count: None)
            return blender.wait_until_ready()


def close_blenders(render_id: str) -> None:
    with _condition:
        for key in [key for key in _blenders if key[0] == render_id]:
            _close_blender(key)


@contextmanager
def _acquire_blender(job: RenderJob, keys: list[tuple[str, int]]) -> Iterator[WorkerProcess]:
    def list_free_keys() -> list[tuple[str, int]]:
        return [key for key in keys if key in _idle_timers or key not in _blenders]

    with _condition:
        key, *_ = _condition.wait_for(list_free_keys)  # a busy one finishes, or its watchdog fires
        if key in _idle_timers:
            _idle_timers.pop(key).cancel()
        else:
            _blenders[key] = WorkerProcess(job, slot=key[1], thread_count=job.thread_count or 1)
        blender = _blenders[key]
    try:
        yield blender
    except BaseException:
        _close_blender(key)
        raise
    with _condition:
        if key in _blenders:
            _idle_timers[key] = timer = threading.Timer(_IDLE_TIMEOUT_S, _close_if_idle, [key])
            timer.daemon = True
            timer.start()
            _condition.notify_all()


def _close_if_idle(key: tuple[str, int]) -> None:
    with _condition:
        if key in _idle_timers:
            _close_blender(key)


def _close_blender(key: tuple[str, int]) -> None:
    with _condition:
        if timer := _idle_timers.pop(key, None):
            timer.cancel()
        if blender := _blenders.pop(key, None):
            blender.close()
        _condition.notify_all()

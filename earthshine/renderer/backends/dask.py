"""Rendering on a Dask cluster. A task is a shard."""

from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError
from contextlib import contextmanager, suppress

from distributed import Client, LocalCluster
from distributed.client import ClosedClientError

from earthshine.common.errors import UserError
from earthshine.common.progress import suppress_logging
from earthshine.renderer.backends.dask_dispatcher import Dispatcher
from earthshine.renderer.backends.dask_tasks import close_blenders
from earthshine.renderer.backends.local import compute_max_worker_count
from earthshine.renderer.backends.settings import DaskSettings
from earthshine.renderer.job import RenderJob

_ANY_LOOPBACK_PORT = "127.0.0.1:0"  # for the status pages, which Dask always serves
_CLOSE_TIMEOUT_S = 10
_CONNECTION_ERRORS = (OSError, CancelledError, ClosedClientError)


def render_on_dask(
    job: RenderJob, settings: DaskSettings, workers: int | None, advance: Callable[[int], None]
) -> None:
    local_worker_count = min(
        workers or compute_max_worker_count(job), len(job.list_missing_shards())
    )
    with suppress_logging("distributed"), _open_client(settings, local_worker_count) as client:
        dispatcher = Dispatcher(client, job, workers)
        try:
            dispatcher.render_shards(advance, settings.timeout_s)
        except _CONNECTION_ERRORS as error:
            raise UserError(
                f"the Dask scheduler stopped answering ({error!r}); finished shards are kept, "
                "so run the command again"
            ) from error
        finally:
            dispatcher.cancel_tasks()
            with suppress(*_CONNECTION_ERRORS):  # an idle Blender is also closed by its timer
                client.run(
                    close_blenders,
                    dispatcher.render_id,
                    on_error="ignore",
                    callback_timeout=_CLOSE_TIMEOUT_S,
                )


@contextmanager
def _open_client(settings: DaskSettings, worker_count: int) -> Iterator[Client]:
    if settings.address:
        try:
            client = Client(settings.address, set_as_default=False, timeout=10)
        except (OSError, ValueError) as error:
            raise UserError(f"dask.address: no scheduler answers at {settings.address}") from error
        with client:
            yield client
        return
    # Blender has its own processes, so threads suffice here. They open no port that would run code
    # for anyone on the machine, and need no `__main__` guard in a user's script.
    cluster = LocalCluster(
        n_workers=worker_count,
        threads_per_worker=1,
        processes=False,
        dashboard_address=_ANY_LOOPBACK_PORT,
        worker_dashboard_address=_ANY_LOOPBACK_PORT,
        scheduler_kwargs={"dashboard": False},
    )
    with cluster, Client(cluster, set_as_default=False) as client:
        yield client

"""Backend settings. They do not affect the frames, so they are not part of the recipe."""

import re
from collections.abc import Sequence
from typing import Annotated

from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt

from earthshine.common.errors import UserError
from earthshine.common.settings import Settings, apply_overrides

BACKENDS = ("local", "slurm", "dask")

SlurmName = Annotated[str, Field(pattern=r"^[\w.,:@+-]+$")]  # it goes into a job script


class SlurmSettings(Settings):
    jobs: PositiveInt = 32
    """The maximum number of jobs in the array."""
    cpus: PositiveInt = 4
    """The CPU cores of each job. `gpus`, `memory_gb` and `time_min` are also per job."""
    gpus: NonNegativeInt | None = None
    memory_gb: PositiveFloat | None = None
    time_min: PositiveInt = 120
    partition: SlurmName | None = None
    account: SlurmName | None = None
    qos: SlurmName | None = None


class DaskSettings(Settings):
    address: str | None = None
    """The scheduler's address. If None, a cluster is started on this machine."""
    timeout_s: Annotated[float, Field(gt=0, le=1e6)] = 600
    """How long the cluster may have no worker, in seconds."""


class BackendSettings(Settings):
    slurm: SlurmSettings = SlurmSettings()
    dask: DaskSettings = DaskSettings()


def split_overrides(overrides: Sequence[str], on: str) -> tuple[list[str], BackendSettings]:
    """Return the recipe's overrides, and the backend settings that the other overrides give."""
    if on not in BACKENDS:
        raise UserError(f"--on {on}: choose one of {', '.join(BACKENDS)}")
    groups = {override: re.split(r"[.=]", override)[0].strip() for override in overrides}
    for override, group in groups.items():
        if group in BackendSettings.model_fields and group != on:
            raise UserError(f"--set {override}: this key needs --on {group}")
    backend_overrides = [override for override in overrides if groups[override] == on]
    # Read as text, or YAML would take the account 0123 for an octal number.
    settings = apply_overrides(BackendSettings(), backend_overrides, as_text=True)
    return [override for override in overrides if override not in backend_overrides], settings

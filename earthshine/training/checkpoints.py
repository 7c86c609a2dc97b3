"""The checkpoint from which an interrupted training resumes."""

import torch

from earthshine.common.checksums import verify_zip_members
from earthshine.common.errors import wrap_parse_errors
from earthshine.inference.run_directory import RunDirectory

OWNER_KEY = "earthshine_owner"


def get_checkpoint_owner(run: RunDirectory, model: str) -> str:
    """Return what ties a checkpoint to one network of one job: its name and run.json's checksum."""
    return f"{model} of run {run.checksums.read_entries().get(run.record_path)}"


def verify_checkpoint(run: RunDirectory, model: str) -> None:
    """Raise `UserError` if the checkpoint is damaged, or belongs to another network or run."""
    path, expected_owner = run.get_checkpoint_path(model), get_checkpoint_owner(run, model)
    with wrap_parse_errors(path, "an undamaged checkpoint; delete it and repeat the train command"):
        verify_zip_members(path)  # torch writes CRCs, and does not check them
        checkpoint = torch.load(path, "cpu", weights_only=True)
        owner = checkpoint.get(OWNER_KEY, expected_owner)  # format 1 has none
        if owner != expected_owner:
            raise ValueError(f"it belongs to {owner}, not {expected_owner}")

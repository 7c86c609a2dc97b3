"""The `inspect` command: verifying a dataset, and summarizing its content."""

import logging
import os
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from earthshine.common.errors import UserError
from earthshine.common.outputs import claim_files
from earthshine.common.progress import create_progress_bar
from earthshine.common.system_resources import get_available_cpu_count
from earthshine.dataset_tools.contact_sheet import draw_overview
from earthshine.dataset_tools.dataset import Dataset
from earthshine.dataset_tools.shards import find_damaged_file

log = logging.getLogger(__name__)

_DEFAULT_FILE_NAME = "inspection.png"
_MAX_LISTED_SHARDS = 20


@dataclass(frozen=True)
class InspectionReport:
    lines: list[str]
    missing: list[range]
    damaged: list[Path]
    picture: Path | None
    """None if there is no intact frame to draw, or the default path is read-only."""

    def describe(self) -> str:
        lines = [*self.lines]
        if self.missing:
            spans = _format_truncated_list(
                [f"{shard.start}-{shard.stop - 1}" for shard in self.missing]
            )
            lines.append(f"Missing: frames {spans}. Run the render command again")
        if self.damaged:
            lines.append("Damaged: delete these, and run the render command again")
            lines += [f"  {path}" for path in self.damaged]
        if not (self.missing or self.damaged):
            lines.append("Every shard is there and matches its checksums")
        if self.picture:
            lines.append(f"Contact sheet and coverage: {self.picture}")
        return "\n".join(lines)


def inspect(dataset: str | Path | Dataset, *, out: str | Path | None = None) -> InspectionReport:
    """Verify every shard, and draw sample frames and coverage plots into the PNG file `out`."""
    opened_dataset = Dataset(dataset.folder if isinstance(dataset, Dataset) else dataset)
    image_path = Path(out or opened_dataset.folder / _DEFAULT_FILE_NAME)
    if image_path.suffix.lower() != ".png":
        raise UserError(f"{image_path}: the output's name must end in .png")
    if not (out or os.access(opened_dataset.folder, os.W_OK)):
        log.warning("%s is read-only; add -o FILE.png for a contact sheet", opened_dataset.folder)
        return _verify_dataset(opened_dataset)
    # A file under the default name with no ownership record is from an earlier version.
    is_default = image_path.resolve() == (opened_dataset.folder / _DEFAULT_FILE_NAME).resolve()
    with claim_files("inspect", [image_path], is_unrecorded_output=lambda _: is_default) as claim:
        inspection = _verify_dataset(opened_dataset)
        if not opened_dataset.shards:
            return inspection
        lines = draw_overview(opened_dataset, claim.get_staging_path(image_path))
    return replace(inspection, lines=lines, picture=image_path)


def _verify_dataset(dataset: Dataset) -> InspectionReport:
    """Verify every file, and remove the damaged shards from `dataset.shards`."""
    dataset.verify_given_poses()
    _ = dataset.targets  # loading verifies them
    missing = dataset.missing
    damaged_files = _find_damaged_files(dataset)
    dataset.shards = [shard for shard in dataset.shards if shard not in damaged_files]
    damaged = [*damaged_files.values(), *dataset.label_cache.find_damaged()]
    return InspectionReport([], missing, damaged, None)


def _find_damaged_files(dataset: Dataset) -> dict[range, Path]:
    with (
        create_progress_bar(transient=True) as bar,
        ThreadPoolExecutor(get_available_cpu_count()) as threads,
    ):
        checks = threads.map(partial(find_damaged_file, dataset.folder), dataset.shards)
        files = list(bar.track(checks, len(dataset.shards), description="Checking"))
    return {shard: file for shard, file in zip(dataset.shards, files, strict=True) if file}


def _format_truncated_list(names: list[str]) -> str:
    omitted_count = len(names) - _MAX_LISTED_SHARDS
    suffix = f" and {omitted_count} more shards" if omitted_count > 0 else ""
    return ", ".join(names[:_MAX_LISTED_SHARDS]) + suffix

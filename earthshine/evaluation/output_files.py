"""Claiming the files that `evaluate` and `study` write."""

from collections.abc import Iterable, Sequence
from contextlib import AbstractContextManager
from pathlib import Path

from earthshine.common.errors import UserError
from earthshine.common.outputs import FileClaim, claim_files
from earthshine.dataset_tools.formats.pose_csv import PoseCsvReader
from earthshine.dataset_tools.readers import open_reader
from earthshine.evaluation.report.html import is_written_page

REPORT_FILE_NAME = "report.html"
SUMMARY_FILE_NAME = "summary.json"
FRAMES_FILE_NAME = "frames.csv"


def claim_report(
    command: str, directory: Path, table_names: Sequence[str], inputs: Iterable[object]
) -> AbstractContextManager[FileClaim]:
    """Claim `REPORT_FILE_NAME` and `table_names` in `directory`.

    A full set with no ownership record counts as an earlier version's if the report is recognized.
    """
    paths = [directory / name for name in (*table_names, REPORT_FILE_NAME)]
    return claim_files(
        command,
        paths,
        inputs=inputs,
        is_unrecorded_output=lambda _: all(map(Path.is_file, paths)) and is_written_page(paths[-1]),
    )


def require_separate_output(testset: Path, directory: Path) -> None:
    """Refuse to write a CSV file where it would be read as the labels of `testset`."""
    is_same = testset.resolve() == directory.resolve()
    if is_same and isinstance(open_reader(testset, incomplete=True), PoseCsvReader):
        raise UserError(
            f"-o {directory} is the test set, whose labels are the CSV file in it; "
            f"name another directory, such as {directory / 'evaluation'}"
        )

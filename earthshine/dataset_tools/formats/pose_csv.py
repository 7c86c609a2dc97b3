"""Tables of poses: a list to render, or the labels of a directory of images."""

import logging
import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from earthshine.common.errors import UserError, format_names, wrap_parse_errors
from earthshine.common.table_io import NAME_COLUMNS, Table, escape_csv_formula, read_columns
from earthshine.dataset_tools.discovery import load_nearby_camera, load_nearby_targets
from earthshine.dataset_tools.formats.label_images import ImageIndex, load_checked_image
from earthshine.dataset_tools.formats.protocols import DatasetReader, Purpose, get_only_target
from earthshine.dataset_tools.formats.speed import read_named_labels, read_speed_labels
from earthshine.dataset_tools.labels import POSE_COLUMNS, validate_pose
from earthshine.dataset_tools.samples import Annotation, ImageSample
from earthshine.geometry.camera import Camera
from earthshine.geometry.pose import Pose
from earthshine.targets.target import Target

log = logging.getLogger(__name__)

# Columns are found by name, so the order of a quaternion is never guessed.
_POSE_COLUMN_NAMES = ", ".join(POSE_COLUMNS)
_ESTIMATE_COLUMN = re.compile(r"status|reason|confidence|time_s|box_.*|cov_.*")
_ACCEPTED = "accepted"
FLAGGED_STATUSES = frozenset(
    {"no_target", "too_few_keypoints", "ambiguous", "poor_fit", "carried", "unreadable"}
    | {"uncalibrated", "position_only"}
)
"""What `predict` and `track` write under `status` unless a full pose is accepted."""


class PoseCsvReader(DatasetReader):
    """Reads a table of poses, or the directory that holds it and the images."""

    format_name = "pose_csv"

    @staticmethod
    def matches_layout(path: Path) -> bool:
        return bool(_list_table_files(path))

    def read_targets(self) -> list[Target]:
        return load_nearby_targets(_list_table_files(self.path)[0].parent)

    def read_samples(
        self, targets: Sequence[Target], purpose: Purpose, camera: Camera | None = None
    ) -> list[ImageSample]:
        target = get_only_target(self.path, targets)
        table_path, *other_paths = _list_table_files(self.path)
        if other_paths:
            raise UserError(
                f"{self.path} has several tables; name the one with the poses, such as {table_path}"
            )
        camera = camera or load_nearby_camera(table_path.parent)
        annotations_by_name = defaultdict(list)
        for name, pose in read_named_poses(table_path, target):
            annotations_by_name[name].append(Annotation(0, pose))
        images = ImageIndex([table_path.parent, table_path.parent / "images"])
        paths = {name: images.find_path(name) for name in annotations_by_name}
        if self.path.is_dir():
            images.warn_unlabeled(paths.values(), table_path)
        return [
            ImageSample(
                name,
                camera,
                partial(load_checked_image, path, camera),
                annotations_by_name[name],
                path,
            )
            for name, path in paths.items()
        ]


def read_poses(path: Path) -> list[Pose]:
    """Return each row's `body_to_camera`, in the file's order."""
    if path.suffix.lower() == ".json":
        return [pose for _, pose in read_speed_labels(path)]
    with wrap_parse_errors(
        path, f"a SPEED label file, or CSV with the columns {_POSE_COLUMN_NAMES}"
    ):
        return list(_parse_poses(read_columns(path, POSE_COLUMNS), []).values())


def read_named_poses(path: Path, target: Target | None = None) -> list[tuple[str, Pose]]:
    """Return each image's name and `body_to_camera`. `target` selects among several targets."""
    if path.suffix.lower() == ".json":
        return read_named_labels(path)
    with wrap_parse_errors(path, f"CSV with the columns {NAME_COLUMNS[0]}, {_POSE_COLUMN_NAMES}"):
        table = _select_target(read_columns(path, POSE_COLUMNS, has_names=True), target)
        name_column = table.find_column(NAME_COLUMNS)
        names = table.get_cells(name_column)
        poses = _parse_poses(table, [name_column, "target"])
        first_lines: dict[tuple[str, bytes], int] = {}
        for line, pose in poses.items():
            if not names[line]:
                raise ValueError(f"line {line} has no {name_column}")
            first_line = first_lines.setdefault((names[line], pose.matrix.tobytes()), line)
            if first_line != line:
                raise ValueError(f"line {line} is a duplicate of line {first_line}")
        return [(names[line], pose) for line, pose in poses.items()]


def _parse_poses(table: Table, other_columns: list[str]) -> dict[int, Pose]:
    """Return the poses by line number. `other_columns` are those that the caller reads."""
    used_columns = [*POSE_COLUMNS, *other_columns]
    if _contains_estimates(table):
        table = _select_accepted(table)
        used_columns += filter(_ESTIMATE_COLUMN.fullmatch, table.header)
    rows = table.parse_numbers(POSE_COLUMNS)
    poses = {line: validate_pose(row[:4], row[4:], f"line {line}") for line, row in rows.items()}
    table.warn_unused_columns(used_columns)
    return poses


def _contains_estimates(table: Table) -> bool:
    """Whether the `status` column is that of `predict` or `track`, and not the user's own."""
    if "status" not in table.header:
        return False
    statuses = {status.lower() for status in table.get_cells("status").values()}
    return "confidence" in table.header or bool(statuses & {_ACCEPTED, *FLAGGED_STATUSES})


def _select_accepted(table: Table) -> Table:
    statuses = table.get_cells("status")
    rows = {line: row for line, row in table.rows.items() if statuses[line].lower() == _ACCEPTED}
    if not rows:
        raise UserError(
            f"{table.path} holds estimates, and none has the status '{_ACCEPTED}'; "
            "name a table of labels"
        )
    flagged = [f"{line} ({statuses[line]})" for line in table.rows if line not in rows]
    skipped = f"; skipped line {format_names(flagged, 10)}" if flagged else ""
    log.warning(
        "%s holds estimates, not ground truth: using its %d accepted poses%s",
        *(table.path, len(rows), skipped),
    )
    return replace(table, rows=rows)


def _select_target(table: Table, target: Target | None) -> Table:
    """Return the rows of `target`, if the `target` column names several."""
    names = table.get_cells("target") if "target" in table.header else {}
    if len(target_names := sorted(set(names.values()))) < 2:
        return table
    if target is None or (name := escape_csv_formula(target.name)) not in target_names:
        raise UserError(
            f"{table.path} has poses of the targets {format_names(target_names)}; "
            "keep one target's rows, or name one of them with --target"
        )
    rows = {line: row for line, row in table.rows.items() if names[line] == name}
    log.info("%s: using the %d of %d rows of %s", table.path, len(rows), len(names), name)
    return replace(table, rows=rows)


def _list_table_files(path: Path) -> list[Path]:
    files = sorted(path.glob("[!.]*")) if path.is_dir() else filter(Path.is_file, [path])
    return [file for file in files if file.suffix.lower() in (".csv", ".tsv")]

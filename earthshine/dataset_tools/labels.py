"""The label table: one row for each instance in each frame. docs/formats.md lists the columns."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa

from earthshine.dataset_tools import label_columns
from earthshine.dataset_tools.label_columns import Columns
from earthshine.geometry.camera import Camera
from earthshine.geometry.pose import Pose
from earthshine.targets.target import Target

if TYPE_CHECKING:
    from earthshine.randomizers.frame import Environment, Frame

Row = Mapping[Any, Any]

QUATERNION_COLUMNS = ("qw", "qx", "qy", "qz")
POSITION_COLUMNS = ("x", "y", "z")
POSE_COLUMNS = QUATERNION_COLUMNS + POSITION_COLUMNS
BOX_COLUMNS = ("box_left", "box_top", "box_right", "box_bottom")
CAMERA_COLUMNS = ("fx", "fy", "cx", "cy", "distortion")


def build_label_rows(
    frame: Frame, targets: Sequence[Target], measured: Sequence[dict[str, Any]]
) -> list[dict[str, Any]]:
    """Return one row for each instance. `measured` has its columns that come from rendering."""
    frame_columns = _get_frame_columns(frame)
    rows = []
    for index, instance in enumerate(frame.instances):
        target = targets[instance.target]
        pose = instance.body_to_camera
        box = target.project_bounding_box(pose, frame.camera)
        materials = {
            name: [getattr(material, column.attribute) for material in instance.materials]
            for name, column in label_columns.MATERIAL_COLUMNS.items()
        }
        rows.append(
            {"frame": frame.index, "instance": index, "target": instance.target}
            | to_pose_columns(pose)
            | {"range_m": np.linalg.norm(pose.apply(target.mesh.center))}
            | dict(zip(BOX_COLUMNS, box.ravel(), strict=True))
            | measured[index]
            | frame_columns
            | materials
        )
    return rows


def build_label_table(rows: list[dict[str, Any]]) -> pa.Table:
    names = dict.fromkeys(name for row in rows for name in row)
    schema = pa.schema((name, label_columns.get_arrow_type(name)) for name in names)
    return pa.Table.from_pylist(rows, schema)


def _get_frame_columns(frame: Frame) -> dict[str, Any]:
    return (
        _get_values(frame, label_columns.FRAME_COLUMNS)
        | {name: getattr(frame.camera, name) for name in CAMERA_COLUMNS}
        | {"distractors": [distractor.shape for distractor in frame.distractors]}
        | _get_values(frame.sun, label_columns.SUN_COLUMNS)
        | _get_values(frame.second_light, label_columns.SECOND_LIGHT_COLUMNS)
        | _get_values(frame.environment, label_columns.ENVIRONMENT_COLUMNS)
        | _get_values(frame.surface, label_columns.SURFACE_COLUMNS)
        | {f"look.{name}": value for name, value in frame.look.items()}
        | {f"custom.{name}": value for name, value in frame.custom.items()}
    )


def _get_values(record: object, columns: Columns) -> dict[str, Any]:
    """Return the columns' values by name. All are None if `record` is."""
    return {
        name: None if record is None else getattr(record, column.attribute)
        for name, column in columns.items()
    }


def parse_environment(row: Row) -> Environment:
    from earthshine.randomizers.frame import Environment  # slow, and `predict` needs none of it

    columns = label_columns.ENVIRONMENT_COLUMNS
    return Environment(**{column.attribute: row[name] for name, column in columns.items()})


def to_pose_columns(pose: Pose) -> dict[str, float]:
    numbers = [*pose.quaternion.elements, *pose.translation]
    return dict(zip(POSE_COLUMNS, map(float, numbers), strict=True))


def parse_row_pose(row: Row) -> Pose:
    numbers = [row[column] for column in POSE_COLUMNS]
    return Pose.from_quaternion(numbers[:4], numbers[4:])


def parse_row_camera(row: Row, dataset_camera: Camera) -> Camera:
    intrinsics = {name: row[name] for name in CAMERA_COLUMNS}
    return Camera(width=dataset_camera.width, height=dataset_camera.height, **intrinsics)


def get_column_group(row: Row, group: str) -> dict[str, Any]:
    """Return the values of the columns `<group>.<name>`, by name."""
    prefix = f"{group}."
    return {key.removeprefix(prefix): value for key, value in row.items() if key.startswith(prefix)}


def validate_pose(wxyz: Sequence[float], position: Sequence[float], location: str) -> Pose:
    """Return a pose from a user's file. Raises `ValueError`, naming `location`, if invalid."""
    if len(wxyz) != 4 or not abs(math.hypot(*wxyz) - 1) < 0.01:
        raise ValueError(f"{location} does not have a unit quaternion: {list(wxyz)}")
    if len(position) != 3 or not 0 < math.hypot(*position) < math.inf:
        raise ValueError(f"{location} does not have a position x, y, z: {list(position)}")
    return Pose.from_quaternion(wxyz, position)

"""Crops of labeled instances, overlaid with the edges of the true and the estimated pose."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from earthshine.common.errors import UserError
from earthshine.dataset_tools.annotations import InstanceAnnotation
from earthshine.dataset_tools.labels import Row, parse_row_pose
from earthshine.evaluation.report.html import encode_data_url
from earthshine.imaging.image_io import encode_image
from earthshine.imaging.overlay import OVERLAY_SIDE_PX, draw_pose_overlay
from earthshine.imaging.resample import resize_image
from earthshine.targets.target import Target

_GROUND_TRUTH_COLOR = (0.1, 0.85, 1.0)
_ESTIMATE_COLOR = (1.0, 0.55, 0.0)


class ReportImage(NamedTuple):
    url: str
    """A data URL. Empty if there is no image or no mesh to draw."""
    row: Row
    """The instance's row of frames.csv. Empty if it was not scored."""
    has_pose: bool


def draw_report_image(
    target: Target | None, annotation: InstanceAnnotation, row: Row, size: int = OVERLAY_SIDE_PX
) -> ReportImage:
    """Return a crop of `size` pixels with the true pose, and the estimate in `row` if any."""
    has_pose = pd.notna(row.get("qw"))
    if not target:
        return ReportImage("", row, has_pose)
    try:
        image, camera = annotation.load()
    except UserError:  # a file of predictions can be scored from the labels alone
        return ReportImage("", row, has_pose)
    poses = [(annotation.body_to_camera, _GROUND_TRUTH_COLOR)]
    poses += [(parse_row_pose(row), _ESTIMATE_COLOR)] if has_pose else []
    overlay = draw_pose_overlay(
        image,
        camera,
        target.project_bounding_box(annotation.body_to_camera, camera),
        target.mesh,
        poses,
    )
    return ReportImage(
        encode_data_url(encode_image(resize_image(overlay, size, size), ".jpg"), "jpeg"),
        row,
        has_pose,
    )


def select_example_rows(scores: pd.Series) -> dict[str, list[int]]:
    """Return the row indices of the best, median and worst scores. No row is in two groups."""
    ranked = np.argsort(scores.to_numpy(), kind="stable").tolist()
    group_size = min(4, len(ranked) // 3)
    worst_start = max(2 * group_size, len(ranked) - 8)
    typical_start = worst_start // 2
    return {
        "Best": ranked[:group_size],
        "Typical": ranked[typical_start : typical_start + group_size],
        "Worst": ranked[worst_start:][::-1],
    }

"""An overview figure of a dataset: sample frames with labels, and plots of its coverage."""

import math
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure, SubFigure
from matplotlib.patches import Rectangle
from scipy.spatial.transform import Rotation

from earthshine.common.file_io import write_atomically
from earthshine.common.progress import create_progress_bar
from earthshine.dataset_tools.dataset import Dataset
from earthshine.dataset_tools.frame_compositing import finish
from earthshine.dataset_tools.labeled_image import InstanceLabels, LabeledImage
from earthshine.dataset_tools.labels import BOX_COLUMNS, POSE_COLUMNS, POSITION_COLUMNS
from earthshine.geometry.array_ops import compute_bounds, normalize_vectors, to_float32
from earthshine.imaging.image_io import to_float_image

_SHEET_COLUMN_COUNT = 6
_SHEET_FRAME_COUNT = 18
_BRIGHTNESS_FRAME_COUNT = 72
_MAX_PLOT_POINTS = 5000
_MAX_IMAGE_SIDE_PX = 640


def draw_overview(dataset: Dataset, path: Path) -> list[str]:
    """Write the figure to `path`, and return the lines of a text summary."""
    labels = dataset.columns(
        "frame", "range_m", "visible_fraction", "traced_scale", *POSE_COLUMNS, *BOX_COLUMNS
    )
    lines = _format_summary(dataset, labels)
    labeled_images = _composite_sample_frames(dataset, labels)
    sheet_images = [
        labeled_images[index]
        for index in _select_evenly_spaced_indices(len(labeled_images), _SHEET_FRAME_COUNT)
    ]
    sheet_height = 2.9 * np.ceil(len(sheet_images) / _SHEET_COLUMN_COUNT) + 0.4
    figure = Figure(figsize=(17, sheet_height + 6.4), layout="constrained")
    figure.suptitle(lines[0], fontsize=15, parse_math=False)
    grid = figure.add_gridspec(2, 1, height_ratios=[sheet_height, 6])
    _draw_sheet(figure.add_subfigure(grid[0]), sheet_images)
    _draw_coverage(figure.add_subfigure(grid[1]), dataset, labels, labeled_images)
    with write_atomically(path) as temporary_path:
        figure.savefig(temporary_path, dpi=100)
    return lines


def _format_summary(dataset: Dataset, labels: pd.DataFrame) -> list[str]:
    camera = dataset.manifest.camera
    window = dataset.manifest.window
    names = ", ".join(target.name for target in dataset.targets)
    occluded_fraction = (labels["visible_fraction"] < 0.99).mean()
    return [
        f"{len(dataset):,} frames with {len(labels):,} instances of {names}",
        f"{camera.width}x{camera.height}"
        + (f", rendered in at most {window} px" if window else ""),
        f"Range {labels['range_m'].min():.3g} to {labels['range_m'].max():.3g} m",
        f"{occluded_fraction:.0%} of the instances are partly occluded or out of frame",
    ]


def _composite_sample_frames(dataset: Dataset, labels: pd.DataFrame) -> list[LabeledImage]:
    frames = labels.drop_duplicates("frame")
    camera = dataset.manifest.camera
    selected = frames.iloc[_select_evenly_spaced_indices(len(frames), _BRIGHTNESS_FRAME_COUNT)]
    max_scale = _MAX_IMAGE_SIDE_PX / max(camera.width, camera.height)
    with create_progress_bar(transient=True) as bar:
        rows = bar.track(list(selected.itertuples()), description="Compositing")
        return [finish(dataset, row.frame, scale=min(max_scale, row.traced_scale)) for row in rows]


def _select_evenly_spaced_indices(count: int, max_count: int) -> list[int]:
    return np.linspace(0, count - 1, min(count, max_count)).round().astype(int).tolist()


def _draw_sheet(figure: SubFigure, labeled_images: list[LabeledImage]) -> None:
    figure.suptitle("Visible masks and full boxes. Hollow keypoints are occluded.", fontsize=11)
    row_count = math.ceil(len(labeled_images) / _SHEET_COLUMN_COUNT)
    for subplot_index, labeled_image in enumerate(labeled_images, start=1):
        axes = figure.add_subplot(
            row_count, _SHEET_COLUMN_COUNT, subplot_index, xticks=[], yticks=[]
        )
        axes.imshow(to_float_image(labeled_image.image, 3))
        axes.set(facecolor="0.8", title=f"Frame {labeled_image.frame}")
        for index, instance in enumerate(labeled_image.instances):
            _draw_labels(axes, instance, f"C{(index + 9) % 10}")
        boxes = np.vstack([instance.box for instance in labeled_image.instances])
        bounds = compute_bounds(boxes).clip(*labeled_image.camera.image_bounds)
        x, y = bounds.mean(axis=0)
        half_side = 0.6 * np.ptp(bounds, axis=0).max() + 2
        axes.set(xlim=(x - half_side, x + half_side), ylim=(y + half_side, y - half_side))


def _draw_labels(axes: Axes, instance: InstanceLabels, color: str) -> None:
    if instance.visible_box is None:
        return
    axes.contour(instance.visible_mask, [0.5], colors=color, linewidths=0.5)
    corner = tuple(instance.box[0])
    width, height = np.ptp(instance.box, axis=0)
    axes.add_patch(Rectangle(corner, width, height, fill=False, edgecolor=color, linestyle=":"))
    is_in_frame = instance.keypoints_in_frame
    fills = np.where(instance.keypoints_occluded[is_in_frame], "none", "orange")
    x, y = instance.keypoints[is_in_frame].T
    axes.scatter(x, y, s=12, facecolors=fills, edgecolors="orange", lw=0.7)


def _draw_coverage(
    figure: SubFigure, dataset: Dataset, labels: pd.DataFrame, labeled_images: list[LabeledImage]
) -> None:
    plotted = labels.iloc[_select_evenly_spaced_indices(len(labels), _MAX_PLOT_POINTS)]
    marker_style: dict[str, Any] = {
        "s": float(np.clip(3000 / len(plotted), 2, 20)),
        "alpha": 0.6,
        "linewidths": 0,
    }
    _plot_directions(figure.add_subplot(231, projection="mollweide"), plotted, marker_style)
    corners = plotted[list(BOX_COLUMNS)].to_numpy().reshape(-1, 2, 2)
    camera = dataset.manifest.camera
    axes = figure.add_subplot(232)
    x, y = corners.mean(axis=1).T
    axes.scatter(x, y, **marker_style)
    axes.set(xlim=(0, camera.width), ylim=(camera.height, 0), aspect=1, title="Box centres (px)")
    brightnesses = [
        to_float_image(labeled_image.image[instance.visible_mask][None], 1).mean()
        for labeled_image in labeled_images
        for instance in labeled_image.instances
        if instance.visible_box is not None
    ]
    histograms = [
        ("Range (m)", labels["range_m"], None),
        ("Longer side of the box (px)", np.ptp(corners, axis=1).max(axis=1), None),
        ("Visible fraction", labels["visible_fraction"], (0, 1)),
        (f"Brightness of the target, in {len(labeled_images)} frames", brightnesses, (0, 1)),
    ]
    for subplot_index, (title, values, value_range) in enumerate(histograms, start=233):
        figure.add_subplot(subplot_index, title=title, ylabel="Instances").hist(
            to_float32(values), bins=25, range=value_range
        )


def _plot_directions(axes: Axes, labels: pd.DataFrame, marker_style: dict[str, Any]) -> None:
    rotations = Rotation.from_quat(labels[["qx", "qy", "qz", "qw"]].to_numpy(copy=True))
    x, y, z = normalize_vectors(
        rotations.apply(-labels[list(POSITION_COLUMNS)].to_numpy(), inverse=True)
    ).T
    axes.scatter(np.arctan2(y, x), np.arcsin(z), **marker_style)
    axes.set(title="Viewpoints in the body frame (+z up, +x at the centre)", xticks=[], yticks=[])

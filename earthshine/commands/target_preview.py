"""Four views of a target with its axes and numbered keypoints."""

from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patheffects import withStroke
from PIL import Image

from earthshine.common.file_io import write_atomically
from earthshine.geometry.array_ops import Array, normalize_vectors
from earthshine.rasterizer.numpy_backend import cull_subpixel_faces, rasterize_triangles
from earthshine.targets.mesh import Mesh
from earthshine.targets.target import Target

_VIEW_SIDE_PX = 560
_FIGURE_SIDE_INCHES = 11
_DPI = 100
_AXIS_COLORS = {"x": "#d62728", "y": "#2ca02c", "z": "#1f77b4"}
_TEXT_OUTLINE = [withStroke(linewidth=3, foreground="white")]
# Each view's title, the body directions that point right and up, and their names.
_VIEWS = [
    ("From +z", (1, 0, 0), (0, 1, 0), "xy"),
    ("From -y", (1, 0, 0), (0, 0, 1), "xz"),
    ("From +x", (0, 1, 0), (0, 0, 1), "yz"),
    ("From +x, -y, +z", (3, 2, 0), (-2, 3, 7), ""),
]


def save_target_preview(target: Target, path: Path) -> None:
    figure = Figure(figsize=(_FIGURE_SIDE_INCHES, _FIGURE_SIDE_INCHES), layout="constrained")
    size = " × ".join(f"{side:.4g}" for side in target.mesh.size)
    figure.suptitle(f"{target.name}: {size} m", fontsize=16, parse_math=False)
    for axes, (title, right, up, names) in zip(figure.subplots(2, 2).flat, _VIEWS, strict=True):
        _draw_view(
            axes, target, normalize_vectors(np.array([right, up, np.cross(up, right)], float))
        )
        axes.set_title(title)
        if names:
            axes.set(xlabel=f"{names[0]} (m)", ylabel=f"{names[1]} (m)")
        else:
            axes.set_axis_off()
    with write_atomically(path) as temporary_path:
        figure.savefig(temporary_path, dpi=_DPI)


def is_target_preview(path: Path) -> bool:
    """Return whether the file has the size and the writer of a `save_target_preview` result."""
    with suppress(OSError), Image.open(path) as image:
        has_size = image.size == (_FIGURE_SIDE_INCHES * _DPI,) * 2
        return has_size and "Matplotlib" in image.info.get("Software", "")
    return False


def _draw_view(axes: Axes, target: Target, body_to_view: Array) -> None:
    mesh = target.mesh
    half_extent = 1.15 * max(
        mesh.radius, np.linalg.norm(target.keypoints - mesh.center, axis=1).max()
    )
    left, bottom, _ = body_to_view @ mesh.center - half_extent
    extent = (left, left + 2 * half_extent, bottom, bottom + 2 * half_extent)
    axes.imshow(_render_shaded_view(mesh, body_to_view, half_extent), extent=extent, origin="lower")
    _draw_axes(axes, mesh, body_to_view)
    positions = (target.keypoints @ body_to_view.T)[:, :2]
    axes.scatter(*positions.T, color="#ff7f0e", edgecolor="black", zorder=3)
    for position in positions:
        coincident = np.flatnonzero(
            np.linalg.norm(positions - position, axis=1) < 0.04 * half_extent
        )
        label = ", ".join(map(str, coincident))
        anchor = positions[coincident[0]]
        axes.annotate(label, anchor, (5, 5), textcoords="offset points", path_effects=_TEXT_OUTLINE)


def _draw_axes(axes: Axes, mesh: Mesh, body_to_view: Array) -> None:
    """Draw the body axes from the origin, or dashed from the center if it is out of view."""
    is_origin_visible = np.linalg.norm(mesh.center) < mesh.radius
    start = (body_to_view @ (np.zeros(3) if is_origin_visible else mesh.center))[:2]
    for (name, color), direction in zip(_AXIS_COLORS.items(), body_to_view.T, strict=True):
        if np.hypot(*direction[:2]) > 0.1:
            arrow = {
                "arrowstyle": "<-",
                "color": color,
                "lw": 2,
                "ls": "-" if is_origin_visible else "--",
            }
            end = start + 0.5 * mesh.radius * direction[:2]
            label: dict[str, Any] = {
                "color": color,
                "ha": "center",
                "va": "center",
                "path_effects": _TEXT_OUTLINE,
            }
            axes.annotate(name, tuple(start), tuple(end), arrowprops=arrow, **label)


def _render_shaded_view(mesh: Mesh, body_to_view: Array, half_extent: float) -> Array:
    points = (mesh.vertices - mesh.center) @ body_to_view.T
    pixels = (points / half_extent + 1) * _VIEW_SIDE_PX / 2 - 0.5
    candidate_faces = cull_subpixel_faces(pixels[:, :2], mesh.faces, _VIEW_SIDE_PX, _VIEW_SIDE_PX)
    face_ids = rasterize_triangles(
        pixels[mesh.faces[candidate_faces]], _VIEW_SIDE_PX, _VIEW_SIDE_PX
    )
    visible_faces = candidate_faces[face_ids[face_ids >= 0]]
    shading = np.abs(
        mesh.face_normals[visible_faces]
        @ (normalize_vectors(np.array([0.3, -0.5, 0.8])) @ body_to_view)
    )
    colors = colormaps["Set3"](mesh.face_parts[visible_faces] % 12)[:, :3]
    image = np.ones((_VIEW_SIDE_PX, _VIEW_SIDE_PX, 3))
    image[face_ids >= 0] = colors * (0.35 + 0.6 * shading[:, None])
    return image

"""A target's triangle mesh, with the colors and textures of its model file."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np

from earthshine.common.color import convert_srgb_to_linear
from earthshine.geometry.array_ops import (
    Array,
    compute_bounds,
    normalize_vectors,
    sample_fibonacci_sphere,
    to_float32,
)
from earthshine.geometry.pose import Pose

_VERTEX_BATCH_SIZE = 256  # so that their projections fit in the CPU cache

WrapMode = Literal["repeat", "clamp", "mirror"]
WRAP_MODES: tuple[WrapMode, ...] = ("repeat", "clamp", "mirror")
"""Stored by index, so the order is fixed."""
DEFAULT_WRAP: tuple[WrapMode, WrapMode] = ("repeat", "repeat")


@dataclass(frozen=True, eq=False)
class PartAppearance:
    """One part's base color: the product of the color, corner colors and texture present."""

    color: Array | None = None
    """Linear RGB."""
    corner_colors: Array | None = None
    """(F, 3, linear RGB), at the corners of the part's triangles."""
    texture: Array | None = None
    """(H, W, sRGB) in 8 bits. Parts that share a texture share the array."""
    corner_uvs: Array | None = None
    """(F, 3, 2), with v up."""
    texture_wrap: tuple[WrapMode, WrapMode] = DEFAULT_WRAP
    """How the texture continues outside [0, 1], along u and v."""

    @property
    def arrays(self) -> dict[str, Array]:
        """The fields that differ from their defaults, by their keys in `.npz` files.

        The keys and their order are part of the stored format and of the target's fingerprint.
        """
        wrap_indices = np.array([WRAP_MODES.index(mode) for mode in self.texture_wrap], np.uint8)
        stored = {
            "color": self.color,
            "corner_colors": self.corner_colors,
            "texture": self.texture,
            "corner_uvs": self.corner_uvs,
            "texture_wrap": None if self.texture_wrap == DEFAULT_WRAP else wrap_indices,
        }
        return {key: array for key, array in stored.items() if array is not None}

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, Array]) -> "PartAppearance":
        """The inverse of the `arrays` property."""
        u_index, v_index = arrays.get("texture_wrap", (0, 0))
        return cls(
            color=arrays.get("color"),
            corner_colors=arrays.get("corner_colors"),
            texture=arrays.get("texture"),
            corner_uvs=arrays.get("corner_uvs"),
            texture_wrap=(WRAP_MODES[u_index], WRAP_MODES[v_index]),
        )

    @property
    def is_textured(self) -> bool:
        return self.corner_colors is not None or self.texture is not None

    def compute_colors(self, sample: Callable[[Array], Array] = np.asarray) -> Array:
        """Return linear RGB at the corners, or where `sample` interpolates per-corner values."""
        colors = np.ones(3) if self.color is None else self.color
        if self.corner_colors is not None:
            colors = colors * sample(self.corner_colors)
        if self.texture is not None and self.corner_uvs is not None:
            height, width = self.texture.shape[:2]
            uvs = sample(self.corner_uvs)
            columns = _compute_texel_indices(uvs[..., 0], width, self.texture_wrap[0])
            rows = _compute_texel_indices(1 - uvs[..., 1], height, self.texture_wrap[1])
            colors = colors * convert_srgb_to_linear(self.texture[rows, columns] / 255)
        return colors


def _compute_texel_indices(coordinates: Array, texel_count: int, mode: WrapMode) -> Array:
    indices = np.floor(coordinates.astype(float) * texel_count).astype(int)
    if mode == "clamp":
        return indices.clip(0, texel_count - 1)
    if mode == "mirror":
        return np.minimum(indices % (2 * texel_count), (-1 - indices) % (2 * texel_count))
    return indices % texel_count


@dataclass(frozen=True, eq=False)
class Mesh:
    """Triangles in the body frame, in meters, ordered by part."""

    vertices: Array
    faces: Array
    face_parts: Array
    """Indices into `part_names` and `appearances`."""
    part_names: tuple[str, ...]
    appearances: tuple[PartAppearance, ...]

    @cached_property
    def hull_vertices(self) -> Array:
        """The support vertices (N, 3) of 1,000 directions, which approximate the convex hull."""
        centered = (self.vertices - self.vertices.mean(axis=0)).astype(np.float32)
        directions = to_float32(np.vstack([np.eye(3), -np.eye(3), sample_fibonacci_sphere(994)]))
        support_indices = np.zeros(len(directions), int)
        maxima = np.full(len(directions), -np.inf)
        for start in range(0, len(centered), _VERTEX_BATCH_SIZE):
            projections = directions @ centered[start : start + _VERTEX_BATCH_SIZE].T
            best = projections.argmax(axis=1)
            batch_maxima = projections[np.arange(len(best)), best]
            support_indices = np.where(batch_maxima > maxima, start + best, support_indices)
            maxima = np.fmax(maxima, batch_maxima)
        return self.vertices[np.unique(support_indices)]

    @cached_property
    def bounding_box(self) -> Array:
        """The minimum and maximum corners (2, 3) of the axis-aligned bounding box."""
        return compute_bounds(self.hull_vertices)

    @property
    def size(self) -> Array:
        return self.bounding_box[1] - self.bounding_box[0]

    @cached_property
    def center(self) -> Array:
        return self.bounding_box.mean(axis=0)

    @cached_property
    def diameter(self) -> float:
        differences = (axis[:, None] - axis for axis in self.hull_vertices.astype(float).T)
        return float(np.sqrt(np.max(sum(map(np.square, differences)))))

    @cached_property
    def radius(self) -> float:
        """The radius of the bounding sphere about `center`."""
        return float(np.linalg.norm(self.hull_vertices - self.center, axis=1).max())

    @cached_property
    def face_normals(self) -> Array:
        """Unit normals (F, 3) by the file's winding order; 0 for a degenerate triangle."""
        with np.errstate(invalid="ignore"):
            return np.nan_to_num(normalize_vectors(self._compute_area_vectors()))

    @cached_property
    def face_areas(self) -> Array:
        return np.linalg.norm(self._compute_area_vectors(), axis=1) / 2

    @cached_property
    def centroid(self) -> Array:
        """The area-weighted centroid (3,), which is also defined for a non-watertight mesh."""
        return np.average(self.vertices[self.faces].mean(axis=1), axis=0, weights=self.face_areas)

    def is_in_front(self, body_to_camera: Pose) -> bool:
        """Return whether the whole mesh has a positive depth, so that it can be projected."""
        return bool(body_to_camera.apply(self.hull_vertices)[:, 2].min() > 0)

    def _compute_area_vectors(self) -> Array:
        a, b, c = self.vertices.take(self.faces.T, axis=0)
        return np.cross(b - a, c - a)

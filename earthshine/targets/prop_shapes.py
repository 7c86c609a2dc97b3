"""Procedural everyday shapes, which `scene.props` scatters over the ground plane."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache
from typing import TYPE_CHECKING

import numpy as np
from scipy.spatial.transform import Rotation

from earthshine.common.lazy_module import LazyModule
from earthshine.geometry.array_ops import Array, normalize_vectors
from earthshine.targets.mesh import Mesh
from earthshine.targets.mesh_io import assemble_mesh

if TYPE_CHECKING:
    import trimesh
else:
    trimesh = LazyModule("trimesh")

VARIANTS_PER_FAMILY = 16
BASE_PART, ACCENT_PART = "base", "accent"


@cache
def get_prop_mesh(family: str, variant: int) -> Mesh:
    """Return a mesh with +z up, centered on its origin, with a bounding sphere of radius 1.

    Its parts are `BASE_PART`, and `ACCENT_PART` if some pieces have a second color.
    """
    rng = np.random.default_rng([PROP_FAMILIES.index(family), variant])
    first_piece, *other_pieces = _PIECE_BUILDERS[family](rng)
    pieces = {BASE_PART: [first_piece]}
    for piece in other_pieces:
        pieces.setdefault(ACCENT_PART if rng.random() < 0.3 else BASE_PART, []).append(piece)
    mesh = assemble_mesh(pieces)
    vertices = (mesh.vertices - mesh.center) / mesh.radius
    return Mesh(vertices, mesh.faces, mesh.face_parts, mesh.part_names, mesh.appearances)


def _build_figurine(rng: np.random.Generator) -> list[trimesh.Trimesh]:
    """Return a lumpy body with smaller lumps attached, such as a head and limbs."""
    semiaxes = rng.uniform(0.6, 1.1, 3)
    pieces = [_create_lump(rng, 3, semiaxes)]
    for _ in range(rng.integers(1, 7)):
        direction = normalize_vectors(rng.normal(size=3) + (0, 0, 0.3))
        lump = _create_lump(rng, 2, rng.uniform(0.2, 0.55) * np.exp(rng.normal(0, 0.3, 3)))
        pieces.append(_transform_piece(lump, rng.normal(size=3), semiaxes * direction))
    return pieces


def _build_vessel(rng: np.random.Generator) -> list[trimesh.Trimesh]:
    """Return a hollow solid of revolution, such as a bowl, a mug or a bottle."""
    height = np.exp(rng.uniform(-0.5, 1.5))
    heights = np.linspace(0, height, 9)
    radii = np.interp(heights, np.linspace(0, height, 4), rng.uniform(0.35, 1, 4))
    outline = np.column_stack([radii, heights])
    profile = np.vstack([(0, 0), outline, outline[:0:-2] * (0.9, 1), (0, heights[1])])
    pieces = [trimesh.creation.revolve(profile, sections=24)]
    if rng.random() < 0.5:
        handle = trimesh.creation.torus(0.3 * height, 0.08, 16, 8)
        pieces.append(_transform_piece(handle, (np.pi / 2, 0, 0), (radii[4], 0, height / 2)))
    return pieces


def _build_device(rng: np.random.Generator) -> list[trimesh.Trimesh]:
    """Return a rounded housing with blocks and cylinders attached, such as a tool or a camera."""
    semiaxes = np.exp(rng.uniform((-0.3, -0.8, -1), (0.3, 0, 0)))
    housing = trimesh.creation.icosphere(3)
    exponent = rng.uniform(3, 12)
    housing.vertices *= semiaxes / np.linalg.norm(housing.vertices, exponent, 1, keepdims=True)
    pieces = [housing]
    for _ in range(rng.integers(3, 12)):
        extents = np.exp(rng.uniform(-2, 0.2, 3))
        is_box = rng.random() < 0.5
        piece = (
            trimesh.creation.box(extents)
            if is_box
            else trimesh.creation.cylinder(extents[0] / 3, extents[2], 16)
        )
        direction = rng.uniform((-1, -1, -0.3), 1)
        rotation_vector = np.pi / 2 * np.eye(3)[rng.integers(3)]
        position = semiaxes * direction / np.abs(direction).max()
        pieces.append(_transform_piece(piece, rotation_vector, position))
    return pieces


def _build_carton(rng: np.random.Generator) -> list[trimesh.Trimesh]:
    """Return a box, from a sheet of paper or a book to an upright package."""
    return [trimesh.creation.box((1, rng.uniform(0.3, 0.9), np.exp(rng.uniform(-4.5, 0.5))))]


def _build_cable(rng: np.random.Generator) -> list[trimesh.Trimesh]:
    """Return a thin tube along a closed, smooth and nearly horizontal curve."""
    tube = trimesh.creation.torus(1, 0.1, 72, 6)
    x, y, z = tube.vertices.T
    angles = np.arctan2(y, x)[:, None] * np.arange(1, 5) + rng.uniform(0, 2 * np.pi, (3, 1, 4))
    amplitudes = rng.uniform(0.3, 1, (3, 1, 4)) / np.arange(1, 5) * [[[1]], [[1]], [[0.1]]]
    centers = (amplitudes * np.sin(angles)).sum(axis=2).T
    tangents = (amplitudes * np.arange(1, 5) * np.cos(angles)).sum(axis=2).T
    sideways = normalize_vectors(np.cross(tangents, (0, 0, 1)))
    section = (np.hypot(x, y) - 1)[:, None] * sideways + z[:, None] * (0, 0, 1)
    tube.vertices = centers + rng.uniform(0.15, 0.5) * section
    return [tube]


def _create_lump(
    rng: np.random.Generator, subdivision_count: int, semiaxes: Array
) -> trimesh.Trimesh:
    """Return an ellipsoid with smooth random bumps."""
    lump = trimesh.creation.icosphere(subdivision_count)
    waves = np.sin(lump.vertices @ rng.normal(0, 2.5, (3, 8)) + rng.uniform(0, 2 * np.pi, 8))
    lump.vertices *= semiaxes * np.exp(rng.uniform(0.02, 0.09) * waves.sum(axis=1, keepdims=True))
    return lump


def _transform_piece(
    piece: trimesh.Trimesh,
    rotation_vector: Array | tuple[float, ...],
    position: Array | tuple[float, ...],
) -> trimesh.Trimesh:
    piece.vertices = piece.vertices @ Rotation.from_rotvec(rotation_vector).as_matrix().T + position
    return piece


_PIECE_BUILDERS: dict[str, Callable[[np.random.Generator], list[trimesh.Trimesh]]] = {
    "figurine": _build_figurine,
    "device": _build_device,
    "vessel": _build_vessel,
    "carton": _build_carton,
    "cable": _build_cable,
}
PROP_FAMILIES = tuple(_PIECE_BUILDERS)
"""A family's index seeds its shapes, so the order is fixed."""

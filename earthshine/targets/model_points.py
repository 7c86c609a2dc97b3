"""The points of a target on which ADD, ADD-S, MSSD and MSPD are computed."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from earthshine.common.lazy_module import LazyModule
from earthshine.geometry.array_ops import Array
from earthshine.geometry.symmetry import Symmetry
from earthshine.targets.mesh import Mesh
from earthshine.targets.target import Target

if TYPE_CHECKING:
    import trimesh
else:
    trimesh = LazyModule("trimesh")

_DENSE_POINT_COUNT = 16_384
_DENSE_POINT_STRIDE = 16


@dataclass(frozen=True)
class ModelPoints:
    """Points (P, 3) are in the body frame, in meters."""

    points: Array
    """ADD and ADD-S are means over these."""
    dense_points: Array
    """ADD-S searches these, which include `points`, for the nearest neighbours."""
    extreme_points: Array
    """MSSD and MSPD are maxima over these."""
    diameter: float
    symmetry: Symmetry

    @classmethod
    def from_target(cls, target: Target) -> ModelPoints:
        """Sample the surface by area, since a CAD mesh's vertices are sparse and uneven."""
        mesh = target.mesh
        dense = sample_surface(mesh, _DENSE_POINT_COUNT)
        points = dense[::_DENSE_POINT_STRIDE]
        return cls(points, dense, mesh.hull_vertices, mesh.diameter, target.symmetry)

    @classmethod
    def from_vertices(cls, vertices: Array, diameter: float, symmetry: Symmetry) -> ModelPoints:
        """Use all `vertices` for every error, as bop_toolkit does."""
        return cls(vertices, vertices, vertices, diameter, symmetry)


def sample_surface(mesh: Mesh, count: int) -> Array:
    """Return `count` points (count, 3), uniform by area and ordered by face. Deterministic."""
    shape = trimesh.Trimesh(mesh.vertices, mesh.faces, process=False)
    points, faces = trimesh.sample.sample_surface(shape, count, seed=0)[:2]
    return np.asarray(points)[np.argsort(faces, kind="stable")]

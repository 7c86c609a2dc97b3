"""Rejects meshes that would cover almost no pixels in a rendered frame."""

import numpy as np

from earthshine.common.errors import UserError
from earthshine.targets.mesh import Mesh

_MAX_GAP = 0.95  # of the mesh's longest side
_MIN_AREA = 1e-4  # of the squared diameter: 25 pixels if the mesh spans 1,000


def check_no_stray_geometry(mesh: Mesh, source: object) -> None:
    """Raise `UserError` if one gap that no triangle crosses fills most of the longest side."""
    extents = [np.ptp(column) for column in mesh.vertices.T]
    axis = int(np.argmax(extents))
    coordinates = mesh.vertices[:, axis]
    is_upper = coordinates > coordinates.min() + extents[axis] / 2
    gap = coordinates[is_upper].min() - coordinates[~is_upper].max()
    if gap <= _MAX_GAP * extents[axis]:
        return
    upper_counts = is_upper[mesh.faces].sum(axis=1)
    if (upper_counts % 3).any():
        return
    stray = mesh.face_parts[upper_counts == (3 if upper_counts.mean() < 1.5 else 0)]
    raise UserError(
        f"{source}: {len(stray):,} of its {len(mesh.faces):,} triangles, in the part "
        f"{mesh.part_names[stray[0]]}, lie {gap:.4g} m from the rest along {'xyz'[axis]}; "
        "delete the stray geometry"
    )


def check_visible_area(mesh: Mesh, source: object) -> None:
    area = mesh.face_areas.sum()
    if area < _MIN_AREA * mesh.diameter**2:
        raise UserError(
            f"{source}: it is {mesh.diameter:.4g} m across with a surface of {area:.3g} m², which "
            "is too thin to see in a frame; check the model for a stray vertex or a scaled axis"
        )

"""The geometry of a refuelling drogue's port: its dark, circular opening."""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from earthshine.common.errors import UserError
from earthshine.geometry.array_ops import Array, compute_bounds, compute_look_at_rotation
from earthshine.targets.target import Target

PORT_MARGIN = 4
"""The side of the SVM classifier's crop, in port diameters."""

_RIM_ANGLES_RAD = np.linspace(0, 2 * np.pi, 24, endpoint=False)


@dataclass(frozen=True)
class Port:
    """A circle in the body frame, in meters."""

    center: Array
    axis: Array
    """The unit normal (3,) that points out of the opening."""
    radius: float

    @property
    def rim(self) -> Array:
        """Points (24, 3) on the circle."""
        basis = compute_look_at_rotation(self.axis, np.array([0, 1, 0]))[:2]
        return (
            self.center
            + self.radius * np.c_[np.cos(_RIM_ANGLES_RAD), np.sin(_RIM_ANGLES_RAD)] @ basis
        )


@lru_cache(maxsize=16)
def find_port(target: Target, part: str) -> Port:
    """Return the widest circle of `part` about the target's main axis.

    A flat part opens in the direction of the axis.
    """
    mesh, axis = target.mesh, target.symmetry.main_axis
    if part not in mesh.part_names:
        raise UserError(
            f"{target.name} has no part '{part}'; name its dark port with --set drogue.part=NAME, "
            f"one of {', '.join(mesh.part_names)}"
        )
    points = mesh.vertices[np.unique(mesh.faces[mesh.face_parts == mesh.part_names.index(part)])]
    body_to_axial = compute_look_at_rotation(axis, np.array([0, 1, 0]))
    axial_points = points @ body_to_axial.T
    axial_center = compute_bounds(axial_points).mean(axis=0)
    radii = np.linalg.norm(axial_points[:, :2] - axial_center[:2], axis=1)
    heights = axial_points[radii > 0.99 * radii.max(), 2]
    is_backward = heights.mean() < axial_center[2] - 0.01 * radii.max()
    center = (
        np.append(axial_center[:2], heights.min() if is_backward else heights.max()) @ body_to_axial
    )
    return Port(center, -axis if is_backward else axis, float(radii.max()))

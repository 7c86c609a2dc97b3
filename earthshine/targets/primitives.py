"""Primitive solids, used as distractors and occluders."""

from collections.abc import Callable
from functools import cache
from typing import TYPE_CHECKING

from earthshine.common.lazy_module import LazyModule
from earthshine.targets.mesh import Mesh
from earthshine.targets.mesh_io import assemble_mesh

if TYPE_CHECKING:
    import trimesh
    from trimesh import creation
else:
    creation = LazyModule("trimesh.creation")

_PRIMITIVE_BUILDERS: dict[str, Callable[[], "trimesh.Trimesh"]] = {
    "box": lambda: creation.box((1, 0.7, 0.45)),
    "slab": lambda: creation.box((1, 0.75, 0.1)),
    "beam": lambda: creation.box((1, 0.14, 0.1)),
    "can": lambda: creation.cylinder(0.3, 1),
    "rod": lambda: creation.cylinder(0.04, 1),
    "cone": lambda: creation.cone(0.45, 1),
    "ball": lambda: creation.icosphere(3),
    "ring": lambda: creation.torus(1, 0.25, 32, 16),
    "cup": lambda: creation.revolve([(0, 0), (3, 0), (4, 7), (3.7, 7), (2.8, 0.4), (0, 0.4)]),
    "bottle": lambda: creation.revolve([(0, 0), (2, 0), (2, 6), (0.7, 8), (0.7, 10), (0, 10)]),
}
PRIMITIVE_NAMES = tuple(_PRIMITIVE_BUILDERS)


@cache
def get_primitive_mesh(name: str) -> Mesh:
    """Return the mesh centered on its origin, with a bounding sphere of radius 1."""
    solid = _PRIMITIVE_BUILDERS[name]()
    solid.apply_translation(-solid.bounds.mean(axis=0))
    return assemble_mesh({name: [solid]}, 1 / assemble_mesh({name: [solid]}).radius)

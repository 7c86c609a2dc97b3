"""The target: a mesh with its materials, keypoints and symmetry."""

import hashlib
import json
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Annotated, Literal

import numpy as np
from pydantic import Field

from earthshine.common.settings import Settings
from earthshine.geometry.array_ops import Array, compute_bounds
from earthshine.geometry.camera import Camera
from earthshine.geometry.pose import Pose
from earthshine.geometry.symmetry import Symmetry
from earthshine.targets.mesh import Mesh

MaterialType = Literal["any", "foil", "solar_cells", "paint", "metal"]
Fraction = Annotated[float, Field(ge=0, le=1)]


class Part(Settings):
    """A region of the mesh that has one material."""

    finish: MaterialType = "any"
    color: tuple[Fraction, Fraction, Fraction] | None = None
    """Linear RGB, if the real color is known. It overrides the mesh's colors and textures."""


@dataclass(frozen=True, eq=False)
class Target:
    name: str
    mesh: Mesh
    parts: tuple[Part, ...]
    """One for each of `mesh.part_names`."""
    keypoints: Array
    """(K, 3), in meters in the body frame."""
    symmetry: Symmetry

    def project_bounding_box(self, body_to_camera: Pose, camera: Camera) -> Array:
        """Return the amodal box [[left, top], [right, bottom]], which may exceed the image."""
        if not self.mesh.is_in_front(body_to_camera):
            return camera.image_bounds
        return compute_bounds(camera.project(body_to_camera.apply(self.mesh.hull_vertices)))

    @cached_property
    def fingerprint(self) -> str:
        """A digest of everything that affects rendered frames or labels.

        Datasets and runs store it, so it covers fields by name. Include a new field only where its
        value differs from the default, which keeps the fingerprints of existing targets.
        """
        digest = hashlib.sha256()
        for array in (self.mesh.vertices, self.mesh.faces, self.mesh.face_parts, self.keypoints):
            # Rounded, since a built-in mesh may differ in the last bit between cluster nodes.
            digest.update((array.astype(np.float64).round(9) + 0.0).tobytes())
        for appearance in self.mesh.appearances:
            for array in appearance.arrays.values():
                digest.update(array.tobytes())
        settings = [*map(_get_part_fields, self.parts), _get_symmetry_fields(self.symmetry)]
        digest.update(json.dumps(settings).encode())
        return digest.hexdigest()[:16]


def _get_part_fields(part: Part) -> dict[str, object]:
    return {"finish": part.finish, "color": part.color}


def _get_symmetry_fields(symmetry: Symmetry) -> dict[str, object]:
    axes = [{"axis": axis.axis, "offset": axis.offset} for axis in symmetry.continuous]
    return {"discrete": symmetry.discrete, "continuous": axes}


def get_fingerprints(targets: Iterable[Target]) -> list[str]:
    return [target.fingerprint for target in targets]

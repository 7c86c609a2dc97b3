"""Ray casting against a mesh, with Embree."""

import weakref
from importlib.util import find_spec
from typing import NamedTuple

import numpy as np

from earthshine.geometry.array_ops import Array, to_float32
from earthshine.geometry.pose import Pose
from earthshine.targets.mesh import Mesh

HAS_EMBREE = find_spec("embreex") is not None
"""False on ARM under Linux and Windows, for which embreex has no wheels."""


class RayHits(NamedTuple):
    """The first intersection of each of N rays."""

    faces: Array
    """(N,) indices, or -1 for a miss."""
    depths: Array
    """(N,) in meters along the optical axis, or `inf` for a miss."""
    normals: Array
    """(N, 3) unit vectors in the camera's frame that face the camera, or 0 for a miss."""
    barycentrics: Array
    """(N, 2), the weights of the face's second and third corners."""

    def select_rays(self, indices: Array) -> "RayHits":
        return RayHits(*(field.take(indices, axis=0) for field in self))


class RayCaster:
    """Holds the mesh's BVH. It is centered and scaled to unit radius, since Embree uses float32."""

    def __init__(self, mesh: Mesh) -> None:
        from embreex.mesh_construction import TriangleMesh
        from embreex.rtcore_scene import EmbreeScene

        self.mesh: Mesh = weakref.proxy(mesh)  # so that the cache does not keep its key alive
        self._scene = EmbreeScene(robust=True)
        vertices = to_float32((mesh.vertices - mesh.center) / mesh.radius)
        TriangleMesh(self._scene, vertices, mesh.faces.astype(np.int32))

    def cast_rays(self, body_to_camera: Pose, coordinates: Array) -> RayHits:
        """Return the hits of the rays through normalized image `coordinates` (N, 2): x/z, y/z."""
        rotation, radius = body_to_camera.rotation, self.mesh.radius
        origin = (-body_to_camera.translation @ rotation - self.mesh.center) / radius
        directions = to_float32(coordinates @ rotation[:2] + rotation[2])
        origins = np.tile(to_float32(origin), (len(directions), 1))
        hits = self._scene.run(origins, directions, output=1)
        is_hit = hits["primID"] >= 0
        normals = np.where(is_hit[:, None], hits["Ng"], 0)
        lengths = np.sqrt(np.einsum("ni,ni->n", normals, normals)) + np.float32(1e-30)
        normals /= np.copysign(lengths, -np.einsum("ni,ni->n", normals, directions))[:, None]
        return RayHits(
            hits["primID"],
            np.where(is_hit, hits["tfar"] * radius, np.inf),
            normals @ to_float32(rotation.T),
            np.column_stack([hits["u"], hits["v"]]),
        )


_casters: weakref.WeakKeyDictionary[Mesh, RayCaster] = weakref.WeakKeyDictionary()


def get_ray_caster(mesh: Mesh) -> RayCaster:
    """Return the mesh's caster, which is built once."""
    if mesh not in _casters:
        _casters[mesh] = RayCaster(mesh)
    return _casters[mesh]

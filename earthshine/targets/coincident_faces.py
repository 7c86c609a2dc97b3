"""Separates faces that lie exactly on each other, which shadow each other in a path tracer."""

import numpy as np

from earthshine.geometry.array_ops import Array
from earthshine.targets.mesh import Mesh

_OFFSET = 2e-5  # of the mesh's radius: far above float32 rounding, and far below a pixel
_POSITION_STEPS, _NORMAL_STEPS = 1e7, 100
_HASH_FACTORS = np.array([0x5851F42D4C957F2D, 0x14057B7EF767814F, 0x2545F4914F6CDD1D])


def separate_coincident_faces(mesh: Mesh) -> tuple[Array, Array]:
    """Return vertices (N, 3) in metres from the mesh's centre, and faces (F, 3) in their order.

    Exporters write a two-sided sheet as two sets of faces with opposite normals. Each such face
    is moved slightly along its normal, so that each side shows its own material. A face that
    repeats an earlier one with the same normal is collapsed to a point.
    """
    vertices, faces = mesh.vertices - mesh.center, mesh.faces.copy()
    position_keys = _hash_vectors(vertices / mesh.radius, _POSITION_STEPS)
    position_keys = ((position_keys ^ position_keys >> 31) * _HASH_FACTORS[0])[faces]
    normal_keys = _hash_vectors(mesh.face_normals, _NORMAL_STEPS)[:, None]
    # By corner, since the two sides of a polygon may be triangulated differently.
    front_keys, back_keys = position_keys + normal_keys, position_keys - normal_keys
    is_repeat = _find_repeats(front_keys.sum(axis=1))
    two_sided = np.flatnonzero(~is_repeat & (normal_keys[:, 0] != 0))
    sorted_keys = np.sort(front_keys, axis=None)
    for corner_keys in back_keys.T:
        two_sided = two_sided[_find_members(corner_keys[two_sided], sorted_keys)]
    moved_vertices, moved_faces = _offset_faces(mesh, two_sided)
    faces[two_sided] = len(vertices) + moved_faces
    faces[is_repeat] = faces[is_repeat, :1]
    return np.vstack([vertices, moved_vertices - mesh.center]), faces


def _hash_vectors(vectors: Array, step_count: float) -> Array:
    """Return one integer for each quantized vector. Negating a vector negates its integer."""
    return np.rint(vectors * step_count).astype(np.int64) @ _HASH_FACTORS


def _find_repeats(keys: Array) -> Array:
    """Return a mask of the keys that equal an earlier one."""
    sorted_keys = np.sort(keys)
    candidates = np.flatnonzero(np.isin(keys, sorted_keys[1:][np.diff(sorted_keys) == 0]))
    is_repeat = np.zeros(len(keys), bool)
    is_repeat[np.delete(candidates, np.unique(keys[candidates], return_index=True)[1])] = True
    return is_repeat


def _find_members(keys: Array, sorted_keys: Array) -> Array:
    """Return a mask of the keys that are in `sorted_keys`."""
    order, is_member = np.argsort(keys), np.zeros(len(keys), bool)  # sorted, they hit the cache
    indices = np.searchsorted(sorted_keys, keys[order]).clip(max=len(sorted_keys) - 1)
    is_member[order] = sorted_keys[indices] == keys[order]
    return is_member


def _offset_faces(mesh: Mesh, face_indices: Array) -> tuple[Array, Array]:
    """Return new vertices and faces for these faces, moved along their normals.

    Corners of one vertex whose normals are on the same side stay joined, for smooth shading.
    """
    corner_vertices = mesh.faces[face_indices].ravel()
    normals = mesh.face_normals[face_indices].repeat(3, axis=0)
    _, first_corners, owners = np.unique(corner_vertices, return_index=True, return_inverse=True)
    is_back = (normals * normals[first_corners[owners]]).sum(axis=1) < 0
    keys, new_indices = np.unique(2 * corner_vertices + is_back, return_inverse=True)
    directions = np.zeros((len(keys), 3))
    np.add.at(directions, new_indices, normals)
    directions /= np.linalg.norm(directions, axis=1, keepdims=True) + 1e-12
    return mesh.vertices[keys // 2] + _OFFSET * mesh.radius * directions, new_indices.reshape(-1, 3)

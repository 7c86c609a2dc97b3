"""Small changes to a target's geometry, since a mesh never matches the hardware exactly."""

from collections.abc import Callable
from dataclasses import replace
from functools import lru_cache, partial
from typing import TYPE_CHECKING, Annotated

import numpy as np
from pydantic import PositiveInt

from earthshine.common.lazy_module import LazyModule
from earthshine.common.settings import Settings
from earthshine.geometry.array_ops import Array, compute_look_at_rotation
from earthshine.randomizers.distributions import (
    Distribution,
    Probability,
    make_log_uniform,
    make_uniform,
    require_range,
)
from earthshine.randomizers.frame import Instance, MeshPerturbation
from earthshine.targets.mesh import Mesh

if TYPE_CHECKING:
    import trimesh
else:
    trimesh = LazyModule("trimesh")

SmallFraction = Annotated[Distribution, require_range(0, 0.2)]

_WAVE_COUNT = 3
_MAX_MOVED_PART_SIZE = 0.3  # in target diameters


class MeshRandomizer(Settings):
    PRESETS = {"off": {"chance": 0}, "on": {"chance": 1}}

    chance: Probability = 0.0
    """The probability that an instance is rendered from a perturbed variant of its mesh."""
    frames_per_variant: PositiveInt = 16
    """The number of consecutive frames that share a target's variant, or its exact mesh. Each
    change reloads the mesh, which takes about as long as a frame. A sequence has one variant.
    """
    stretch: SmallFraction = make_uniform(0, 0.015)
    """The standard deviation of the log scale along each body axis. The volume is unchanged."""
    warp: SmallFraction = make_uniform(0, 0.006)
    """The standard deviation of a smooth displacement along each body axis, in target diameters."""
    part_offset: SmallFraction = make_uniform(0, 0.008)
    """The standard deviation of a small part's offset along each axis, in target diameters, and
    at most a quarter of its extent. A part is small if it spans under 0.3 diameters.
    """
    part_scale: SmallFraction = make_uniform(0, 0.1)
    """The standard deviation of a small part's log scale along each axis."""
    attachments: Annotated[Distribution, require_range(0, 100)] = make_uniform(0, 12)
    """The number of small boxes on the surface, each with the material of the part below it."""
    attachment_size: SmallFraction = make_log_uniform(0.012, 0.05)
    """The typical side of such a box, in target diameters."""

    def sample(self, rng: np.random.Generator) -> MeshPerturbation | None:
        """Return the parameters of a variant, or None for the nominal mesh."""
        if rng.random() >= self.chance:
            return None
        attachment_count = self.attachments.sample_count(rng)
        return MeshPerturbation(
            seed=int(rng.integers(2**31)),
            stretch=self.stretch.sample(rng),
            warp=self.warp.sample(rng),
            part_offset=self.part_offset.sample(rng),
            part_scale=self.part_scale.sample(rng),
            attachment_sizes=tuple(self.attachment_size.sample_array(rng, attachment_count)),
        )


def get_rendered_mesh(instance: Instance, nominal_mesh: Mesh) -> Mesh:
    """Return the mesh that is rendered for `instance`, in the body frame of `nominal_mesh`."""
    if instance.perturbation is None:
        return nominal_mesh
    return _get_variant_cache(nominal_mesh)(instance.perturbation)


@lru_cache(maxsize=256)
def _get_variant_cache(mesh: Mesh) -> Callable[[MeshPerturbation], Mesh]:
    """Return `perturb_mesh` for `mesh`, with a cache of its latest variant alone."""
    return lru_cache(maxsize=1)(partial(perturb_mesh, mesh))


def perturb_mesh(mesh: Mesh, perturbation: MeshPerturbation) -> Mesh:
    rng = np.random.default_rng(perturbation.seed)
    # Attachments come first, so that they move with their parts.
    attached = _add_attachments(rng, mesh, mesh.diameter * np.array(perturbation.attachment_sizes))
    points = (attached.vertices - mesh.center) / mesh.diameter
    if len(mesh.part_names) > 1:
        _move_parts(rng, points, attached, perturbation)
    log_scales = rng.normal(size=3)
    points *= np.exp(perturbation.stretch * np.sqrt(1.5) * (log_scales - log_scales.mean()))
    # Each coordinate is displaced as a function of itself, so axis-aligned faces stay planar and
    # thin layers keep their order.
    frequencies = rng.uniform(3, 14, (3, _WAVE_COUNT))
    phases = rng.uniform(0, 2 * np.pi, (3, _WAVE_COUNT))
    waves = np.sin(points[..., None] * frequencies + phases)
    displacements = np.sqrt(2 / _WAVE_COUNT) * waves.sum(axis=2)
    points += perturbation.warp * (displacements - displacements.mean(axis=0))
    return replace(attached, vertices=mesh.center + mesh.diameter * points)


def _move_parts(
    rng: np.random.Generator, points: Array, mesh: Mesh, perturbation: MeshPerturbation
) -> None:
    """Offset and scale each small part's `points` (N, 3), in target diameters, in place."""
    vertex_parts = np.full(len(points), -1)
    vertex_parts[mesh.faces] = mesh.face_parts[:, None]
    for part in np.unique(mesh.face_parts):
        part_points = points[vertex_parts == part]
        if not len(part_points):  # it shares all its vertices with later parts
            continue
        low, high = part_points.min(axis=0), part_points.max(axis=0)
        if (high - low).max() > _MAX_MOVED_PART_SIZE:
            continue
        scales = np.exp(perturbation.part_scale * rng.normal(size=3))
        # A thin part must not sink into the surface that it lies on.
        offset = np.minimum(perturbation.part_offset, (high - low) / 4) * rng.normal(size=3)
        center = (low + high) / 2
        points[vertex_parts == part] = center + offset + scales * (part_points - center)


def _add_attachments(rng: np.random.Generator, mesh: Mesh, sizes: Array) -> Mesh:
    """Return `mesh` with a box of each size in metres, centred on a random surface point."""
    box = trimesh.creation.box()
    vertices, faces, source_faces = [mesh.vertices], [mesh.faces], [np.arange(len(mesh.faces))]
    hosts = rng.choice(len(mesh.faces), len(sizes), p=mesh.face_areas / mesh.face_areas.sum())
    for host, size in zip(hosts, sizes, strict=True):
        corners = mesh.vertices[mesh.faces[host]]
        rotation = compute_look_at_rotation(mesh.face_normals[host], np.eye(3)[2])
        extents = size * np.exp(rng.uniform(-0.6, 0.6, 3))
        faces.append(box.faces + sum(map(len, vertices)))
        vertices.append(rng.dirichlet(np.ones(3)) @ corners + (box.vertices * extents) @ rotation)
        source_faces.append(np.full(len(box.faces), host))
    # A box's faces copy the part, colours and texture coordinates of the face below it.
    sources = np.concatenate(source_faces)
    order = np.argsort(mesh.face_parts[sources], kind="stable")
    sources = sources[order]
    face_parts = mesh.face_parts[sources]
    appearances = []
    for part, appearance in enumerate(mesh.appearances):
        rows = sources[face_parts == part] - np.searchsorted(mesh.face_parts, part)
        colors, uvs = appearance.corner_colors, appearance.corner_uvs
        appearances.append(
            replace(
                appearance,
                corner_colors=None if colors is None else colors[rows],
                corner_uvs=None if uvs is None else uvs[rows],
            )
        )
    all_faces = np.vstack(faces)[order]
    return Mesh(np.vstack(vertices), all_faces, face_parts, mesh.part_names, tuple(appearances))

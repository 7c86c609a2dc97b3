"""Props: unlabelled everyday objects around and on top of resting instances."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import Annotated

import numpy as np
from scipy.spatial.transform import Rotation

from earthshine.common.color import convert_srgb_to_linear, sample_everyday_color
from earthshine.common.settings import Settings
from earthshine.geometry.array_ops import Array, normalize_vectors
from earthshine.geometry.pose import Pose
from earthshine.randomizers.collision import are_separated, project_hull
from earthshine.randomizers.distributions import (
    Distribution,
    NonNegativeDistribution,
    PositiveDistribution,
    Probability,
    make_constant,
    make_log_uniform,
    make_uniform,
    require_range,
)
from earthshine.randomizers.frame import Frame, Instance, Prop
from earthshine.targets.mesh import Mesh
from earthshine.targets.prop_shapes import PROP_FAMILIES, VARIANTS_PER_FAMILY

CountDistribution = Annotated[Distribution, require_range(0, 100)]

_FAMILY_PROBABILITIES = (0.17, 0.28, 0.18, 0.25, 0.12)  # in the order of PROP_FAMILIES
_SOLID_FAMILY_PROBABILITIES = (0.55, 0.3, 0.15, 0, 0)
_FAMILY_SCALES = {"carton": 1.5, "cable": 2.5}
_MAX_PLACEMENT_ATTEMPTS = 8
_MAX_DISTANCE_RATIO = 3  # of a prop's distance from the camera to the first instance's
_MIN_PROP_SPACING = 0.6  # of the sum of two radii, so props may overlap a little
_STACKING_CLEARANCE = 0.01  # of the supporting instance's radius
_MAX_ALBEDO = 0.95


class PropRandomizer(Settings):
    PRESETS = {"off": {"count": 0, "look_alikes": 0, "stacked": 0}}

    count: CountDistribution = make_constant(0)
    """The number of props in everyday colours, anywhere in view."""
    size: PositiveDistribution = make_log_uniform(0.4, 2.2)
    """The radius of such a prop, in radii of the first instance. Cartons and cables are larger."""
    printed: Probability = 0.3
    """The probability that such a prop has pictures and text on it. A carton always has."""
    look_alikes: CountDistribution = make_constant(0)
    """The number of further props, each with the colour and about the size of an instance."""
    look_alike_tint: NonNegativeDistribution = make_uniform(0, 0.35)
    """The standard deviation of the log gain of each channel of a look-alike's colour."""
    stacked: Probability = 0.0
    """The probability that a prop lies on top of an instance."""

    def sample(
        self, rng: np.random.Generator, frame: Frame, meshes: Sequence[Mesh]
    ) -> tuple[Prop, ...]:
        """Return props for the frame's ground plane. `meshes` has each target's mesh."""
        if frame.surface is None:
            return ()
        placer = _PropPlacer(rng, frame, frame.surface.surface_to_camera, meshes)
        for index, instance in enumerate(frame.instances):
            if rng.random() < self.stacked:
                radius = meshes[instance.target].radius * rng.uniform(0.5, 1.1)
                prop = self._sample_prop(rng, _SOLID_FAMILY_PROBABILITIES, radius)
                placer.stack_prop(prop, index)
        for _ in range(self.look_alikes.sample_count(rng)):
            instance = frame.instances[rng.integers(len(frame.instances))]
            placer.scatter_prop(self._sample_look_alike(rng, instance, meshes[instance.target]))
        for _ in range(self.count.sample_count(rng)):
            radius = meshes[frame.instances[0].target].radius * self.size.sample(rng)
            placer.scatter_prop(self._sample_prop(rng, _FAMILY_PROBABILITIES, radius))
        return tuple(placer.props)

    def _sample_prop(
        self, rng: np.random.Generator, family_probabilities: Sequence[float], radius: float
    ) -> Prop:
        """Return a prop that has no pose yet."""
        family = str(rng.choice(PROP_FAMILIES, p=family_probabilities))
        stretch = np.exp(rng.normal(0, 0.18, 3))
        scale: Array = radius * _FAMILY_SCALES.get(family, 1) * stretch
        is_printed = rng.random() < self.printed or family == "carton"
        colors = convert_srgb_to_linear(np.array([sample_everyday_color(rng) for _ in range(2)]))
        return Prop(
            family=family,
            variant=int(rng.integers(VARIANTS_PER_FAMILY)),
            scale=(scale[0], scale[1], scale[2]),
            body_to_camera=Pose(np.eye(3), np.zeros(3)),
            color=tuple(colors[0]),
            accent_color=tuple(colors[1]),
            roughness=rng.uniform(0.15, 0.8),
            print_scale=is_printed * float(np.exp(rng.uniform(-3.8, -2.3))),
            print_offset=(rng.random(), rng.random(), rng.random()),
        )

    def _sample_look_alike(self, rng: np.random.Generator, instance: Instance, mesh: Mesh) -> Prop:
        part, texture_color = _get_largest_part(mesh)
        material = instance.materials[part]
        gain = np.exp(self.look_alike_tint.sample(rng) * rng.normal(size=3))
        albedo = gain * material.color * (texture_color if material.textured else 1)
        color = tuple(albedo.clip(0, _MAX_ALBEDO).tolist())
        radius = mesh.radius * np.exp(rng.uniform(-0.5, 0.35))
        prop = self._sample_prop(rng, _SOLID_FAMILY_PROBABILITIES, radius)
        accent_color = prop.accent_color if rng.random() < 0.4 else color
        return replace(prop, color=color, accent_color=accent_color, print_scale=0.0)


@dataclass
class _PropPlacer:
    """Places props clear of the instances. One that finds no such pose is omitted."""

    rng: np.random.Generator
    frame: Frame
    surface_to_camera: Pose
    meshes: Sequence[Mesh]
    props: list[Prop] = field(default_factory=list)

    def __post_init__(self) -> None:
        to_surface = self.surface_to_camera.inverse()
        bodies = [
            (to_surface @ instance.body_to_camera, self.meshes[instance.target])
            for instance in self.frame.instances
        ]
        # All in the surface frame.
        self._camera_position = to_surface.translation
        hulls = [pose.apply(mesh.hull_vertices) for pose, mesh in bodies]
        self._bounds = [project_hull(hull) for hull in hulls]
        self._heights = [hull[:, 2].max() for hull in hulls]
        self._centers = np.array([pose.apply(mesh.center) for pose, mesh in bodies])
        self._radii = np.array([mesh.radius for _, mesh in bodies])
        self._prop_circles: list[tuple[Array, float]] = []

    def stack_prop(self, prop: Prop, instance_index: int) -> None:
        radius = self._radii[instance_index]
        position = self._centers[instance_index] + self.rng.normal(0, 0.25 * radius, 3)
        position[2] = self._heights[instance_index] + _STACKING_CLEARANCE * radius
        # Its height separates it from this instance, by a gap that the sampled axes would miss.
        other_bounds = self._bounds[:instance_index] + self._bounds[instance_index + 1 :]
        self._try_placing_prop(prop, position, other_bounds)

    def scatter_prop(self, prop: Prop) -> None:
        radius = min(prop.scale)
        for _ in range(_MAX_PLACEMENT_ATTEMPTS):
            position = self._sample_position_in_view()
            is_free = all(
                np.linalg.norm(position - center) > _MIN_PROP_SPACING * (radius + other_radius)
                for center, other_radius in self._prop_circles
            )
            if is_free and self._try_placing_prop(prop, position, self._bounds):
                if prop.family not in _FAMILY_SCALES:  # others may lie on a carton or a cable
                    self._prop_circles.append((position, radius))
                return

    def _sample_position_in_view(self) -> Array:
        """Return the point on the plane that a random pixel sees, or a nearer one below it."""
        camera = self.frame.camera.to_pinhole()
        low, high = camera.image_bounds
        ray = camera.unproject_pixels(self.rng.uniform(low, high))
        ray = normalize_vectors(ray) @ self.surface_to_camera.rotation
        max_distance = _MAX_DISTANCE_RATIO * np.linalg.norm(
            self._centers[0] - self._camera_position
        )
        distance = min(self._camera_position[2] / max(-ray[2], 1e-9), max_distance)
        return (self._camera_position + distance * ray) * (1, 1, 0)

    def _try_placing_prop(self, prop: Prop, position: Array, obstacle_bounds: list[Array]) -> bool:
        """Add `prop` with its lowest point at the height of `position`, unless it obstructs."""
        tilt = np.pi / 2 * (self.rng.random() < 0.25 and prop.family != "cable")
        rotation = Rotation.from_euler("xz", [tilt, self.rng.uniform(0, 2 * np.pi)]).as_matrix()
        hull = (prop.mesh.hull_vertices * prop.scale) @ rotation.T
        center, radius = position - (0, 0, hull[:, 2].min()), max(prop.scale)
        if self._hides_first_instance(center, radius):
            return False
        bounds = project_hull(hull + center)
        if not all(are_separated(bounds, other) for other in obstacle_bounds):
            return False
        pose = self.surface_to_camera @ Pose(rotation, center)
        self.props.append(replace(prop, body_to_camera=pose))
        return True

    def _hides_first_instance(self, center: Array, radius: float) -> bool:
        """Return whether a sphere larger than the first instance meets the line of sight to it."""
        sight_line, offset = (
            self._centers[0] - self._camera_position,
            center - self._camera_position,
        )
        fraction = np.clip(offset @ sight_line / (sight_line @ sight_line), 0, 1)
        distance = np.linalg.norm(offset - fraction * sight_line)
        return bool(radius > 1.5 * self._radii[0] and distance < radius)


@lru_cache(maxsize=256)
def _get_largest_part(mesh: Mesh) -> tuple[int, Array]:
    """Return the index of the part with the most area, and its texture's mean linear RGB."""
    part = int(np.bincount(mesh.face_parts, mesh.face_areas).argmax())
    colors = replace(mesh.appearances[part], color=None).compute_colors()
    return part, colors.reshape(-1, 3).mean(axis=0)

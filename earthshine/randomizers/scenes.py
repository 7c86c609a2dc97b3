"""Scene composition: floating or resting objects, placed without collisions."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Annotated

import numpy as np
from scipy.spatial.transform import Rotation

from earthshine.common.settings import Settings
from earthshine.geometry.array_ops import (
    Array,
    compute_look_at_rotation,
    normalize_vectors,
    sample_fibonacci_sphere,
)
from earthshine.geometry.camera import Camera
from earthshine.geometry.pose import Pose
from earthshine.geometry.symmetry import Direction
from earthshine.randomizers.collision import (
    are_separated,
    compute_stable_orientations,
    project_hull,
)
from earthshine.randomizers.distributions import (
    Distribution,
    PositiveDistribution,
    Probability,
    UnitIntervalDistribution,
    make_constant,
    make_log_uniform,
    make_uniform,
    require_range,
)
from earthshine.randomizers.poses import PoseRandomizer, compute_direction_about_axis
from earthshine.randomizers.props import PropRandomizer
from earthshine.targets.mesh import Mesh
from earthshine.targets.primitives import PRIMITIVE_NAMES, get_primitive_mesh

_MAX_OBJECT_COUNT = 100
_MAX_PLACEMENT_ATTEMPTS = 40
_OCCLUDER_SCALE = 0.6  # of a distractor's size: it is nearer, and should occlude only partly
_X = np.eye(3)[0]


class SceneRandomizer(Settings):
    PRESETS = {"off": {"instances": 1, "distractors": 0, "occluders": 0, "resting": False}}

    instances: Annotated[Distribution, require_range(1, _MAX_OBJECT_COUNT)] = make_constant(1)
    """The number of labelled instances. They cycle through the targets, in a random order."""
    distractors: Annotated[Distribution, require_range(0, _MAX_OBJECT_COUNT)] = make_constant(0)
    """The number of unlabelled geometric primitives around the first instance."""
    occluders: Annotated[Distribution, require_range(0, _MAX_OBJECT_COUNT)] = make_constant(0)
    """The number of further distractors between the camera and the first instance."""
    distractor_size: PositiveDistribution = make_log_uniform(0.3, 1.1)
    """The radius of a distractor, in radii of the first instance."""
    spread: PositiveDistribution = make_uniform(2.5, 4.5)
    """The distance from the first instance within which distractors and resting instances are
    placed, in its radii.
    """
    resting: bool = False
    """Whether objects rest on a textured ground plane, each in a stable pose."""
    upright: Probability = 0.5
    """The probability that a resting instance is upright, and not on a random stable face."""
    up_axis: Direction = (0, 0, 1)
    """The body-frame vector that points up in an upright instance. The instance lies on the stable
    face that brings it nearest to the vertical.
    """
    elevation_deg: Annotated[Distribution, require_range(1, 90)] = make_uniform(15, 80)
    """The camera's elevation above the ground plane, in degrees."""
    surface_tile: PositiveDistribution = make_log_uniform(4, 16)
    """The side of one tile of the ground texture, in radii of the first instance."""
    surface_roughness: UnitIntervalDistribution = make_uniform(0.3, 1)
    """The Roughness input of the ground plane's Principled BSDF."""
    surface_printed: Probability = 0.0
    """The probability that a procedural ground texture is a collage of pictures and text, and not
    wood, stone or random shapes.
    """
    props: PropRandomizer = PropRandomizer()
    """Unlabelled everyday objects. Only a scene with `resting` has them."""

    @property
    def has_single_object(self) -> bool:
        max_other_count = self.instances.high - 1 + self.distractors.high + self.occluders.high
        return not (max_other_count or self.resting)


@dataclass
class ObjectPlacer:
    """Places objects in sequence. One with no collision-free pose in view is omitted."""

    scene: SceneRandomizer
    pose: PoseRandomizer
    camera: Camera
    rng: np.random.Generator
    is_tumbling: bool
    """Whether instances need clearance for any attitude."""
    instances: list[tuple[int, Pose]] = field(default_factory=list)
    distractors: list[tuple[str, float, Pose]] = field(default_factory=list)
    surface_to_camera: Pose | None = None
    _placed_bounds: list[Array] = field(default_factory=list)

    def place_objects(self, meshes: Sequence[Mesh], order: Array, given_pose: Pose | None) -> None:
        """Place instances, cycling through the mesh indices `order`, and then the distractors."""
        instance_count = self.scene.instances.sample_count(self.rng)
        first_index, *other_indices = np.resize(order, instance_count).tolist()
        self._place_first_instance(first_index, meshes[first_index], given_pose)
        for index in other_indices:
            self._place_instance(index, meshes[index])
        for _ in range(self.scene.occluders.sample_count(self.rng)):
            self._place_distractor(self._sample_occluder_position, _OCCLUDER_SCALE)
        for _ in range(self.scene.distractors.sample_count(self.rng)):
            self._place_distractor(self._sample_nearby_position, 1)

    def _place_first_instance(self, index: int, mesh: Mesh, given_pose: Pose | None) -> None:
        if self.scene.resting:
            pose = self._sample_first_resting_pose(mesh, given_pose)
        else:
            pose = given_pose or self.pose.sample(self.rng, mesh, self.camera)
        self._center, self._radius = pose.apply(mesh.center), mesh.radius
        self._placement_radius = mesh.radius * self.scene.spread.sample(self.rng)
        self.instances.append((index, pose))
        self._placed_bounds.append(project_hull(pose.apply(self._get_collision_hull(mesh))))

    def _sample_first_resting_pose(self, mesh: Mesh, given_pose: Pose | None) -> Pose:
        if given_pose:  # the ground plane goes below and behind it in the camera frame
            down = _find_nearest_stable_orientation(mesh, np.array([0, 1, 1]) @ given_pose.rotation)
        else:
            down = self._sample_stable_orientation(mesh, self.scene.upright)
        elevation_sine = np.sin(np.radians(self.scene.elevation_deg.sample(self.rng)))
        azimuth = self.rng.uniform(0, 2 * np.pi)
        toward_camera = compute_direction_about_axis(-down, elevation_sine, azimuth)
        pose = given_pose or self.pose.sample_pose_from_direction(
            self.rng, mesh, self.camera, toward_camera, -down
        )
        self.surface_to_camera = pose @ _compute_resting_pose(mesh, 1, down).inverse()
        return pose

    def _place_instance(self, index: int, mesh: Mesh) -> None:
        def propose_pose() -> Pose:
            if self.scene.resting:
                return self._sample_pose_at_position(
                    self._sample_nearby_position(mesh.radius), mesh, 1, self.scene.upright
                )
            return self.pose.sample(self.rng, mesh, self.camera)

        if pose := self._sample_collision_free_pose(self._get_collision_hull(mesh), propose_pose):
            self.instances.append((index, pose))

    def _place_distractor(
        self, sample_position: Callable[[float], Array], scale_factor: float
    ) -> None:
        shape = str(self.rng.choice(PRIMITIVE_NAMES))
        mesh = get_primitive_mesh(shape)
        radius = scale_factor * self._radius * self.scene.distractor_size.sample(self.rng)
        hull = radius * mesh.hull_vertices
        if pose := self._sample_collision_free_pose(
            hull, lambda: self._sample_pose_at_position(sample_position(radius), mesh, radius, 0)
        ):
            self.distractors.append((shape, radius, pose))

    def _sample_collision_free_pose(
        self, hull: Array, propose_pose: Callable[[], Pose]
    ) -> Pose | None:
        for _ in range(_MAX_PLACEMENT_ATTEMPTS):
            pose = propose_pose()
            points = pose.apply(hull)
            is_in_view = (
                points[:, 2].min() > 0 and self.camera.contains(self.camera.project(points)).any()
            )
            if not is_in_view:
                continue
            bounds = project_hull(points)
            if all(are_separated(bounds, other) for other in self._placed_bounds):
                self._placed_bounds.append(bounds)
                return pose
        return None

    def _sample_nearby_position(self, radius: float) -> Array:
        offset = self.rng.normal(size=3)
        if self.surface_to_camera:
            offset = self.surface_to_camera.rotation[:, :2] @ offset[:2]
        max_offset = normalize_vectors(offset) * (self._placement_radius + radius)
        return self._center + max_offset * np.sqrt(self.rng.random())

    def _sample_occluder_position(self, radius: float) -> Array:
        depth_offset = (self._radius + radius) * self.rng.uniform(0.6, 1.6)
        azimuth = self.rng.uniform(0, 2 * np.pi)
        lateral_direction = compute_direction_about_axis(self._center, 0, azimuth)
        lateral_fraction = self.rng.uniform(0.1, 0.45)
        lateral_offset = lateral_direction * lateral_fraction * self._radius
        return self._center - depth_offset * normalize_vectors(self._center) + lateral_offset

    def _sample_pose_at_position(
        self, position: Array, mesh: Mesh, scale: float, upright_probability: float
    ) -> Pose:
        """Return a random attitude at `position`, or a resting pose on the plane below it."""
        if not self.surface_to_camera:
            return Pose(Rotation.from_quat(self.rng.normal(size=4)).as_matrix(), position)
        yaw = Rotation.from_euler("z", self.rng.uniform(0, 2 * np.pi)).as_matrix()
        ground_position = self.surface_to_camera.inverse().apply(position) * (1, 1, 0)
        resting_pose = _compute_resting_pose(
            mesh, scale, self._sample_stable_orientation(mesh, upright_probability)
        )
        return self.surface_to_camera @ Pose(yaw, ground_position) @ resting_pose

    def _sample_stable_orientation(self, mesh: Mesh, upright_probability: float) -> Array:
        random_direction = self.rng.normal(size=3)
        is_upright = self.rng.random() < upright_probability
        return _find_nearest_stable_orientation(
            mesh, -np.array(self.scene.up_axis) if is_upright else random_direction
        )

    def _get_collision_hull(self, mesh: Mesh) -> Array:
        return (
            mesh.center + mesh.radius * sample_fibonacci_sphere(500)
            if self.is_tumbling
            else mesh.hull_vertices
        )


def _find_nearest_stable_orientation(mesh: Mesh, direction: Array) -> Array:
    orientations = compute_stable_orientations(mesh)
    return orientations[(orientations @ direction).argmax()]


def _compute_resting_pose(mesh: Mesh, scale: float, down: Array) -> Pose:
    """Return the body-to-surface pose that touches the plane, with the centre above the origin."""
    rotation = compute_look_at_rotation(-down, _X)
    x, y, _ = rotation @ mesh.center
    return Pose(rotation, scale * np.array([-x, -y, (mesh.vertices @ down).max()]))

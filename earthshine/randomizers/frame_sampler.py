"""Sampling of frames from a recipe."""

import zlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from enum import StrEnum

import numpy as np

from earthshine.common.errors import UserError
from earthshine.geometry.camera import Camera
from earthshine.geometry.pose import Pose
from earthshine.randomizers.frame import Distractor, Frame, GroundPlane, Instance, MeshPerturbation
from earthshine.randomizers.photometric import IMAGE_SPACE_PATTERNS
from earthshine.randomizers.recipe import Recipe
from earthshine.randomizers.scenes import ObjectPlacer
from earthshine.randomizers.sequences import transform_objects
from earthshine.targets.target import Target

Randomizer = Callable[[Frame, np.random.Generator], Frame]
"""A user's function that returns a modified frame. Its seed is constant within a sequence."""

_GeneratorFactory = Callable[[str], np.random.Generator]


class RandomStream(StrEnum):
    """Random streams. Each value's CRC-32 is part of a seed, so changing one changes the frames."""

    SEQUENCE = "sequence"
    LENS = "lens"
    POSE = "pose"
    TARGET = "target"
    SUN = "sun"
    MATERIALS = "materials"
    LOOK_SEED = "look seed"
    SURFACE = "surface"
    SECOND_LIGHT = "second_light"
    ENVIRONMENT = "environment"
    LOOK = "look"
    MESH = "mesh"
    PROPS = "props"
    CUSTOM = "custom"


def get_randomizer_name(randomizer: Randomizer) -> str:
    return getattr(randomizer, "__name__", type(randomizer).__name__)


@dataclass(frozen=True)
class FrameSampler:
    """Samples frames. Each depends on its index, and never on earlier frames."""

    recipe: Recipe
    targets: Sequence[Target]
    camera: Camera
    seed: int
    get_pose: Callable[[int], Pose] | None = None
    """Returns the first instance's pose for a frame index. If None, poses are sampled."""
    randomizers: Sequence[Randomizer] = ()

    @property
    def can_resample(self) -> bool:
        return self.get_pose is None and self.recipe.sequence.frames == 1

    def sample(self, index: int, attempt: int = 0) -> Frame:
        """Return frame `index`. Each `attempt` gives another scene, to replace an empty one."""
        scene_index, step = divmod(index, self.recipe.sequence.frames)

        def create_rng(name: str) -> np.random.Generator:
            # One stream for each randomizer, so that changing one does not affect the others.
            return np.random.default_rng(
                [self.seed, scene_index, attempt, zlib.crc32(name.encode())]
            )

        frame = self._sample_scene(
            index, create_rng, self.get_pose(index - step) if self.get_pose else None
        )
        if self.recipe.sequence.frames > 1:
            frame = self._advance_sequence(
                frame, create_rng(RandomStream.SEQUENCE), scene_index, step
            )
        for randomizer_index, randomizer in enumerate(self.randomizers):
            frame = _apply_randomizer(
                randomizer, frame, create_rng(f"{RandomStream.CUSTOM} {randomizer_index}")
            )
        return frame

    def _sample_scene(
        self, index: int, create_rng: _GeneratorFactory, given_pose: Pose | None
    ) -> Frame:
        recipe, meshes = self.recipe, [target.mesh for target in self.targets]
        camera = recipe.lens.sample(create_rng(RandomStream.LENS), self.camera)
        placer = ObjectPlacer(
            recipe.scene,
            recipe.pose,
            camera,
            create_rng(RandomStream.POSE),
            recipe.sequence.is_tumbling,
        )
        placer.place_objects(
            meshes, create_rng(RandomStream.TARGET).permutation(len(meshes)), given_pose
        )
        first_target, pose = placer.instances[0]
        center = pose.apply(meshes[first_target].center)
        up = placer.surface_to_camera.rotation[:, 2] if placer.surface_to_camera else None
        sun = recipe.sun.sample(create_rng(RandomStream.SUN), -center, up)
        toward_sun = np.array(sun.toward_light if sun else (0, -1, 0))
        instances, distractors = self._assign_materials(placer, create_rng(RandomStream.MATERIALS))
        instances = tuple(
            replace(instance, perturbation=self._sample_perturbation(index, instance.target))
            for instance in instances
        )
        photometric_values = recipe.look.sample_params(create_rng(RandomStream.LOOK), 1)
        frame = Frame(
            index=index,
            seed=int(np.random.default_rng([self.seed, index]).integers(2**31)),
            look_seed=int(create_rng(RandomStream.LOOK_SEED).integers(2**31)),
            camera=camera,
            instances=instances,
            distractors=distractors,
            surface=self._sample_ground_plane(
                placer, meshes[first_target].radius, create_rng(RandomStream.SURFACE)
            ),
            sun=sun,
            second_light=recipe.second_light.sample(
                create_rng(RandomStream.SECOND_LIGHT), -center, up
            ),
            environment=recipe.environment.sample(
                create_rng(RandomStream.ENVIRONMENT), toward_sun, center
            ),
            look={name: float(value) for name, (value,) in photometric_values.items()},
        )
        props = recipe.scene.props.sample(create_rng(RandomStream.PROPS), frame, meshes)
        return replace(frame, props=props)

    def _sample_perturbation(self, index: int, target: int) -> MeshPerturbation | None:
        first_index = index - index % self.recipe.sequence.frames
        variant = first_index // self.recipe.mesh.frames_per_variant
        seed = [self.seed, variant, target, zlib.crc32(RandomStream.MESH.encode())]
        return self.recipe.mesh.sample(np.random.default_rng(seed))

    def _assign_materials(
        self, placer: ObjectPlacer, rng: np.random.Generator
    ) -> tuple[tuple[Instance, ...], tuple[Distractor, ...]]:
        materials = self.recipe.materials
        instances = tuple(
            Instance(target, pose, materials.sample(rng, self.targets[target]))
            for target, pose in placer.instances
        )
        return instances, tuple(
            Distractor(shape, radius, pose, materials.sample_distractor_material(rng, 2))
            for shape, radius, pose in placer.distractors
        )

    def _sample_ground_plane(
        self, placer: ObjectPlacer, radius: float, rng: np.random.Generator
    ) -> GroundPlane | None:
        if placer.surface_to_camera is None:
            return None
        return GroundPlane(
            surface_to_camera=placer.surface_to_camera,
            tile_size=radius * self.recipe.scene.surface_tile.sample(rng),
            photograph=self.recipe.environment.sample_image_name(rng),
            seed=int(rng.integers(2**31)),
            roughness=self.recipe.scene.surface_roughness.sample(rng),
            is_printed=bool(rng.random() < self.recipe.scene.surface_printed),
        )

    def _advance_sequence(
        self, frame: Frame, rng: np.random.Generator, scene_index: int, step: int
    ) -> Frame:
        if self.get_pose:
            start_pose = frame.instances[0].body_to_camera
            frame = transform_objects(frame, self.get_pose(frame.index) @ start_pose.inverse())
        else:
            frame = self.recipe.sequence.advance(rng, frame, step, self.targets)
        # These patterns are fixed in the image, so they would slide over a moving target.
        look = {**frame.look, **dict.fromkeys(IMAGE_SPACE_PATTERNS, 0.0)}
        return replace(
            frame, look=look, sequence=scene_index, time=step / self.recipe.sequence.rate_hz
        )


def _apply_randomizer(randomizer: Randomizer, frame: Frame, rng: np.random.Generator) -> Frame:
    location = f"the randomizer {get_randomizer_name(randomizer)}, at frame {frame.index},"
    try:
        result = randomizer(frame, rng)
    except Exception as error:  # it runs in a worker, whose traceback the user would never see
        raise UserError(f"{location} raised {error!r}") from error
    if not isinstance(result, Frame) or not result.instances:
        received = "no instance" if isinstance(result, Frame) else type(result).__name__
        raise UserError(
            f"{location} must return a Frame with at least one instance, got {received}"
        )
    return result

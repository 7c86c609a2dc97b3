"""The Blender scene of a worker. It is built once, and each frame only updates values."""

from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import bpy
import numpy as np

from earthshine.blender_scenes.camera import BlenderCamera
from earthshine.blender_scenes.devices import choose_device
from earthshine.blender_scenes.ground_plane import HALF_EXTENT_TILES, GroundPlaneObject
from earthshine.blender_scenes.lights import DistantLight, WorldEnvironment
from earthshine.blender_scenes.mesh_objects import MeshObject
from earthshine.blender_scenes.passes import enable_render_passes, read_render_passes
from earthshine.blender_scenes.props import PropPool
from earthshine.common.system_resources import CyclesDevice
from earthshine.geometry.array_ops import Array, normalize_vectors
from earthshine.geometry.camera import Camera
from earthshine.geometry.pose import Pose
from earthshine.imaging.environment_map import EnvironmentMap
from earthshine.imaging.render_passes import UNLABELED_ID, RenderPasses
from earthshine.randomizers.frame import LIGHT_GROUPS, Frame
from earthshine.randomizers.mesh_perturbation import get_rendered_mesh
from earthshine.randomizers.recipe import Recipe, RenderSettings
from earthshine.targets.mesh import Mesh
from earthshine.targets.primitives import get_primitive_mesh
from earthshine.targets.target import Target

_MIN_REGION_CAMERA = Camera(width=4, height=4, fx=4, fy=4, cx=1.5, cy=1.5)  # gets the most samples
_POINT_FILTER_PX = 0.01


class Scene:
    """Blender's state is global, so a process can hold only one `Scene`."""

    def __init__(
        self, targets: Sequence[Target], recipe: Recipe, temporary_directory: Path
    ) -> None:
        bpy.ops.wm.read_factory_settings(use_empty=True)
        self._scene = scene = bpy.context.scene
        self._targets, self._recipe = targets, recipe
        self._exr_path = temporary_directory / "passes.exr"
        _configure_cycles(scene, recipe.trace)
        enable_render_passes(scene, self._exr_path, recipe.trace)
        self._camera = BlenderCamera(scene)
        self._sun = DistantLight(scene, "sun")
        self._second_light = DistantLight(scene, "second_light")
        self._world = WorldEnvironment(scene, "environment", recipe.trace.sky_rows or 1)
        self._ground = GroundPlaneObject(scene)
        self._props = PropPool(scene)
        self._mesh_objects: dict[tuple[Mesh, int], MeshObject] = {}
        self._images: dict[int, Any] = {}
        self._visible_objects: list[MeshObject] = []

    def use_device(self, requested: str, slot: int, thread_count: int) -> CyclesDevice:
        device = choose_device(
            bpy.context.preferences.addons["cycles"].preferences, requested, slot
        )
        self._scene.render.threads_mode, self._scene.render.threads = "FIXED", thread_count
        self._scene.cycles.device = "GPU" if device.gpu_count else "CPU"
        self._scene.cycles.denoising_use_gpu = bool(device.gpu_count)
        return device

    def add_progress_callback(self, callback: Callable[[], None]) -> None:
        """Have Cycles call `callback` whenever it begins a stage or finishes some samples."""
        bpy.app.handlers.render_stats.append(lambda *_: callback())

    def render_frame(
        self, frame: Frame, region_camera: Camera
    ) -> tuple[RenderPasses, list[list[bool]]]:
        """Return the render passes, and for each instance an occlusion flag for each keypoint."""
        # The world frame is centred on the first instance, which stays static and precise.
        first_instance = frame.instances[0]
        center = self._targets[first_instance.target].mesh.center
        camera_to_world = Pose(np.eye(3), -center) @ first_instance.body_to_camera.inverse()
        environment_map = EnvironmentMap(frame.environment, self._recipe.environment)
        self._place_objects(frame, camera_to_world)
        if frame.surface:
            image_path = environment_map.get_image_path(frame.surface.photograph)
            self._ground.set_plane(frame.surface, image_path, camera_to_world)
        else:
            self._ground.hide()
        self._camera.set_camera(region_camera, camera_to_world, *self._compute_clip_range(frame))
        sun_strength, second_strength, environment_strength = strengths = (
            self._compute_light_strengths(frame)
        )
        self._sun.set_light(frame.sun, sun_strength, camera_to_world.rotation)
        self._second_light.set_light(frame.second_light, second_strength, camera_to_world.rotation)
        self._world.set_environment(environment_map, environment_strength, camera_to_world.rotation)
        self._scene.cycles.seed = frame.seed
        sample_count = self._recipe.trace.get_sample_count(region_camera)
        self._scene.cycles.sample_subset_length = sample_count
        # From 8 samples on, the larger network gains more than its time would in further samples.
        self._scene.cycles.denoising_quality = "BALANCED" if sample_count >= 8 else "FAST"
        bpy.ops.render.render(write_still=True)
        passes = read_render_passes(
            self._exr_path, frame, region_camera, strengths, self._recipe.trace
        )
        self._exr_path.unlink()  # otherwise a failed write would return this frame again
        occlusion_flags = self._find_occluded_keypoints(frame, camera_to_world)
        return passes, self._props.add_occlusion_flags(occlusion_flags, frame, self._targets)

    def _compute_light_strengths(self, frame: Frame) -> Array:
        """Return the strength (light group,) at which to render each light. The largest is 1."""
        weights = np.array([frame.look[group] for group in LIGHT_GROUPS])
        if not weights.any():
            return np.ones(len(weights))
        return np.maximum(weights / weights.max(), self._recipe.trace.min_light_fraction)

    def _place_objects(self, frame: Frame, camera_to_world: Pose) -> None:
        copy_counts: Counter[Mesh] = Counter()
        self._visible_objects = []

        def acquire_object(mesh: Mesh) -> MeshObject:
            key = (mesh, copy_counts[mesh])
            copy_counts[mesh] += 1
            if key not in self._mesh_objects:
                self._mesh_objects[key] = MeshObject(self._scene, mesh, self._images)
            self._visible_objects.append(self._mesh_objects[key])
            return self._mesh_objects[key]

        for instance_id, instance in enumerate(frame.instances, start=1):
            mesh = self._targets[instance.target].mesh
            mesh_object = acquire_object(mesh)
            mesh_object.set_variant(get_rendered_mesh(instance, mesh))
            mesh_object.set_instance(
                camera_to_world @ instance.body_to_camera, 1.0, instance_id, instance.materials
            )
        for distractor in frame.distractors:
            body_to_world = camera_to_world @ distractor.body_to_camera
            acquire_object(get_primitive_mesh(distractor.shape)).set_instance(
                body_to_world, distractor.radius, UNLABELED_ID, [distractor.material]
            )
        for mesh_object in set(self._mesh_objects.values()) - set(self._visible_objects):
            mesh_object.hide()
        self._props.set_props(frame.props, camera_to_world)

    def _find_occluded_keypoints(self, frame: Frame, camera_to_world: Pose) -> list[list[bool]]:
        camera_position = camera_to_world.translation
        occlusion_flags = []
        for instance, mesh_object in zip(frame.instances, self._visible_objects, strict=False):
            target = self._targets[instance.target]
            points = (camera_to_world @ instance.body_to_camera).apply(target.keypoints)
            # A keypoint slightly below the surface, as at a small sphere's centre, is visible.
            depths = mesh_object.measure_penetration_depths(target.keypoints)
            tolerances = (
                np.minimum(3 * depths, 0.06 * target.mesh.radius) + 1e-3 * target.mesh.radius
            )
            ray_origins = points + tolerances[:, None] * normalize_vectors(camera_position - points)
            is_occluded = np.zeros(len(points), bool)
            for occluder in self._visible_objects:
                is_occluded |= occluder.intersect_segments(ray_origins, camera_position)
            occlusion_flags.append(is_occluded.tolist())
        return occlusion_flags

    def _compute_clip_range(self, frame: Frame) -> tuple[float, float]:
        """Return near and far clip distances in metres, from the objects' bounding spheres."""
        spheres = [
            (distractor.body_to_camera.translation[2], distractor.radius)
            for distractor in frame.distractors
        ]
        spheres += [(prop.body_to_camera.translation[2], max(prop.scale)) for prop in frame.props]
        for instance in frame.instances:
            mesh = get_rendered_mesh(instance, self._targets[instance.target].mesh)
            spheres.append((instance.body_to_camera.apply(mesh.center)[2], mesh.radius))
        if surface := frame.surface:
            radius = 2 * HALF_EXTENT_TILES * surface.tile_size
            spheres.append((surface.surface_to_camera.translation[2], radius))
        depths, radii = np.transpose(spheres)
        far = 2 * (np.abs(depths) + radii).max()
        return max((depths - radii).min() / 2, far * 1e-6), far


def _configure_cycles(scene: Any, settings: RenderSettings) -> None:
    render, cycles = scene.render, scene.cycles
    render.engine = "CYCLES"
    render.use_persistent_data = True
    render.film_transparent = True
    render.use_compositing = render.use_sequencer = False
    # With persistent data, Cycles builds its sampling pattern for the largest `samples` that the
    # process has rendered. So `samples` is constant, and each frame renders a prefix of them.
    cycles.samples, cycles.use_sample_subset = settings.get_sample_count(_MIN_REGION_CAMERA), True
    # The guided filter needs samples at pixel centres, and applies the pixel filter afterwards.
    cycles.filter_width = _POINT_FILTER_PX if settings.uses_guided_filter else settings.filter_px
    cycles.max_bounces = settings.bounces
    cycles.use_adaptive_sampling = cycles.use_light_tree = False
    cycles.caustics_reflective = cycles.caustics_refractive = False
    cycles.sample_clamp_indirect = 4.0
    cycles.use_denoising = settings.uses_open_image_denoise
    cycles.denoiser = "OPENIMAGEDENOISE"
    cycles.denoising_input_passes = "RGB_ALBEDO"  # normals cost time for no gain in quality
    cycles.denoising_prefilter = "NONE"

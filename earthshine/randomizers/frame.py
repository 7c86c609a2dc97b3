"""A scene as plain data: every value that was sampled for one frame.

The camera frame has OpenCV's axes: x right, y down and z forward. Lengths are in metres. Field
names are also stored, as columns of the labels.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

from earthshine.geometry.camera import Camera
from earthshine.geometry.pose import Pose
from earthshine.geometry.symmetry import Vector
from earthshine.targets.mesh import Mesh
from earthshine.targets.prop_shapes import get_prop_mesh

LIGHT_GROUPS = ("sun", "second_light", "environment")


@dataclass(frozen=True)
class Material:
    """The parameters of the shader for one part."""

    color: Vector
    """The base colour in linear RGB. If `textured`, it is a gain for each channel."""
    textured: bool
    """Whether `color` multiplies the mesh's texture and vertex colours."""
    metallic: float
    """The Metallic input of Blender's Principled BSDF, from 0 to 1."""
    roughness: float
    """The Roughness input of the Principled BSDF, from 0 to 1."""
    specular: float
    """The Specular IOR Level input of the Principled BSDF, from 0 to 1."""
    crinkle: float
    """The gain of a Voronoi texture that perturbs the unit normal, as on foil. 0 is smooth."""
    folds: float
    """The gain of Blender's Magic texture, which also perturbs the unit normal. 0 is smooth."""
    voronoi: float
    """The weight, from 0 to 1, with which the Voronoi texture multiplies the colour."""
    magic: float
    """The weight, from 0 to 1, with which the Magic texture multiplies the colour."""
    grid_width: float
    """The width of the lines between solar cells, as a fraction of a cell. 0 is no grid."""
    grid_albedo: float
    """The albedo of the grid lines, from 0 to 1."""
    pattern_size: Vector
    """The size of a foil facet or a solar cell along the body's axes, in metres.

    The grid takes the first two values along each face. For a distractor, the unit is its radius.
    """


@dataclass(frozen=True)
class MeshPerturbation:
    """One variant of a mesh. The magnitudes have the units of the recipe's `mesh` keys."""

    seed: int
    """The seed of the displacements, and of the attachments' positions."""
    stretch: float
    """The standard deviation of the log scale along each body axis."""
    warp: float
    """The standard deviation of a smooth displacement, in target diameters."""
    part_offset: float
    """The standard deviation of a small part's offset, in target diameters."""
    part_scale: float
    """The standard deviation of a small part's log scale."""
    attachment_sizes: tuple[float, ...]
    """The typical side of each box on the surface, in target diameters."""


@dataclass(frozen=True)
class Instance:
    """One labelled copy of a target."""

    target: int
    """The index of its target among the dataset's targets."""
    body_to_camera: Pose
    """The pose from the target's body frame to the camera frame, in metres."""
    materials: tuple[Material, ...]
    """One material for each part, in the order of the target's parts."""
    perturbation: MeshPerturbation | None = None
    """How the rendered mesh differs from the target's, or None if it does not."""


@dataclass(frozen=True)
class Distractor:
    """A geometric primitive without a label."""

    shape: str
    """The primitive's name, one of `targets.primitives.PRIMITIVE_NAMES`."""
    radius: float
    """The radius of its bounding sphere, in metres."""
    body_to_camera: Pose
    """The pose from the primitive's centred body frame to the camera frame, in metres."""
    material: Material
    """The material of its whole surface."""


@dataclass(frozen=True)
class Prop:
    """A procedural everyday object without a label."""

    family: str
    """The kind of shape, one of `targets.prop_shapes.PROP_FAMILIES`."""
    variant: int
    """The index of the shape within its family."""
    scale: Vector
    """The scale along each body axis of the shape, whose radius is 1, in metres."""
    body_to_camera: Pose
    """The pose from the shape's centred body frame to the camera frame, in metres."""
    color: Vector
    """The base colour in linear RGB, unless it is printed."""
    accent_color: Vector
    """The colour of some of its smaller pieces, in linear RGB."""
    roughness: float
    """The Roughness input of the Principled BSDF, from 0 to 1."""
    print_scale: float
    """The fraction of the print atlas's side that spans the shape's radius. 0 is no print."""
    print_offset: Vector
    """The position of the shape's origin in the print atlas, from 0 to 1."""

    @property
    def mesh(self) -> Mesh:
        return get_prop_mesh(self.family, self.variant)


@dataclass(frozen=True)
class GroundPlane:
    """The plane that objects rest on: z = 0 in the surface frame, with +z up."""

    surface_to_camera: Pose
    """The pose from the surface frame to the camera frame, in metres."""
    tile_size: float
    """The side of one tile of its repeating texture, in metres."""
    photograph: str
    """The texture's file name in `environment.photographs`, or "" for a procedural texture."""
    seed: int
    """The seed of the procedural texture."""
    roughness: float
    """The Roughness input of the Principled BSDF, from 0 to 1."""
    is_printed: bool = False
    """Whether the procedural texture is a collage of printed pages."""


@dataclass(frozen=True)
class Light:
    """A directional light. Its intensity is in `Frame.look`."""

    toward_light: Vector
    """The unit vector from the scene toward the light, in the camera frame."""
    size_deg: float
    """The light's angular diameter, in degrees."""


@dataclass(frozen=True)
class Environment:
    """The environment map, which lights the scene and is its background.

    In the environment frame +z is up. For the Earth, the sun's azimuth is along +x.
    """

    kind: Literal["earth", "planet", "room", "panorama"]
    """The source of the radiance: the Earth, another planet, a procedural room, or a panorama."""
    seed: int
    """The seed of the procedural textures, the stars and the crop of the background image."""
    to_camera: Vector
    """The rotation from the environment frame to the camera frame, as a vector in radians."""
    altitude_km: float
    """The camera's altitude above the Earth's surface, in kilometres."""
    sun_zenith_deg: float
    """The sun's zenith angle at the camera's nadir point, in degrees. 90 is the terminator."""
    cloud_cover: float
    """The approximate fraction of the Earth that clouds cover."""
    blotch_scale: float
    """The spatial frequency of the room's low-frequency brightness noise, per radian."""
    contrast: float
    """The amplitude of that noise, in log radiance. 0 is uniform."""
    clutter: float
    """The blend weight of a texture of random shapes in the room, from 0 to 1."""
    voronoi: float
    """The blend weight of coloured Voronoi cells, from 0 to 1."""
    magic: float
    """The blend weight of a coloured wave pattern, from 0 to 1."""
    panorama: str
    """The file name in `environment.panoramas` if `kind` is "panorama", and otherwise ""."""
    photograph: str
    """The background's file name in `environment.photographs`, or "" to show the environment."""

    @property
    def is_in_space(self) -> bool:
        return self.kind in ("earth", "planet")


@dataclass(frozen=True)
class Frame:
    """Everything that determines one rendered and composited image."""

    index: int
    """The frame's index in the dataset, from 0."""
    seed: int
    """The seed of Cycles' sampling and of the sensor noise."""
    look_seed: int
    """The seed of the other photometric patterns. It is constant within a sequence."""
    camera: Camera
    """The intrinsics in pixels and the distortion, after the recipe's `lens` has changed them."""
    instances: tuple[Instance, ...]
    """The labelled objects, at least one. The camera is aimed at the first."""
    distractors: tuple[Distractor, ...]
    """The unlabelled objects, including occluders."""
    surface: GroundPlane | None
    """The ground plane, or None if the objects float."""
    sun: Light | None
    """The main directional light, or None."""
    second_light: Light | None
    """The second directional light, or None."""
    environment: Environment
    """The environment map and the background."""
    look: Mapping[str, float]
    """The photometric parameters of the composited image, with the keys and units of `look`.

    An effect that is not applied is 0. `metered` is 1 for `metering: target` and 0 for `fixed`.
    """
    sequence: int | None = None
    """The index of the frame's sequence, or None if frames are independent."""
    time: float | None = None
    """The time since the start of the sequence in seconds, or None if frames are independent."""
    custom: Mapping[str, float] = field(default_factory=dict)
    """Values that a user's randomizer sampled. Each becomes the label column `custom.NAME`."""
    props: tuple[Prop, ...] = ()
    """The unlabelled everyday objects on the ground plane."""

"""Procedural targets, which need no model file. Dimensions are in meters."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

import numpy as np

from earthshine.common.lazy_module import LazyModule
from earthshine.geometry.array_ops import Array
from earthshine.geometry.symmetry import Symmetry, SymmetryAxis, Vector
from earthshine.targets.mesh_io import assemble_mesh
from earthshine.targets.target import Part, Target

if TYPE_CHECKING:
    import trimesh
else:
    trimesh = LazyModule("trimesh")

_GOLD_FOIL = Part(finish="foil", color=(0.85, 0.55, 0.14))
_SOLAR_CELLS = Part(finish="solar_cells", color=(0.015, 0.03, 0.12))
_WHITE_PAINT = Part(finish="paint", color=(0.85, 0.85, 0.82))
_BLACK_PAINT = Part(finish="paint", color=(0.03, 0.03, 0.035))
_ALUMINUM = Part(finish="metal", color=(0.7, 0.71, 0.73))

type _PartsByName = dict[str, tuple[Part, list[trimesh.Trimesh]]]


def build_boxsat() -> Target:
    """A box bus with one solar wing, a dish, a thruster and three antennas. No symmetry."""
    roots = np.array([[-0.34, 0.24, 0.25], [-0.4, -0.22, -0.16], [0.25, -0.3, 0.12]])
    tips = np.array([[-0.46, 0.38, 0.75], [-0.82, -0.42, -0.26], [0.32, -0.78, 0.2]])
    antennas = [_create_rod(root, tip, 0.016) for root, tip in zip(roots, tips, strict=True)]
    antennas += [trimesh.creation.icosphere(2, 0.032).apply_translation(tip) for tip in tips]
    bus = _create_box((0.8, 0.6, 0.5), (0, 0, 0))
    wing = _create_box((0.7, 0.76, 0.016), (0.87, 0, 0.21))
    yoke = [_create_rod((0.4, 0, 0.1), (0.56, y, 0.19), 0.014) for y in (-0.28, 0.28)]
    ribs = [_create_box((0.7, 0.03, 0.02), (0.87, y, 0.19)) for y in (-0.28, 0.28)]
    dish = [(0, 0), (0.05, 0), (0.05, 0.05), (0.14, 0.08), (0.21, 0.14), (0.13, 0.09), (0, 0.07)]
    nozzle = [(0, -0.05), (0.11, -0.2), (0.12, -0.2), (0.08, -0.09), (0.04, 0), (0, 0)]
    parts: _PartsByName = {
        "bus": (_GOLD_FOIL, [bus]),
        "solar_wing": (_SOLAR_CELLS, [wing]),
        "yoke": (_ALUMINUM, yoke + ribs),
        "antennas": (_ALUMINUM, antennas),
        "dish": (
            _WHITE_PAINT,
            [_create_revolved_surface(dish).apply_translation((0.06, -0.03, 0.25))],
        ),
        "radiator": (_WHITE_PAINT, [_create_box((0.46, 0.02, 0.34), (0.1, 0.31, 0))]),
        "thruster": (
            _ALUMINUM,
            [_create_revolved_surface(nozzle).apply_translation((0, 0, -0.25))],
        ),
        "star_tracker": (_BLACK_PAINT, [_create_rod((-0.38, 0.1, 0.04), (-0.56, 0.1, 0.04), 0.07)]),
    }
    wing_corners = [(1.22, -0.38, 0.21), (1.22, 0.38, 0.21)]
    return _build_target("boxsat", parts, np.vstack([bus.vertices, tips, wing_corners]), Symmetry())


def build_hexsat() -> Target:
    """A six-fold body under solar panels, with a foil front and a docking adapter along +z."""
    panel = _create_box((0.016, 0.52, 0.9), (0.6 * np.cos(np.pi / 6) + 0.008, 0, 0))
    panel.apply_transform(_compute_z_rotation(np.pi / 6))
    guide = _create_box((0.05, 0.06, 0.09), (0.27, 0, 0.96))
    adapter = [(0, 0.82), (0.2, 0.82), (0.3, 0.88), (0.3, 0.94), (0.23, 0.94), (0, 0.86)]
    nozzle = [(0, -0.58), (0.19, -0.82), (0.2, -0.82), (0.14, -0.64), (0.07, -0.5), (0, -0.5)]
    parts: _PartsByName = {
        "body": (_ALUMINUM, [_create_prism(0.6, -0.5, 0.5, sides=6)]),
        "solar_panels": (_SOLAR_CELLS, _repeat_about_z(panel, 6)),
        "front_plate": (_GOLD_FOIL, [_create_prism(0.66, 0.5, 0.55, sides=6)]),
        "column": (_GOLD_FOIL, [_create_prism(0.17, 0.55, 0.82, sides=48)]),
        "docking_adapter": (
            _WHITE_PAINT,
            [_create_revolved_surface(adapter), *_repeat_about_z(guide, 6)],
        ),
        "nozzle": (_BLACK_PAINT, [_create_revolved_surface(nozzle)]),
    }
    keypoints = np.array(
        [*_sample_circle_points(0.66, 0.55, 6), *_sample_circle_points(0.6, -0.5, 6), (0, 0, 0.94)]
    )
    return _build_target("hexsat", parts, keypoints, Symmetry.from_n_fold_axis(6, (0, 0, 1)))


def build_stage() -> Target:
    """An upper stage with its nozzle along -z. It is continuously symmetric about z."""
    dome = [(1.3 * np.cos(angle), 0.7 * np.sin(angle)) for angle in np.linspace(0, np.pi / 2, 9)]
    bell = [(0.2 + 0.62 * (depth / 1.7) ** 0.6, -2.5 - depth) for depth in np.linspace(0, 1.7, 9)]
    inner_bell = [(radius - 0.03, z) for radius, z in bell]
    adapter = [(0.95, 2.45), (0.55, 3), (0.62, 3), (0.62, 3.08), (0.5, 3.08), (0.5, 2.6)]
    engine = [(0, -2.5), (0.2, -2.5), (0.32, -2.25), (0.25, -2.1), (0.75, -1.75), (0, -1.75)]
    parts: _PartsByName = {
        "tank": (_WHITE_PAINT, [_create_revolved_surface([(1.3, -1.2), (1.3, 2)])]),
        "front_dome": (
            _GOLD_FOIL,
            [_create_revolved_surface([(radius, 2 + z) for radius, z in dome])],
        ),
        "aft_dome": (
            _GOLD_FOIL,
            [_create_revolved_surface([(radius, -1.2 - z) for radius, z in dome[::-1]])],
        ),
        "rings": (
            _ALUMINUM,
            [_create_prism(1.34, z - 0.06, z + 0.06, 48) for z in (-1.2, -0.3, 2)],
        ),
        "band": (_BLACK_PAINT, [_create_prism(1.31, 1.2, 1.6, sides=48)]),
        "adapter": (_ALUMINUM, [_create_revolved_surface(adapter)]),
        "engine": (_ALUMINUM, [_create_revolved_surface(engine)]),
        "nozzle": (_BLACK_PAINT, [_create_revolved_surface([*inner_bell, *bell[::-1]])]),
    }
    keypoints = [
        *_sample_circle_points(1.34, 2.06, 4),
        *_sample_circle_points(1.34, -1.26, 4),
        (0, 0, 3.08),
        (0, 0, -4.2),
    ]
    symmetry = Symmetry(continuous=(SymmetryAxis(axis=(0, 0, 1)),))
    return _build_target("stage", parts, np.array(keypoints), symmetry)


def build_drogue() -> Target:
    """A refuelling basket that opens toward +z. Its origin is the center of its dark port."""
    coupling = [(0, -0.3), (0.05, -0.3), (0.09, -0.2), (0.135, -0.04), (0.135, 0), (0.11, 0)]
    port = [(0.11, 0), (0.06, -0.12), (0, -0.12)]
    canopy = [(0.24, 0.36), (0.29, 0.4), (0.34, 0.37), (0.345, 0.38), (0.29, 0.42), (0.235, 0.37)]
    strut = _create_rod((0.125, 0, -0.01), (0.29, 0, 0.4), 0.005)
    parts: _PartsByName = {
        "hose": (_BLACK_PAINT, [_create_prism(0.035, -0.6, -0.3, sides=48)]),
        "coupling": (_ALUMINUM, [_create_revolved_surface(coupling)]),
        "port": (
            Part(finish="paint", color=(0.008, 0.008, 0.008)),
            [_create_revolved_surface(port)],
        ),
        "struts": (_ALUMINUM, _repeat_about_z(strut, 24)),
        "canopy": (_WHITE_PAINT, [_create_revolved_surface([*canopy, canopy[0]])]),
    }
    keypoints = [
        *_sample_circle_points(0.345, 0.38, 4),
        *_sample_circle_points(0.11, 0, 4),
        (0, 0, -0.6),
    ]
    return _build_target(
        "drogue", parts, np.array(keypoints), Symmetry.from_n_fold_axis(24, (0, 0, 1))
    )


BUILTIN_TARGETS: dict[str, Callable[[], Target]] = {
    "boxsat": build_boxsat,
    "hexsat": build_hexsat,
    "stage": build_stage,
    "drogue": build_drogue,
}


def _build_target(name: str, parts: _PartsByName, keypoints: Array, symmetry: Symmetry) -> Target:
    mesh = assemble_mesh({part_name: pieces for part_name, (_, pieces) in parts.items()})
    part_settings = tuple(parts[part_name][0] for part_name in mesh.part_names)
    return Target(name, mesh, part_settings, np.array(keypoints), symmetry)


def _create_box(size: Vector, center: Vector) -> trimesh.Trimesh:
    return trimesh.creation.box(size).apply_translation(center)


def _create_rod(start: Vector | Array, end: Vector | Array, radius: float) -> trimesh.Trimesh:
    return trimesh.creation.cylinder(radius, segment=np.array([start, end]), sections=16)


def _create_revolved_surface(
    radius_and_z: Sequence[tuple[float, float]], sides: int = 48
) -> trimesh.Trimesh:
    return trimesh.creation.revolve(np.array(radius_and_z), sections=sides)


def _create_prism(radius: float, bottom: float, top: float, sides: int) -> trimesh.Trimesh:
    return _create_revolved_surface([(0, bottom), (radius, bottom), (radius, top), (0, top)], sides)


def _compute_z_rotation(angle: float) -> Array:
    return trimesh.transformations.rotation_matrix(angle, (0, 0, 1))


def _repeat_about_z(piece: trimesh.Trimesh, count: int) -> list[trimesh.Trimesh]:
    rotations = (_compute_z_rotation(2 * np.pi * step / count) for step in range(count))
    return [piece.copy().apply_transform(rotation) for rotation in rotations]


def _sample_circle_points(radius: float, z: float, count: int) -> list[Vector]:
    angles = 2 * np.pi * np.arange(count) / count
    return [(radius * np.cos(angle), radius * np.sin(angle), z) for angle in angles]

"""Perturbed variants of a target's mesh."""

from dataclasses import replace

import numpy as np
import pytest
import trimesh
from helpers import CAMERAS, make_target_from_shape, sample_frames

import earthshine
from earthshine.dataset_tools.labels import BOX_COLUMNS, parse_row_pose
from earthshine.randomizers.frame import MeshPerturbation
from earthshine.randomizers.mesh_perturbation import get_rendered_mesh, perturb_mesh
from earthshine.rasterizer.numpy_backend import rasterize_face_ids
from earthshine.targets.mesh import PartAppearance
from earthshine.targets.mesh_io import assemble_mesh

IDENTITY = MeshPerturbation(0, stretch=0, warp=0, part_offset=0, part_scale=0, attachment_sizes=())
BODY_AND_KNOB = assemble_mesh(
    {
        "body": [trimesh.creation.box((2, 1, 1)).apply_translation((7, 0, 0))],
        "knob": [trimesh.creation.box((0.2, 0.2, 0.2)).apply_translation((7, 0, 0.6))],
    }
)


def test_zero_perturbation_keeps_mesh():
    assert perturb_mesh(BODY_AND_KNOB, IDENTITY).vertices == pytest.approx(BODY_AND_KNOB.vertices)


def test_stretch_keeps_volume_and_center():
    variant = perturb_mesh(BODY_AND_KNOB, replace(IDENTITY, stretch=0.1))
    assert not np.allclose(variant.size, BODY_AND_KNOB.size, rtol=0.01)
    assert variant.size.prod() == pytest.approx(BODY_AND_KNOB.size.prod())
    assert variant.center == pytest.approx(BODY_AND_KNOB.center)


def test_warp_has_requested_magnitude_and_keeps_axis_aligned_faces_planar():
    mesh = assemble_mesh({"box": [trimesh.creation.box().subdivide().subdivide()]})
    variants = [perturb_mesh(mesh, replace(IDENTITY, seed=seed, warp=0.01)) for seed in range(20)]
    displacements = np.array([variant.vertices - mesh.vertices for variant in variants])
    assert displacements.std() == pytest.approx(0.01 * mesh.diameter, rel=0.2)
    assert variants[0].face_normals == pytest.approx(mesh.face_normals)


def test_only_small_parts_move():
    variant = perturb_mesh(BODY_AND_KNOB, replace(IDENTITY, part_offset=0.01, part_scale=0.1))
    distances = np.linalg.norm(variant.vertices - BODY_AND_KNOB.vertices, axis=1)
    assert distances[:8].max() < 1e-9 and 1e-3 < distances[8:].min() < 0.1


def test_attachments_take_part_and_colors_of_surface_below():
    appearances = [PartAppearance(corner_colors=np.full((12, 3, 3), level)) for level in (0.2, 0.7)]
    mesh = replace(BODY_AND_KNOB, appearances=tuple(appearances))
    variant = perturb_mesh(mesh, replace(IDENTITY, attachment_sizes=(0.02,) * 100))
    face_counts = np.bincount(variant.face_parts)
    assert face_counts.sum() == 12 * 102 and face_counts[0] > face_counts[1] > 12
    assert (np.diff(variant.face_parts) >= 0).all()
    for appearance, face_count, level in zip(
        variant.appearances, face_counts, (0.2, 0.7), strict=True
    ):
        assert np.array_equal(appearance.corner_colors, np.full((face_count, 3, 3), level))
    knob_vertices = variant.vertices[variant.faces[variant.face_parts == 1]]
    assert np.abs(knob_vertices - (7, 0, 0.6)).max() < 0.2


@pytest.mark.parametrize(
    ("override", "expected_groups"),
    [("mesh.frames_per_variant=2", [0, 0, 2, 2, 4, 4]), ("sequence.frames=3", [0, 0, 0, 3, 3, 3])],
)
def test_consecutive_frames_share_variant(boxsat, override, expected_groups):
    frames = sample_frames([boxsat], 6, "mesh={chance: 1, frames_per_variant: 1}", override)
    perturbations = [frame.instances[0].perturbation for frame in frames]
    assert list(map(perturbations.index, perturbations)) == expected_groups


@pytest.mark.parametrize(("recipe", "is_perturbed"), [("randomized", True), ("nominal", False)])
def test_only_randomized_recipe_perturbs_mesh(boxsat, recipe, is_perturbed):
    frames = sample_frames([boxsat], 5, "mesh.frames_per_variant=1", recipe=recipe)
    assert any(frame.instances[0].perturbation for frame in frames) == is_perturbed


@pytest.mark.slow
def test_mask_shows_variant_and_box_follows_nominal_mesh(tmp_path):
    target = make_target_from_shape(trimesh.creation.box((1, 2, 3)).apply_translation((5, 0, 0)))
    overrides = [
        "mesh={chance: 1, frames_per_variant: 1, stretch: 0.2}",
        "pose.cut_off=0",
        "pose.apparent_size=0.5",
    ]
    camera = CAMERAS["plain"]
    dataset = earthshine.render(
        target, out=tmp_path, frames=3, window=64, camera=camera, overrides=overrides, workers=1
    )
    for frame in sample_frames([target], 3, *overrides):
        (row,), passes = dataset.read_label_rows(frame.index), dataset.layers(frame.index)
        pose, window = parse_row_pose(row), passes.window
        variant_error, nominal_error = (
            np.mean(
                (rasterize_face_ids(mesh, pose, window.matrix, window.width, window.height) >= 0)
                != (passes.instances == 1)
            )
            for mesh in (get_rendered_mesh(frame.instances[0], target.mesh), target.mesh)
        )
        assert variant_error < 0.01 and nominal_error > 0.03
        expected_box = target.project_bounding_box(pose, camera).ravel()
        assert [row[name] for name in BOX_COLUMNS] == pytest.approx(expected_box)

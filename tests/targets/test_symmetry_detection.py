"""Expected symmetries are those that the shapes were built with."""

import numpy as np
import pytest
import trimesh
from helpers import sample_random_pose
from scipy.spatial import KDTree
from trimesh import creation

import earthshine
from earthshine.geometry.pose import transform_points
from earthshine.geometry.symmetry import Symmetry
from earthshine.targets.keypoint_selection import select_keypoints
from earthshine.targets.mesh import PartAppearance
from earthshine.targets.mesh_io import assemble_mesh, read_mesh
from earthshine.targets.symmetry_detection import detect_symmetry
from earthshine.targets.target import Part

IDENTITY_POSE = earthshine.Pose(np.eye(3), np.zeros(3))


def perturb_mesh(mesh, transform, rng):
    """Return the mesh transformed, subdivided unevenly, and with noise on its vertices."""
    pieces = {}
    for index, name in enumerate(mesh.part_names):
        vertices, faces = mesh.vertices, mesh.faces[mesh.face_parts == index]
        for _ in range(2):
            face_indices = np.flatnonzero(rng.random(len(faces)) < 0.4)
            vertices, faces = trimesh.remesh.subdivide(vertices, faces, face_indices)
        vertices = vertices + rng.normal(0, 5e-4 * mesh.diameter, vertices.shape)
        pieces[name] = [trimesh.Trimesh(transform.apply(vertices), faces)]
    return assemble_mesh(pieces)


def assert_same_symmetry(detected, expected, mesh, transform):
    assert len(detected.discrete) == len(expected.discrete)
    assert len(detected.continuous) == len(expected.continuous)
    point = mesh.hull_vertices[:1] + 0.1 * mesh.diameter
    detected_orbit = transform_points(detected.sample_transforms(12), transform.apply(point))[:, 0]
    expected_orbit = transform.apply(transform_points(expected.sample_transforms(12), point)[:, 0])
    assert KDTree(expected_orbit).query(detected_orbit)[0].max() < 0.004 * mesh.diameter


def detect_symmetry_of_pieces(pieces, appearances=None, **options):
    mesh = assemble_mesh(pieces, appearances=appearances)
    return detect_symmetry(mesh, [Part()] * len(mesh.appearances), **options)


@pytest.mark.parametrize("name", ["hexsat", "stage", "boxsat", "drogue", "tango"])
@pytest.mark.slow
def test_detect_symmetry_is_invariant_to_rigid_transform_and_remeshing(name, request):
    if name == "tango":
        mesh = read_mesh(request.getfixturevalue("public_data") / "tango/tango.obj", "cm")
        parts, expected = [Part()] * len(mesh.appearances), Symmetry()
    else:
        target = earthshine.load_target(name)
        mesh, parts, expected = target.mesh, target.parts, target.symmetry
    assert_same_symmetry(detect_symmetry(mesh, parts), expected, mesh, IDENTITY_POSE)
    rng = np.random.default_rng(len(name))
    transform = sample_random_pose(rng, distance=30)
    assert_same_symmetry(
        detect_symmetry(perturb_mesh(mesh, transform, rng), parts), expected, mesh, transform
    )


@pytest.mark.parametrize(
    ("shape", "description"),
    [
        (creation.box((1, 1, 1)), "24 poses in all"),
        (creation.box((1, 1, 2)), "4-fold about (0, 0, 1), 8 poses in all"),
        (creation.cone(1, 1, sections=7), "7-fold about (0, 0, 1)"),
        (creation.cone(1, 2, sections=64), "continuous about (0, 0, 1)"),
        (creation.cylinder(1, 3, sections=64), "continuous about (0, 0, 1), with a 180° flip"),
    ],
)
@pytest.mark.slow
def test_detect_symmetry_finds_full_group_of_primitive(shape, description):
    assert detect_symmetry_of_pieces({"whole": [shape]}).describe().endswith(description)


@pytest.mark.parametrize("label", ["part", "vertex colours", "texture"])
@pytest.mark.slow
def test_detect_symmetry_rejects_cylinder_with_label(label):
    can = creation.cylinder(1, 3, sections=48).subdivide_to_size(0.4)
    x, _, z = can.triangles_center.T
    is_label = (x > 0.8) & (z > 0) & (z < 1)
    pieces, appearance = {"can": [can]}, PartAppearance()
    if label == "part":
        pieces = {"can": can.submesh([~is_label]), "label": can.submesh([is_label])}
    elif label == "vertex colours":
        appearance = PartAppearance(
            corner_colors=np.where(is_label[:, None, None], [1, 0, 0], np.ones((3, 3)))
        )
    else:
        texture = np.full((8, 8, 3), 255, np.uint8)
        texture[1:4, 7] = 0
        appearance = PartAppearance(
            texture=texture, corner_uvs=0.5 + can.triangles[..., ::2] / [2.01, 3.01]
        )
    assert not detect_symmetry_of_pieces(pieces, {"can": appearance})


@pytest.mark.slow
def test_detect_symmetry_permutes_only_parts_of_equal_appearance():
    hub = creation.cone(0.5, 1, sections=48)
    wings = {
        f"wing {x}": [creation.box((1, 0.4, 0.05)).apply_translation((x, 0, 0))] for x in (-1, 1)
    }
    assert detect_symmetry_of_pieces({"hub": [hub]} | wings).describe() == "2-fold about (0, 0, 1)"
    assert not detect_symmetry_of_pieces(
        {"hub": [hub]} | wings, {"wing 1": PartAppearance(color=np.array([0, 0, 1]))}
    )


@pytest.mark.slow
def test_detect_symmetry_counts_thin_antenna_and_ignores_interior():
    body = creation.cone(1, 2, sections=64)
    inside = creation.box((0.3, 0.2, 0.2)).apply_translation((0.3, 0, 0.4))
    antenna = creation.cylinder(0.003, segment=[(0.5, 0, 0.8), (0.5, 0, 1.3)])
    assert detect_symmetry_of_pieces({"whole": [body, inside]}).continuous
    assert not detect_symmetry_of_pieces({"whole": [body, antenna]})
    assert detect_symmetry_of_pieces({"whole": [body, antenna]}, tolerance=0.1).continuous


def test_select_keypoints_is_closed_under_symmetry_and_includes_axis():
    hexsat = earthshine.load_target("hexsat")
    points = select_keypoints(hexsat.mesh, hexsat.symmetry)
    transformed = transform_points(hexsat.symmetry.matrices, points)
    assert KDTree(points).query(transformed)[0].max() < 1e-6
    assert (np.hypot(*points.T[:2]) < 1e-6).sum() == 2


@pytest.mark.slow
def test_init_skips_symmetry_detection_on_request(run_cli, run_cli_expecting_error, tmp_path):
    creation.cone(1, 2).export(mesh := tmp_path / "cone.stl")
    arguments = ["init", mesh, "--units", "m", "-o", tmp_path / "cone.yaml"]
    assert "auto or none" in run_cli_expecting_error(*arguments, "--symmetry", "6")
    assert "--tolerance" in run_cli_expecting_error(*arguments, "--tolerance", "5")
    assert "Symmetry: none" in run_cli(*arguments, "--symmetry", "none")[2]
    assert not earthshine.load_target(tmp_path / "cone.yaml").symmetry

import json

import numpy as np
import pytest
import trimesh
from scipy.spatial import KDTree
from scipy.spatial.distance import pdist

import earthshine
from earthshine.geometry.symmetry import Symmetry
from earthshine.imaging.image_io import read_image
from earthshine.targets.keypoint_selection import select_keypoints
from earthshine.targets.mesh_io import assemble_mesh
from earthshine.targets.symmetry_detection import detect_symmetry
from earthshine.targets.target import Part
from earthshine.targets.target_io import load_targets, save_target_with_mesh


def measure_aspect_ratio(view):
    """Return the width over the height of the teal region, which is the mesh's first part."""
    red, green, blue = np.moveaxis(view[..., :3].astype(int), -1, 0)
    is_teal = (green > 1.3 * red) & (blue > 1.3 * red) & (green > blue)
    column_counts, row_counts = is_teal.sum(axis=0), is_teal.sum(axis=1)
    assert is_teal.mean() > 0.05
    return (column_counts > 10).sum() / (row_counts > 10).sum()


@pytest.fixture
def brick(tmp_path):
    """100 x 200 x 300 units, with a corner at the origin."""
    path = tmp_path / "my brick é.obj"
    trimesh.creation.box(bounds=[[0, 0, 0], [100, 200, 300]]).export(path)
    return path


@pytest.mark.slow
def test_init_writes_target_in_meters_and_preview(run_cli, brick, tmp_path):
    status, _, err = run_cli("init", brick, "--units", "mm", "-o", tmp_path / "out/brick.yaml")
    assert status == 0 and "0.1 x 0.2 x 0.3 m" in err
    target = earthshine.load_target(tmp_path / "out/brick.yaml")
    corners = [[x, y, z] for x in (0, 0.1) for y in (0, 0.2) for z in (0, 0.3)]
    assert KDTree(target.keypoints).query(corners)[0].max() < 1e-6
    assert "Symmetry: 2-fold" in err and len(target.symmetry.matrices) == 4
    preview = read_image(tmp_path / "out/brick.preview.png")
    half = len(preview) // 2
    # From +z, -y and +x, the brick's silhouette is x by y, x by z and y by z.
    views = preview[:half, :half], preview[:half, half:], preview[half:, :half]
    assert list(map(measure_aspect_ratio, views)) == pytest.approx([1 / 2, 1 / 3, 2 / 3], rel=0.05)


@pytest.mark.parametrize(
    "shape",
    [
        trimesh.creation.box((1, 2, 0.001)),
        trimesh.creation.icosphere(4),
        trimesh.creation.cylinder(0.3, 4),
        trimesh.creation.cone(1, 0.3),
    ],
)
@pytest.mark.parametrize("is_symmetric", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_select_keypoints_spreads_non_coplanar_points(shape, is_symmetric):
    mesh = assemble_mesh({"whole": [shape]})
    points = select_keypoints(mesh, detect_symmetry(mesh, [Part()]) if is_symmetric else Symmetry())
    extents = np.linalg.svd(points - points.mean(axis=0), compute_uv=False)
    assert len(points) >= 6 and extents[2] > 0.05 * extents[0]
    assert pdist(points).min() > 0.02 * mesh.diameter
    assert pdist(points).max() > 0.85 * mesh.diameter


def test_select_keypoints_includes_antenna_tips(boxsat):
    tips = boxsat.keypoints[8:11]
    assert KDTree(select_keypoints(boxsat.mesh, Symmetry())).query(tips)[0].max() < 0.04


@pytest.mark.parametrize(("name", "order"), [("hexsat", 6), ("drogue", 24), ("stage", 48)])
def test_builtin_target_has_declared_symmetry(name, order):
    target = earthshine.load_target(name)
    matrices, points = target.symmetry.matrices, target.mesh.vertices
    assert len(matrices) == order or target.symmetry.continuous
    for matrix in matrices[:: len(matrices) // order]:  # a revolved mesh has `order` sides
        assert KDTree(points).query(points @ matrix[:3, :3].T)[0].max() < 1e-6


@pytest.mark.slow
def test_load_targets_reads_bop_models_in_meters(public_data):
    targets = load_targets([public_data / "lmo/models"])
    assert [target.name for target in targets][:2] == ["obj_000001", "obj_000005"]
    assert targets[0].mesh.diameter == pytest.approx(0.102099, rel=1e-3)
    assert [len(target.symmetry.matrices) for target in targets] == [1, 1, 1, 1, 1, 2, 2, 1]
    assert np.abs(targets[5].symmetry.matrices[1, :3, 3]).max() < 0.01


def test_save_target_with_mesh_keeps_fingerprint(tmp_path):
    hexsat = earthshine.load_target("hexsat")
    save_target_with_mesh(hexsat, tmp_path / "copy.yaml")
    assert earthshine.load_target(tmp_path / "copy.yaml").fingerprint == hexsat.fingerprint


def test_init_rejects_keypoints_in_other_units(run_cli_expecting_error, brick, tmp_path):
    points = tmp_path / "points.json"
    points.write_text(json.dumps([[0, 0, 0], [0.1, 0, 0], [0, 0.2, 0], [0, 0, 0.3]]))
    line = run_cli_expecting_error(
        "init", brick, "--units", "m", "--keypoints", points, "-o", tmp_path / "t.yaml"
    )
    assert "units" in line and not (tmp_path / "t.yaml").exists()


@pytest.mark.slow
def test_init_keeps_edited_target_file(run_cli_expecting_error, brick, tmp_path):
    path = tmp_path / "t.yaml"
    earthshine.init(brick, units="mm", out=path)
    edited = path.read_text().replace("finish: any", "finish: foil")
    path.write_text(edited)
    assert "edits" in run_cli_expecting_error("init", brick, "--units", "mm", "-o", path)
    assert earthshine.load_target(path).parts[0].finish == "foil"

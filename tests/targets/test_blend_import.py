"""A `.blend` file loads as Blender renders it."""

# ruff: noqa: F811 (imported fixtures)
import numpy as np
import pytest
from model_builders import BLUE, RED
from model_probes import call_blender, get_warnings, sample_stripes, shared_blender  # noqa: F401

from earthshine import UserError
from earthshine.targets.mesh_io import read_mesh

pytestmark = pytest.mark.slow


@pytest.fixture
def build_blend(call_blender, shared_blender, tmp_path):
    def build_file(name):
        call_blender("build_blend", name, tmp_path / "model.blend")
        return tmp_path / "model.blend"

    return build_file


@pytest.mark.parametrize(
    ("name", "x_range", "area", "triangle_count"),
    [
        ("node_instances", (-0.5, 4.5), 3, 24),
        ("collection_instance", (2, 4), 4, 2),
        ("render_only_modifier", (-1, 3), 8, 4),
        ("viewport_only_modifier", (-1, 1), 4, 2),
        ("render_subdivision", (-1, 1), 4, 32),
        ("shape_key", (-2, 2), 8, 2),
        ("posed_armature", (2, 4), 4, 2),
        ("disabled_in_viewports", (-1, 4), 8, 4),
        ("excluded_collection", (-1, 1), 4, 2),
        ("hidden_objects", (-1, 1), 4, 2),
        ("filled_curve", (-1, 1), 4, 2),
        ("linked_library", (-1, 4), 8, 4),
        ("far_from_origin", (2**24 - 0.25, 2**24 + 0.25), 0.25, 2),
    ],
)
def test_read_mesh_gives_render_geometry(build_blend, caplog, name, x_range, area, triangle_count):
    mesh = read_mesh(build_blend(name), "m")
    assert mesh.bounding_box[:, 0] == pytest.approx(x_range, abs=1e-5)
    assert (mesh.face_areas.sum(), len(mesh.faces)) == pytest.approx((area, triangle_count))
    assert not get_warnings(caplog)


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("mapping_node", [RED, BLUE, RED, BLUE]),
        ("diffuse_bsdf", [RED] * 4),
        ("procedural_color", [RED, RED, BLUE, BLUE]),
        ("shared_node_group", [RED, RED, BLUE, BLUE]),
        ("mixed_shaders", [RED, RED, BLUE, BLUE]),
    ],
)
def test_read_mesh_gives_node_colors(build_blend, caplog, name, expected):
    assert np.abs(sample_stripes(read_mesh(build_blend(name), "m")) - expected).max() < 3
    assert not get_warnings(caplog)


def test_read_mesh_names_missing_library(build_blend, tmp_path):
    path = build_blend("linked_library")
    (tmp_path / "wing.blend").unlink()
    with pytest.raises(UserError, match="wing.blend is missing"):
        read_mesh(path, "m")


def test_read_mesh_names_unsupported_features(build_blend, caplog):
    read_mesh(build_blend("unsupported_features"), "m")
    (warning,) = get_warnings(caplog)
    assert all(name in warning for name in ("lost.png", "transparency", "point cloud"))


def test_read_mesh_runs_no_driver_or_compositor(build_blend, tmp_path, caplog):
    path = build_blend("side_effects")
    (tmp_path / "ran").unlink(missing_ok=True)  # the process that built the file may have run it
    read_mesh(path, "m")
    assert list(tmp_path.iterdir()) == [path]
    assert "drivers" in get_warnings(caplog)[0]

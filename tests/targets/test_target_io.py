"""`init` and target files: fingerprints, the cached import, and meshes that cannot be targets."""

# ruff: noqa: F811 (imported fixtures)
import dataclasses

import model_builders as models
import numpy as np
import pytest
import trimesh
from helpers import CAMERAS, make_translation_pose
from model_builders import BLUE, OBJ_PLATE, OBJ_TEXTURED, PLATE, RED, GltfBuilder
from model_probes import call_blender, get_warnings, sample_stripes, shared_blender  # noqa: F401

import earthshine
from earthshine.common import limits
from earthshine.geometry.symmetry import Symmetry, SymmetryAxis
from earthshine.targets.mesh import PartAppearance
from earthshine.targets.mesh_arrays import write_arrays
from earthshine.targets.mesh_io import assemble_mesh, read_mesh
from earthshine.targets.target import Part, Target
from earthshine.targets.target_io import save_target_with_mesh

KEYPOINTS = "[[-1, -1, 0], [1, -1, 0], [1, 1, 0], [0, 0, 1]]"
TEXTURED_FILES = {
    "a.obj": OBJ_TEXTURED,
    "a.mtl": "newmtl a\nmap_Kd a.png\n",
    "a.png": models.RED_BLUE_PNG,
}
PENTAGON = [(-1, -1, 0), (1, -1, 0.1), (1.1, 0.3, 0), (0, 1, 0), (-1.1, 0.3, 0)]
OBJ_PENTAGON = "".join(f"v {x} {y} {z}\n" for x, y, z in PENTAGON)
# Files that trimesh alone read correctly, with the fingerprints and part names that datasets hold.
RELEASED = {
    "obj_textured_quad": (TEXTURED_FILES, "43791fe2af1df673 a.obj"),
    "obj_polygons_and_repeats": (
        {
            "a.obj": f"mtllib a.mtl\n{OBJ_PENTAGON}o bus\ng top\nusemtl warm\nf 1 2 3 4 5\n"
            "v 0 0 1\ng side\nusemtl cold\nf 1 2 6\nf 6 2 1\nf 1 1 2\n",
            "a.mtl": models.MTL_WARM + models.MTL_COLD.format("cold"),
        },
        "f9aa1a6a03f9781e bus_side_cold, bus_top_warm",
    ),
    "obj_missing_library": ({"a.obj": OBJ_TEXTURED}, "6ebed2668adf6ade a.obj"),
    "ply_polygon": (
        {"a.ply": models.format_ply("", PENTAGON, [(5, *range(5))])},
        "517b30df4dce9b5d a.ply",
    ),
    "stl_text": (
        {"a.stl": models.format_text_stl(PLATE[models.PLATE_FACES])},
        "d6699fb8769c0d3e plate",
    ),
    "gltf_clamp_without_effect": (
        {"a.gltf": GltfBuilder().add_texture(sampler={"wrapS": 33071}).encode_text()},
        "42d58d3d0b2d2768 GLTF",
    ),
    "gltf_vertex_colors": (
        {"a.gltf": models.build_vertex_color_gltf().encode_text()},
        "65afe072281bb4a9 GLTF",
    ),
}


def write_target_file(directory, files):
    mesh_name = models.write_files(directory, files).name
    text = f"format: 1\nname: t\nmesh: {mesh_name}\nunits: m\nkeypoints: {KEYPOINTS}\n"
    return models.write_files(directory, {"t.yaml": text})


def initialize_target(directory, files):
    path = models.write_files(directory, files)
    return earthshine.init(path, units="m", symmetry="none", out=directory / "t.yaml")


@pytest.fixture
def empty_preview(monkeypatch):
    """Skips the slowest step of `init`."""
    monkeypatch.setattr(
        "earthshine.commands.init_target.save_target_preview", lambda _, path: path.touch()
    )


@pytest.fixture
def replace_bpy(tmp_path, monkeypatch):
    def install_module(source):
        monkeypatch.syspath_prepend(models.write_files(tmp_path, {"stub/bpy.py": source}).parent)
        monkeypatch.setenv("PYTHONPATH", str(tmp_path / "stub"), prepend=":")

    return install_module


@pytest.mark.parametrize("name", RELEASED)
@pytest.mark.slow
def test_load_target_keeps_released_fingerprint(tmp_path, shared_blender, caplog, name):
    files, expected = RELEASED[name]
    target = earthshine.load_target(write_target_file(tmp_path, files))
    assert f"{target.fingerprint} {', '.join(target.mesh.part_names)}" == expected
    assert not any("misread" in warning for warning in get_warnings(caplog))


@pytest.mark.slow
def test_load_target_corrects_and_reports_misread_mesh(tmp_path, shared_blender, caplog):
    target = earthshine.load_target(write_target_file(tmp_path, {"a.obj": models.format_u_obj(-1)}))
    assert target.mesh.face_areas.sum() == pytest.approx(4.5)
    (warning,) = get_warnings(caplog)
    assert "misread a.obj" in warning and "`init` again" in warning


@pytest.mark.slow
def test_load_target_uses_cache_until_source_changes(tmp_path, shared_blender, empty_preview):
    target = initialize_target(tmp_path / "old", TEXTURED_FILES)
    directory = (tmp_path / "old").rename(tmp_path / "new")
    assert earthshine.load_target(directory / "t.yaml").fingerprint == target.fingerprint
    assert len(shared_blender) == 1
    (directory / "a.png").write_bytes(models.encode_stripes(BLUE))
    assert np.allclose(sample_stripes(earthshine.load_target(directory / "t.yaml").mesh), BLUE)
    (directory / "a.png").write_bytes(models.RED_BLUE_PNG)
    (directory / "t.mesh.npz").write_bytes(b"damaged")
    assert earthshine.load_target(directory / "t.yaml").fingerprint == target.fingerprint


@pytest.mark.parametrize(
    "files",
    [
        {"a.obj": OBJ_PLATE},
        {"a.glb": GltfBuilder().add_texture().encode_binary()},
        RELEASED["ply_polygon"][0],
        RELEASED["stl_text"][0],
    ],
)
def test_read_mesh_needs_no_blender_for_basic_files(tmp_path, monkeypatch, files):
    monkeypatch.delattr("earthshine.targets.importers.blender.run_worker")
    assert len(read_mesh(models.write_files(tmp_path, files), "m").faces)


@pytest.mark.slow
def test_load_target_without_bpy_keeps_fingerprint_and_warns(tmp_path, replace_bpy, caplog):
    replace_bpy("raise ModuleNotFoundError(name='bpy')")
    files, expected = RELEASED["obj_textured_quad"]
    assert earthshine.load_target(write_target_file(tmp_path, files)).fingerprint in expected
    assert "bpy does not load" in get_warnings(caplog)[0]


@pytest.mark.slow
def test_read_mesh_ends_hung_blender_at_timeout(tmp_path, replace_bpy, monkeypatch):
    replace_bpy("import threading; threading.Event().wait()")
    monkeypatch.setattr(limits, "IMPORT_TIMEOUT_S", 0.1)
    with pytest.raises(earthshine.UserError, match="a.obj: Blender did not .* timeout of 0.1 s"):
        read_mesh(models.write_files(tmp_path, TEXTURED_FILES), "m")


@pytest.mark.slow
def test_init_keeps_earlier_conversion_of_blend(
    tmp_path, call_blender, shared_blender, empty_preview
):
    source, options = tmp_path / "a.blend", {"units": "m", "symmetry": "none"}
    call_blender("build_blend", "shape_key", source)
    mesh = earthshine.init(source, out=tmp_path / "t.yaml", **options).mesh
    for record in tmp_path.glob(".*.earthshine"):
        record.unlink()
    write_arrays(dataclasses.replace(mesh, faces=mesh.faces[::-1]), tmp_path / "t.mesh.npz")
    expected = earthshine.load_target(tmp_path / "t.yaml").fingerprint
    assert earthshine.init(source, out=tmp_path / "t.yaml", **options).fingerprint == expected


@pytest.mark.parametrize("name", ["t.preview.png", "t.mesh.npz"])
def test_init_keeps_other_file_at_output_path(tmp_path, name):
    with pytest.raises(earthshine.UserError, match=f"{name} exists"):
        initialize_target(tmp_path, RELEASED["ply_polygon"][0] | {name: models.RED_BLUE_PNG})
    assert sorted(path.name for path in tmp_path.iterdir()) == ["a.ply", name]
    assert (tmp_path / name).read_bytes() == models.RED_BLUE_PNG


@pytest.mark.slow
def test_init_replaces_own_unrecorded_outputs(tmp_path):
    files = RELEASED["ply_polygon"][0]
    expected = initialize_target(tmp_path, files).fingerprint
    for record in tmp_path.glob(".*.earthshine"):
        record.unlink()
    assert initialize_target(tmp_path, files).fingerprint == expected


NEEDLE = trimesh.creation.box((1, 1e-6, 1e-6)).triangles
STRAY = np.vstack([trimesh.creation.box().triangles, [PLATE[:3] + (1e4, 0, 0)]])


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({"a.stl": models.encode_binary_stl(NEEDLE)}, "too thin"),
        ({"a.stl": models.encode_binary_stl(STRAY)}, "1 of its 13 triangles"),
        ({"a.obj": OBJ_PLATE.replace("v 1 1", "v 1e300 1")}, "1e300"),
        ({"a.stl": models.format_text_stl([np.diag([1, 1e300, 1])])}, "1e+300"),
        (
            {
                "a.glb": GltfBuilder(
                    PLATE * np.float32([1, 1, 1]) + np.float32(1e30)
                ).encode_binary()
            },
            "1e+30",
        ),
    ],
)
@pytest.mark.slow
def test_init_refuses_unusable_mesh(tmp_path, run_cli_expecting_error, files, expected):
    path = models.write_files(tmp_path, files)
    assert expected in run_cli_expecting_error(
        "init", path, "--units", "m", "-o", tmp_path / "t.yaml"
    )
    assert list(tmp_path.iterdir()) == [path]


def test_load_target_refuses_stray_triangle(tmp_path):
    with pytest.raises(earthshine.UserError, match="stray"):
        earthshine.load_target(
            write_target_file(tmp_path, {"a.stl": models.encode_binary_stl(STRAY)})
        )


def test_fingerprint_ignores_new_field_with_default(boxsat):
    class JointedPart(Part):
        joint: str | None = None

    parts = tuple(JointedPart(**part.model_dump()) for part in boxsat.parts)
    assert dataclasses.replace(boxsat, parts=parts).fingerprint == boxsat.fingerprint


def test_fingerprint_covers_every_field():
    """A new field must be added here, and to `Target.fingerprint` or `PartAppearance.arrays`."""
    changes = {
        Part: {"finish": "foil", "color": (1, 0, 0)},
        Symmetry: {"discrete": [np.eye(4).ravel()], "continuous": [{"axis": (0, 0, 1)}]},
        PartAppearance: {
            "color": np.full(3, 0.5),
            "corner_colors": np.ones((2, 3, 3)),
            "texture": np.ones((1, 1, 3), np.uint8),
            "corner_uvs": np.ones((2, 3, 2)),
            "texture_wrap": ("clamp", "repeat"),
        },
    }
    assert set(SymmetryAxis.model_fields) == {"axis", "offset"}
    fingerprints = []
    for kind, values in changes.items():
        assert values.keys() == kind.__annotations__.keys()
        for name, value in values.items():
            groups = {other: other() for other in changes} | {kind: kind(**{name: value})}
            fingerprints.append(
                create_plates(
                    {"a": (PLATE, groups[PartAppearance])}, groups[Part], groups[Symmetry]
                ).fingerprint
            )
    assert len({*fingerprints, create_plates({"a": (PLATE, PartAppearance())}).fingerprint}) == 10


def create_plates(plates, part=Part(), symmetry=Symmetry()):  # noqa: B008 (both are immutable)
    pieces = {
        name: [trimesh.Trimesh(vertices, models.PLATE_FACES, process=False)]
        for name, (vertices, _) in plates.items()
    }
    mesh = assemble_mesh(
        pieces, appearances={name: appearance for name, (_, appearance) in plates.items()}
    )
    return Target("plates", mesh, (part,) * len(plates), mesh.hull_vertices, symmetry)


@pytest.mark.slow
def test_render_shows_wrap_modes_and_both_sides_of_coincident_faces(tmp_path):
    """Six strips: three wrap modes, then three pairs of coincident faces."""
    texture = np.uint8([[RED] * 32 + [BLUE] * 32])
    uvs = (models.PLATE_UVS * (2, 1))[models.PLATE_FACES]
    red, blue = (
        PartAppearance(color=np.array(color)) for color in (models.LINEAR_RED, models.LINEAR_BLUE)
    )
    strips = [PLATE * (1, 0.25, 1) + (0, y, 0) for y in np.arange(6) / 2 - 1.25]
    wraps = [("clamp", "repeat"), ("mirror", "mirror"), ("repeat", "mirror")]
    plates = {
        f"wrap {index}": (
            strips[index],
            PartAppearance(texture=texture, corner_uvs=uvs, texture_wrap=wrap),
        )
        for index, wrap in enumerate(wraps)
    }
    # The camera is on the -z side. A reversed strip faces it, and has the other diagonal.
    plates |= {"a": (strips[3], blue), "b": (strips[3][::-1], red)}
    plates |= {"c": (strips[4][::-1], blue), "d": (strips[4], red)}
    plates |= {"e": (strips[5], red), "f": (strips[5], blue)}
    save_target_with_mesh(create_plates(plates), tmp_path / "t.yaml")
    camera = CAMERAS["plain"].scale_resolution(0.15)
    overrides = ["environment=off", "look={sun: off, exposure: 3.33}", "materials.paint.specular=0"]
    options = {
        "camera": camera,
        "recipe": "nominal",
        "overrides": overrides,
        "poses": [make_translation_pose([0, 0, 6])],
    }
    dataset = earthshine.render(tmp_path / "t.yaml", out=tmp_path / "frames", **options)
    points = np.array(
        [[(x, strip[:, 1].mean(), 6) for x in (-0.75, -0.25, 0.25, 0.75)] for strip in strips]
    )
    columns, rows = camera.project(points.reshape(-1, 3)).round().astype(int).T
    colors = earthshine.finish(dataset, 0).image[rows, columns].reshape(6, 4, 3).astype(int)
    expected = [[RED] + [BLUE] * 3, [RED, BLUE, BLUE, RED], [RED, BLUE] * 2]
    assert np.abs(colors - [*expected, [RED] * 4, [BLUE] * 4, [RED] * 4]).max() < 20

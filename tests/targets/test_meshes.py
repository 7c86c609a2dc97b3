"""Mesh files of every format, with and without colors and textures."""

import subprocess
import sys
import tracemalloc

import numpy as np
import pytest
import trimesh
from helpers import CAMERAS, make_translation_pose
from model_probes import call_blender, shared_blender  # noqa: F401
from PIL import Image

import earthshine
from earthshine.dataset_tools.labels import BOX_COLUMNS, POSE_COLUMNS
from earthshine.targets.keypoint_selection import select_keypoints
from earthshine.targets.mesh_io import assemble_mesh, read_mesh
from earthshine.targets.target_io import save_target_with_mesh

BRICK = [[0, 0, 0], [1, 2, 3]]
RED, GREEN, BLUE, WHITE = (200, 0, 0), (0, 200, 0), (0, 0, 200), (200, 200, 200)
FLAT_LIGHT = ["environment=off", "look={sun: off, exposure: 3.33}", "materials.paint.specular=0"]
CARD_CORNERS = [(-1, 1, 0), (1, 1, 0), (1, -1, 0), (-1, -1, 0)]  # from the image's lower left


def render_mesh_file(path, tmp_path):
    """Return a render of the mesh at 4 m, in uniform light that preserves its base colors."""
    target = earthshine.init(path, units="m", out=tmp_path / "target.yaml")
    options = {
        "camera": CAMERAS["plain"].scale_resolution(0.1),
        "recipe": "nominal",
        "overrides": FLAT_LIGHT,
    }
    dataset = earthshine.render(
        target, out=tmp_path / "frames", poses=[make_translation_pose([0, 0, 4])], **options
    )
    return earthshine.finish(dataset, 0)


def get_quadrant_colors(labeled_image):
    return labeled_image.image[[14, 14, 34, 34], [22, 42, 22, 42]].astype(int)


def make_card(**options):
    return trimesh.Trimesh(CARD_CORNERS, [(0, 1, 2), (0, 2, 3)], process=False, **options)


def make_textured_card():
    texture = np.uint8([[RED, GREEN], [BLUE, WHITE]]).repeat(16, axis=0).repeat(16, axis=1)
    material = trimesh.visual.material.PBRMaterial(baseColorTexture=Image.fromarray(texture))
    return make_card(
        visual=trimesh.visual.TextureVisuals([(0, 0), (1, 0), (1, 1), (0, 1)], material)
    )


def write_obj(directory, has_mtl=True, has_texture=True, has_uvs=True):
    directory.mkdir()
    faces = "f 1/1 2/2 3/3\nf 1/1 3/3 4/4" if has_uvs else "f 1 2 3\nf 1 3 4"
    vertices = "".join(f"v {x} {y} {z}\n" for x, y, z in CARD_CORNERS)
    coordinates = "vt 0 0\nvt 1 0\nvt 1 1\nvt 0 1\n" * has_uvs
    text = f"mtllib ma carte é.mtl\n{vertices}{coordinates}usemtl façade\n{faces}\n"
    (directory / "ma carte é.obj").write_text(text, "utf-8")
    if has_mtl:
        (directory / "ma carte é.mtl").write_text(
            "newmtl façade\nmap_Kd maps\\été 1.png\n", "utf-8"
        )
    if has_texture:
        (directory / "maps").mkdir()
        make_textured_card().visual.material.baseColorTexture.save(directory / "maps/été 1.png")
    return directory / "ma carte é.obj"


@pytest.mark.usefixtures("shared_blender")
@pytest.mark.slow
def test_render_gives_equal_labels_for_every_mesh_format(tmp_path):
    targets = []
    for suffix in (".obj", ".ply", ".STL", ".glb", ".gltf"):
        trimesh.creation.box(bounds=BRICK).export(tmp_path / f"brick{suffix}")
        out = tmp_path / f"{suffix[1:]}.yaml"
        targets.append(earthshine.init(tmp_path / f"brick{suffix}", units="in", out=out))
        assert np.allclose(targets[-1].mesh.bounding_box, 0.0254 * np.array(BRICK))
        assert np.allclose(targets[-1].keypoints, targets[0].keypoints)
    poses = [make_translation_pose([0.01, 0, 0.4])] * 20
    options = {"window": 32, "recipe": "nominal"}
    labels = earthshine.render(*targets, out=tmp_path / "frames", poses=poses, **options).labels
    assert labels["target"].nunique() == 5
    assert np.ptp(labels[[*POSE_COLUMNS, *BOX_COLUMNS]].to_numpy(), axis=0).max() < 1e-3
    assert np.ptp(np.stack(labels["keypoints_occluded"]).astype(int), axis=0).max() == 0


@pytest.mark.usefixtures("shared_blender")
@pytest.mark.parametrize("file_format", ["glb", "obj"])
@pytest.mark.slow
def test_render_keeps_texture_orientation(tmp_path, caplog, file_format):
    path = write_obj(tmp_path / "my mesh")
    if file_format == "glb":
        make_textured_card().export(path := tmp_path / "card.glb")
    assert (
        np.abs(
            get_quadrant_colors(render_mesh_file(path, tmp_path)) - [RED, GREEN, BLUE, WHITE]
        ).max()
        < 12
    )
    assert not [record for record in caplog.records if record.levelname == "WARNING"]


@pytest.mark.slow
def test_render_reads_ply_vertex_colors_as_srgb(tmp_path):
    make_card(vertex_colors=[(200, 60, 120)] * 4).export(tmp_path / "card.ply")
    assert (
        np.abs(
            get_quadrant_colors(render_mesh_file(tmp_path / "card.ply", tmp_path)) - (200, 60, 120)
        ).max()
        < 8
    )


@pytest.mark.usefixtures("shared_blender")
@pytest.mark.parametrize(
    ("disabled_option", "expected_text"),
    [
        ("has_mtl", "ma carte é.mtl"),
        ("has_texture", "été 1.png"),
        ("has_uvs", "texture coordinates"),
    ],
)
@pytest.mark.slow
def test_init_warns_once_of_missing_material_input(
    tmp_path, caplog, disabled_option, expected_text
):
    labeled_image = render_mesh_file(
        write_obj(tmp_path / "my mesh", **{disabled_option: False}), tmp_path
    )
    (warning,) = (record.getMessage() for record in caplog.records if record.levelname == "WARNING")
    assert expected_text in warning
    assert (
        np.ptp(get_quadrant_colors(labeled_image)) < 8
        and get_quadrant_colors(labeled_image).min() > 100
    )


@pytest.mark.slow
def test_render_ignores_flipped_winding(tmp_path):
    sphere = trimesh.creation.icosphere(3)
    flipped = np.where(
        np.arange(len(sphere.faces))[:, None] % 3, sphere.faces, sphere.faces[:, ::-1]
    )
    trimesh.Trimesh(sphere.vertices, flipped).export(tmp_path / "ball.obj")
    labeled_image = render_mesh_file(tmp_path / "ball.obj", tmp_path)
    assert np.ptp(labeled_image.image[14:34, 22:42]) < 16 and labeled_image.image[24, 32, 0] > 150
    mask = labeled_image.instances[0].visible_mask
    outward = (labeled_image.normals * labeled_image.object_coordinates).sum(axis=2)
    assert outward[mask].min() > 0.95


@pytest.mark.slow
def test_save_target_with_mesh_keeps_appearances_and_shared_texture(tmp_path):
    first = make_textured_card()
    second = make_card(visual=trimesh.visual.TextureVisuals(first.visual.uv, first.visual.material))
    trimesh.Scene([first, second.apply_translation([0, 0, 1])]).export(tmp_path / "cards.glb")
    target = earthshine.init(tmp_path / "cards.glb", units="m", out=tmp_path / "t.yaml")
    save_target_with_mesh(target, tmp_path / "copy.yaml")
    copy = earthshine.load_target(tmp_path / "copy.yaml")
    assert copy.fingerprint == target.fingerprint
    assert copy.mesh.appearances[0].texture is copy.mesh.appearances[1].texture is not None


def test_read_mesh_applies_nested_and_instanced_node_transforms(tmp_path):
    scene = trimesh.Scene({"cube": trimesh.creation.box()})
    moved = trimesh.transformations.translation_matrix([5, 0, 0])
    scene.graph.update("arm", matrix=trimesh.transformations.rotation_matrix(np.pi / 2, (0, 0, 1)))
    scene.graph.update("copy", "arm", matrix=moved, geometry="cube")
    scene.export(tmp_path / "pair.glb")
    assert read_mesh(tmp_path / "pair.glb", "m").size == pytest.approx([1, 6, 1])


@pytest.mark.usefixtures("shared_blender")
@pytest.mark.parametrize("name", ["newhorizons", "tdrs", "tess"])
@pytest.mark.slow
def test_read_mesh_loads_published_models(public_data, name):
    mesh = read_mesh(public_data / "meshes" / f"{name}.glb", "m")
    assert mesh.face_normals.any(axis=1).mean() > 0.95
    assert all(appearance.arrays for appearance in mesh.appearances)


@pytest.mark.parametrize("seed", range(20))
def test_assemble_mesh_keeps_faces_and_welds_equal_vertices(seed):
    rng = np.random.default_rng(seed)
    vertices = rng.choice([-1, -1e-12, 0, 1e-12, 1], (40, 3))
    faces = rng.integers(40, size=(15, 3))
    mesh = assemble_mesh({"part": [trimesh.Trimesh(vertices, faces, process=False)] * 2})
    assert np.allclose(mesh.vertices[mesh.faces], vertices[np.vstack([faces, faces])])
    assert len(mesh.vertices) == len(
        {tuple(position) for position in vertices[faces.ravel()].round()}
    )


@pytest.mark.slow
def test_select_keypoints_bounds_memory_on_million_triangles():
    mesh = assemble_mesh({"whole": [trimesh.creation.icosphere(8).apply_scale((1, 2, 3))]})
    tracemalloc.start()
    keypoints = select_keypoints(mesh, earthshine.Symmetry())
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert len(mesh.faces) > 1e6 and len(keypoints) == 12 and peak < 200e6


@pytest.mark.slow
def test_init_reads_blend_without_running_scripts(tmp_path):
    side_effect = f"open({str(tmp_path / 'ran')!r}, 'w')"
    script = f"""
import bpy, os
cube = bpy.data.objects["Cube"]
cube.location, cube.scale = (0.5, 1, 1.5), (0.5, 1, 1.5)
cube.modifiers.new("twice", "ARRAY")
text = bpy.data.texts.new("startup.py")
text.write({side_effect!r})
text.use_module = True
bpy.ops.wm.save_as_mainfile(filepath={str(tmp_path / "ma pièce.blend")!r})
os._exit(0)
"""
    subprocess.run([sys.executable, "-c", script], check=True)
    earthshine.init(tmp_path / "ma pièce.blend", units="cm", out=tmp_path / "t.yaml")
    (tmp_path / "ma pièce.blend").unlink()
    corners = earthshine.load_target(tmp_path / "t.yaml").mesh.bounding_box
    assert np.allclose(corners, [[0, 0, 0], [0.02, 0.02, 0.03]], atol=1e-7)
    assert not (tmp_path / "ran").exists()


def format_step_solid(shape):
    """Return a faceted solid in millimeters, as ISO 10303-214 text."""
    lines = []

    def add_entity(entity):
        lines.append(f"#{len(lines) + 1}={entity};")
        return f"#{len(lines)}"

    def add_triple(entity_type, numbers):
        return add_entity(f"{entity_type}('',({','.join(f'{number:.6f}' for number in numbers)}))")

    points, faces = [add_triple("CARTESIAN_POINT", vertex) for vertex in shape.vertices], []
    for face, normal in zip(shape.faces, shape.face_normals, strict=True):
        loop = add_entity(f"POLY_LOOP('',({','.join(points[corner] for corner in face)}))")
        axes = add_entity(
            f"AXIS2_PLACEMENT_3D('',{points[face[0]]},{add_triple('DIRECTION', normal)},$)"
        )
        bound, plane = (
            add_entity(f"FACE_OUTER_BOUND('',{loop},.T.)"),
            add_entity(f"PLANE('',{axes})"),
        )
        faces.append(add_entity(f"FACE_SURFACE('',({bound}),{plane},.T.)"))
    shell = add_entity(f"CLOSED_SHELL('',({','.join(faces)}))")
    solid = add_entity(f"FACETED_BREP('',{shell})")
    unit = add_entity("(LENGTH_UNIT()NAMED_UNIT(*)SI_UNIT(.MILLI.,.METRE.))")
    geometric_context = add_entity(
        f"(GEOMETRIC_REPRESENTATION_CONTEXT(3)GLOBAL_UNIT_ASSIGNED_CONTEXT(({unit}))"
        "REPRESENTATION_CONTEXT('',''))"
    )
    application = add_entity("APPLICATION_CONTEXT('')")
    product_context = add_entity(f"PRODUCT_CONTEXT('',{application},'mechanical')")
    product = add_entity(f"PRODUCT('brick','brick','',({product_context}))")
    version = add_entity(f"PRODUCT_DEFINITION_FORMATION('','',{product})")
    definition_context = add_entity(
        f"PRODUCT_DEFINITION_CONTEXT('part definition',{application},'design')"
    )
    definition = add_entity(f"PRODUCT_DEFINITION('','',{version},{definition_context})")
    definition_shape = add_entity(f"PRODUCT_DEFINITION_SHAPE('','',{definition})")
    geometry = add_entity(f"FACETED_BREP_SHAPE_REPRESENTATION('',({solid}),{geometric_context})")
    add_entity(f"SHAPE_DEFINITION_REPRESENTATION({definition_shape},{geometry})")
    header = "FILE_DESCRIPTION((''),'2;1');FILE_NAME('','',(''),(''),'','','');"
    header += "FILE_SCHEMA(('AUTOMOTIVE_DESIGN'));"
    return "\n".join(
        ["ISO-10303-21;HEADER;", header, "ENDSEC;DATA;", *lines, "ENDSEC;END-ISO-10303-21;"]
    )


@pytest.mark.parametrize(
    "reference",
    [
        "DOCUMENT_FILE('wing.stp','',$,#9000,'',$)",
        "APPLIED_EXTERNAL_IDENTIFICATION_ASSIGNMENT('wing.stp',#9000,#9001,(#9002))",
    ],
)
def test_init_rejects_step_assembly_with_external_part(
    run_cli_expecting_error, tmp_path, reference
):
    """The file has a solid of its own, so loading it would silently drop the external part."""
    text = format_step_solid(trimesh.creation.box())
    (tmp_path / "wing.stp").write_text(text)
    assembly = text.replace("ENDSEC;END-ISO", f"#9003={reference};\nENDSEC;END-ISO")
    (tmp_path / "assembly.step").write_text(assembly)
    line = run_cli_expecting_error("init", tmp_path / "assembly.step", "-o", tmp_path / "t.yaml")
    assert "assembly.step" in line and "other files (wing.stp)" in line
    assert not (tmp_path / "t.yaml").exists()


@pytest.mark.parametrize("units", [[], ["--units", "mm"]])
@pytest.mark.slow
def test_init_keeps_unit_and_axes_of_step_file(run_cli, tmp_path, units):
    (tmp_path / "brick.STEP").write_text(
        format_step_solid(trimesh.creation.box(bounds=100 * np.array(BRICK)))
    )
    status, _, err = run_cli("init", tmp_path / "brick.STEP", *units, "-o", tmp_path / "t.yaml")
    assert status == 0 and "0.1 x 0.2 x 0.3 m" in err
    assert np.allclose(
        earthshine.load_target(tmp_path / "t.yaml").mesh.bounding_box, np.array(BRICK) / 10
    )

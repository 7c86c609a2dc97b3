"""Models load as their formats define them, or the user is told what is left out."""

# ruff: noqa: F811 (imported fixtures)
import codecs

import cv2
import model_builders as models
import numpy as np
import pytest
from model_builders import BLUE, OBJ_PLATE, OBJ_TEXTURED, PLATE, RED, RED_BLUE_PNG, GltfBuilder
from model_probes import (  # noqa: F401
    call_blender,
    get_warnings,
    render_base_colors,
    sample_stripes,
    shared_blender,
)

from earthshine import UserError
from earthshine.targets.importers.equivalence import is_equivalent
from earthshine.targets.importers.gltf import import_gltf
from earthshine.targets.importers.model import ImportedModel
from earthshine.targets.mesh_io import read_mesh

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("shared_blender")]

CLAMP, MIRROR, NEAREST = 33071, 33648, 9728
TRIANGLES = PLATE[models.PLATE_FACES]
U_VERTICES = [(x, y, 0) for x, y in models.U_OUTLINE]
HOUSE = [(-1, -1, 0), (1, -1, 0), (1, 0, 0), (0, 1, 0), (-1, 0, 0)], [(0, 1, 2, 4), (4, 2, 3)]
HALVES = [(x, y, 0) for x in (-1, 0, 0, 1) for y in (-1, 1)]
HALF_FACES = [(4, 0, 2, 3, 1), (4, 4, 6, 7, 5)]
HALF_COLORS = [RED] * 4 + [BLUE] * 4
PLY_RGB = ",uchar red,uchar green,uchar blue"
PLY_PLATE = models.format_ply("", PLATE, [(3, 0, 1, 2), (3, 0, 2, 3)] * 6)
RED_BLUE = [RED, RED, BLUE, BLUE]


def create_gltf(builder, **other_files):
    return {"a.gltf": builder.encode_text(), **other_files}


def create_textured_obj(statement, image_name="a.png", image=RED_BLUE_PNG):
    return {
        "a.obj": OBJ_TEXTURED,
        "a.mtl": f"newmtl a\nKd 0.6 0.6 0.6\n{statement}\n",
        image_name: image,
    }


# The files, the area, and the length along x.
SHAPES = {
    "obj_concave_polygon": ({"a.obj": models.format_u_obj()}, 4.5, 3),
    "obj_relative_indices": (
        {
            "a.obj": "".join(
                f"o p{x}\nv {x} 0 0\nv {x + 1} 0 0\nv {x} 2 0\nf -3 -2 -1\n" for x in (0, 2, 4)
            )
        },
        3,
        5,
    ),
    "obj_tabs": ({"a.obj": OBJ_PLATE.replace(" ", "\t")}, 4, 2),
    "obj_trailing_comments": ({"a.obj": OBJ_PLATE.replace("\n", " # 1 2\n")}, 4, 2),
    "obj_indented_lines": (
        {"a.obj": OBJ_PLATE.replace("\nf 1 3", "\n  f 1 3").replace("\nv 1 1", "\n\tv 1 1")},
        4,
        2,
    ),
    "obj_byte_order_mark": ({"a.obj": codecs.BOM_UTF8 + OBJ_PLATE.encode()}, 4, 2),
    "obj_utf_16": ({"a.obj": OBJ_PLATE.encode("utf-16")}, 4, 2),
    "obj_carriage_returns": ({"a.obj": OBJ_PLATE.replace("\n", "\r")}, 4, 2),
    "obj_continued_line": ({"a.obj": f"{models.OBJ_VERTICES}f 1 2 \\\n3 4"}, 4, 2),
    "obj_faces_before_vertices": ({"a.obj": f"f 1 2 3 4\n{models.OBJ_VERTICES}"}, 4, 2),
    "obj_far_from_origin": ({"a.obj": models.format_u_obj(1e9 + 0.25)}, 4.5, 3),
    "ply_mixed_polygons": ({"a.ply": models.encode_binary_ply(*HOUSE)}, 3, 2),
    "ply_big_endian": ({"a.ply": models.encode_binary_ply(*HOUSE, ">")}, 3, 2),
    "ply_concave_polygon": ({"a.ply": models.format_ply("", U_VERTICES, [(8, *range(8))])}, 4.5, 3),
    "stl_text": ({"a.stl": models.format_text_stl(TRIANGLES)}, 4, 2),
    "stl_binary": ({"a.stl": models.encode_binary_stl(TRIANGLES)}, 4, 2),
    "stl_extra_bytes": ({"a.stl": models.encode_binary_stl(TRIANGLES) + b"\r\n"}, 4, 2),
    "gltf_sparse_accessor": (create_gltf(models.build_sparse_gltf()), 4, 2),
    "gltf_instancing": (create_gltf(models.build_instanced_gltf()), 8, 7),
    "gltf_morph_weights": (create_gltf(models.build_morphed_gltf()), 6, 3),
    "gltf_skin": (create_gltf(models.build_skinned_gltf()), 6, 3),
    "gltf_node_visibility": (create_gltf(models.build_hidden_node_gltf()), 4, 2),
    "gltf_second_scene": (create_gltf(models.build_two_scene_gltf()), 4, 2),
    "gltf_animation": (create_gltf(models.build_animated_gltf()), 4, 2),
    "gltf_mirrored_node": (create_gltf(models.build_mirrored_gltf()), 4, 2),
}
# The files, and the colours of the plate's four vertical quarters.
COLORS = {
    "mtl_texture_options": (create_textured_obj("map_Kd -s 1 1 1 -bm 1 a.png"), RED_BLUE),
    "mtl_texture_scale": (create_textured_obj("map_Kd -s 2 1 1 a.png"), [RED, BLUE] * 2),
    "mtl_texture_clamp": (
        create_textured_obj("map_Kd -clamp on -s 2 1 1 a.png"),
        [RED] + [BLUE] * 3,
    ),
    "mtl_quoted_path": (create_textured_obj('map_Kd "my scan.png"', "my scan.png"), RED_BLUE),
    "mtl_windows_path": (create_textured_obj(r"map_Kd C:\scans\A.PNG"), RED_BLUE),
    "mtl_exr_texture": (
        create_textured_obj(
            "map_Kd a.exr",
            "a.exr",
            np.float32([[models.LINEAR_RED] * 32 + [models.LINEAR_BLUE] * 32]),
        ),
        RED_BLUE,
    ),
    "obj_several_mtllib": (
        {
            "a.obj": f"mtllib a.mtl\nmtllib b.mtl\n{models.OBJ_HALVES.format('cold')}",
            "a.mtl": models.MTL_WARM,
            "b.mtl": models.MTL_COLD.format("cold"),
        },
        RED_BLUE,
    ),
    "obj_mtllib_list": (
        {
            "a.obj": f"mtllib a.mtl b.mtl\n{models.OBJ_HALVES.format('Material #2')}",
            "a.mtl": codecs.BOM_UTF8 + models.MTL_WARM.encode(),
            "b.mtl": models.MTL_COLD.format("Material #2"),
        },
        RED_BLUE,
    ),
    "obj_latin_1_material": (
        {
            "a.obj": f"mtllib a.mtl\n{models.OBJ_HALVES.format('très bleu')}".encode("latin-1"),
            "a.mtl": (models.MTL_WARM + models.MTL_COLD.format("très bleu")).encode("latin-1"),
        },
        RED_BLUE,
    ),
    "obj_vertex_colors": (
        {
            "a.obj": "mtllib a.mtl\nusemtl a\n"
            + "".join(
                "v {} {} {} {} {} {}\n".format(*vertex, *np.divide(color, 255))
                for vertex, color in zip(HALVES, HALF_COLORS, strict=True)
            )
            + "f 1 3 4 2\nf 5 7 8 6\n",
            "a.mtl": "newmtl a\nKd 1 1 1\n",
        },
        RED_BLUE,
    ),
    "obj_two_sided_faces": (
        {
            "a.obj": f"mtllib a.mtl\nusemtl warm\n{OBJ_PLATE}usemtl cold\nf 3 2 1\nf 4 3 1\n",
            "a.mtl": models.MTL_WARM + models.MTL_COLD.format("cold"),
        },
        [RED] * 4,
    ),
    "ply_several_textures": (
        {
            "a.ply": models.format_ply(
                "",
                HALVES,
                [
                    (*face, 8, *models.PLATE_UVS.ravel(), index)
                    for index, face in enumerate(HALF_FACES)
                ],
                ",list uchar float texcoord,int texnumber",
                ["TextureFile a.png", "TextureFile b.png"],
            ),
            "a.png": models.encode_stripes(RED),
            "b.png": models.encode_stripes(BLUE),
        },
        RED_BLUE,
    ),
    "ply_vertex_texture": (
        {
            "a.ply": models.format_ply(
                ",float texture_u,float texture_v",
                np.c_[PLATE, models.PLATE_UVS],
                [(4, 0, 1, 2, 3)],
                comments=["TextureFile a.png"],
            ),
            "a.png": RED_BLUE_PNG,
        },
        RED_BLUE,
    ),
    "ply_vertex_colors_with_uvs": (
        {
            "a.ply": models.format_ply(
                f",float s,float t{PLY_RGB}",
                np.c_[HALVES, np.zeros((8, 2)), HALF_COLORS],
                HALF_FACES,
            )
        },
        RED_BLUE,
    ),
    "ply_face_colors": (
        {"a.ply": models.format_ply("", HALVES, np.c_[HALF_FACES, [RED, BLUE]], PLY_RGB)},
        RED_BLUE,
    ),
    "glb_basic_texture": ({"a.glb": GltfBuilder().add_texture().encode_binary()}, RED_BLUE),
    "gltf_escaped_uri": (
        create_gltf(GltfBuilder().add_texture("my%20skin.png"), **{"my skin.png": RED_BLUE_PNG}),
        RED_BLUE,
    ),
    "gltf_texture_transform": (
        create_gltf(models.build_transformed_texture_gltf()),
        [BLUE, RED] * 2,
    ),
    "gltf_texcoord_1": (create_gltf(models.build_second_uv_gltf()), RED_BLUE),
    "glb_png_16_bit": (
        {
            "a.glb": GltfBuilder()
            .add_texture(models.encode_png([[128 * 257] * 4] * 4, np.uint16))
            .encode_binary()
        },
        [(128, 128, 128)] * 4,
    ),
    "glb_texture_2x2": (
        {
            "a.glb": GltfBuilder()
            .add_texture(models.encode_png([[RED, BLUE]] * 2), sampler={"magFilter": NEAREST})
            .encode_binary()
        },
        RED_BLUE,
    ),
    "gltf_wrap_clamp": (create_gltf(models.build_wrapped_gltf(wrapS=CLAMP)), [RED] + [BLUE] * 3),
    "gltf_wrap_mirror": (
        create_gltf(models.build_wrapped_gltf(wrapS=MIRROR, wrapT=MIRROR)),
        [RED, BLUE, BLUE, RED],
    ),
    "gltf_vertex_colors": (create_gltf(models.build_vertex_color_gltf()), [(128, 20, 20)] * 4),
    "gltf_mirrored_texture": (create_gltf(models.build_mirrored_gltf()), RED_BLUE),
    "glb_draco": ({"a.glb": models.build_draco_gltf().encode_binary()}, RED_BLUE),
}
READ_BY_BLENDER = [
    "obj_concave_polygon", "obj_relative_indices", "obj_tabs", "ply_mixed_polygons",
    "ply_concave_polygon", "stl_text", "stl_binary", "gltf_sparse_accessor", "gltf_instancing",
    "gltf_morph_weights", "gltf_skin", "mtl_texture_scale", "mtl_exr_texture", "obj_several_mtllib",
    "obj_vertex_colors", "ply_vertex_colors_with_uvs", "glb_basic_texture",
    "gltf_texture_transform", "gltf_texcoord_1", "glb_png_16_bit", "glb_texture_2x2",
    "gltf_wrap_clamp", "gltf_wrap_mirror", "gltf_vertex_colors", "gltf_mirrored_texture",
]  # fmt: skip


@pytest.mark.parametrize("name", SHAPES)
def test_read_mesh_gives_shape(tmp_path, caplog, name):
    files, area, length = SHAPES[name]
    mesh = read_mesh(models.write_files(tmp_path, files), "m")
    assert (mesh.face_areas.sum(), mesh.size[0]) == pytest.approx((area, length), abs=1e-5)
    assert np.allclose(mesh.face_normals, (0, 0, 1))
    assert not get_warnings(caplog)


@pytest.mark.parametrize("name", COLORS)
def test_read_mesh_gives_colors(tmp_path, caplog, name):
    files, expected = COLORS[name]
    mesh = read_mesh(models.write_files(tmp_path, files), "m")
    assert np.abs(sample_stripes(mesh) - expected).max() < 3
    assert not get_warnings(caplog)


@pytest.mark.parametrize(
    "files",
    [
        {"a.obj": models.format_u_obj(6378137.123)},
        create_gltf(models.build_mirrored_gltf(translation=(6378138.123, 0, 0))),
    ],
)
def test_read_mesh_keeps_precision_far_from_origin(tmp_path, files):
    mesh = read_mesh(models.write_files(tmp_path, files), "m")
    assert mesh.bounding_box[0, 0] == pytest.approx(6378137.123, abs=1e-6)


def test_read_mesh_reads_blender_ply_cylinder(tmp_path, call_blender):
    call_blender("export_cylinder", tmp_path / "a.ply")
    cap_area, perimeter = 16 * np.sin(np.pi / 16), 64 * np.sin(np.pi / 32)
    area = read_mesh(tmp_path / "a.ply", "m").face_areas.sum()
    assert area == pytest.approx(2 * cap_area + 2 * perimeter, rel=1e-5)


def compare_with_blender(path, call_blender, image_path, side):
    """Assert equal bounds and area, and return the fraction of pixels with Blender's colour."""
    expected = call_blender("measure_model", path, image_path, side)["result"]
    mesh = read_mesh(path, "m")
    assert np.abs(mesh.bounding_box - expected["bounds"]).max() < 0.005 * mesh.size.max()
    assert mesh.face_areas.sum() == pytest.approx(expected["area"], rel=0.01)
    reference = cv2.imread(image_path, cv2.IMREAD_UNCHANGED)
    errors = np.abs(render_base_colors(mesh, side) - reference[..., 2::-1]).max(axis=2)
    assert (reference[..., 3] > 0).sum() > 50
    return (errors[reference[..., 3] > 0] < 8).mean()


@pytest.mark.parametrize("name", READ_BY_BLENDER)
def test_read_mesh_agrees_with_blender(tmp_path, call_blender, name):
    path = models.write_files(tmp_path, (SHAPES | COLORS)[name][0])
    assert compare_with_blender(path, call_blender, tmp_path / "reference.png", 32) > 0.95


@pytest.mark.parametrize(
    "name", ["meshes/tdrs.glb", "meshes/newhorizons.glb", "lmo/models/obj_000001.ply"]
)
def test_read_mesh_agrees_with_blender_on_public_data(tmp_path, call_blender, public_data, name):
    # Blender interpolates between texels, and `render_base_colors` does not.
    assert compare_with_blender(public_data / name, call_blender, tmp_path / "a.png", 80) > 0.9


def test_read_mesh_agrees_with_blender_on_tango(tmp_path, call_blender, public_data):
    """Its material library is not published, so it has no colours to compare."""
    compare_with_blender(public_data / "tango/tango.obj", call_blender, tmp_path / "a.png", 16)


def test_read_mesh_agrees_with_blender_on_decoded_draco(public_data):
    """bpy has no Draco decoder, so it imports the accessors that `import_gltf` decodes."""
    path = public_data / "meshes/tess.glb"
    assert is_equivalent(import_gltf(path), ImportedModel.from_mesh(read_mesh(path, "m")))


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({"a.ply": PLY_PLATE[: int(0.85 * len(PLY_PLATE))]}, "truncated within its 12 'face' rows"),
        ({"a.ply": models.encode_binary_ply(*HOUSE)[:-3]}, "truncated"),
        ({"a.ply": PLY_PLATE + "3 0 1 2\n"}, "more data than its header declares"),
        ({"a.ply": PLY_PLATE.replace("3 0 2 3", "3 0 2 -1")}, "vertex index outside 0 to 3"),
        ({"a.stl": models.format_text_stl(TRIANGLES)[:-60]}, "truncated"),
        ({"a.stl": models.encode_binary_stl(TRIANGLES)[:-9]}, "holds 1 of 2 triangles"),
        ({"a.obj": f"{OBJ_PLATE}f 1 2 9\n"}, "ut of"),
        ({"a.obj": OBJ_PLATE.replace("v 1 1", "v 0,5 1")}, "'v 0,5 1 0' is not three numbers"),
        ({"a.obj": OBJ_PLATE.replace("v 1 1", "v nan 1")}, "'v nan 1 0' is not three numbers"),
        ({"a.glb": GltfBuilder().encode_binary()[:-9]}, "truncated"),
        (create_gltf(GltfBuilder().require_extension("ACME_warp")), "ACME_warp"),
        (create_gltf(GltfBuilder().require_extension("EXT_meshopt_compression")), "EXT_meshopt"),
        (create_gltf(GltfBuilder().add_root({"children": [1]})), "node 1"),
        (
            {"a.gltf": GltfBuilder().encode_text().replace('"data:', '"b.bin", "x": "')},
            "b.bin is missing",
        ),
    ],
)
def test_read_mesh_refuses_damaged_file(tmp_path, files, expected):
    with pytest.raises(UserError, match=expected):
        read_mesh(models.write_files(tmp_path, files), "m")


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({"a.obj": f"{OBJ_PLATE}l 1 3\n"}, "lines and points"),
        ({"a.obj": f"{OBJ_PLATE}surf 0 1 0 1 1 2 3 4\n"}, "free-form surfaces"),
        ({"a.obj": f"usemtl gold\n{OBJ_PLATE}"}, "the material gold"),
        (create_textured_obj("map_Kd a.png", image=b"no image"), "a.png"),
        (create_textured_obj("d 0"), "the transparency of the material a"),
        ({"a.ply": PLY_PLATE.replace("element", "comment TextureFile b.png\nelement", 1)}, "b.png"),
        (create_gltf(GltfBuilder().add_texture("b%20c.png")), "b c.png"),
        (
            create_gltf(GltfBuilder().set_material("BLEND", baseColorFactor=[1, 1, 1, 0.5])),
            "transparency",
        ),
        ({"a.off": "OFF\n4 1 0\n-1 -1 0\n1 -1 0\n1 1 0\n-1 1 0\n4 0 1 2 3\n"}, ".off is not"),
    ],
)
def test_read_mesh_names_omissions(tmp_path, caplog, files, expected):
    assert read_mesh(models.write_files(tmp_path, files), "m").size.tolist() == [2, 2, 0]
    (warning,) = get_warnings(caplog)
    assert expected in warning

"""Exported BOP datasets, read with only json, OpenCV and trimesh."""

import json

import cv2
import numpy as np
import pytest
import trimesh
from helpers import CAMERAS, make_sphere_target, make_translation_pose
from matplotlib.figure import Figure
from scipy.spatial import KDTree

import earthshine
from earthshine.imaging.image_io import to_float_image
from earthshine.targets.target_io import load_targets


def read_file(path):
    return json.loads(path.read_text()) if path.suffix == ".json" else cv2.imread(str(path), -1)


def test_bop_writer_poses_depth_masks_and_models_agree(clutter_dataset, run_cli, tmp_path):
    assert run_cli("convert", clutter_dataset.folder, tmp_path, "--to", "bop")[0] == 0
    scene = tmp_path / "train_pbr/000000"
    cameras, truths, infos = (
        read_file(scene / f"scene_{name}.json") for name in ("camera", "gt", "gt_info")
    )
    models = {number: trimesh.load(tmp_path / f"models/obj_{number:06d}.ply") for number in (1, 2)}
    surfaces = {number: KDTree(model.sample(100_000)) for number, model in models.items()}
    assert list(truths) == ["0", "1", "2"] and sum(map(len, truths.values())) == len(
        clutter_dataset.labels
    )
    for key, instances in truths.items():
        matrix, name = np.reshape(cameras[key]["cam_K"], (3, 3)), f"{int(key):06d}"
        depth = read_file(scene / f"depth/{name}.png") * cameras[key]["depth_scale"]
        assert read_file(scene / f"rgb/{name}.jpg").shape == (*depth.shape, 3)
        for index, (truth, info) in enumerate(zip(instances, infos[key], strict=True)):
            mask, visible = (
                read_file(scene / f"{k}/{name}_{index:06d}.png") > 0 for k in ("mask", "mask_visib")
            )
            assert not (visible & ~mask).any() and visible.sum() == info["px_count_visib"]
            if not visible.any():
                assert info["bbox_visib"] == [-1] * 4
                continue
            rows, columns = np.nonzero(visible)
            assert info["bbox_visib"] == [columns.min(), rows.min(), np.ptp(columns), np.ptp(rows)]
            assert info["visib_fract"] == pytest.approx(
                visible.sum() / info["px_count_all"], abs=0.01
            )
            # A pinhole, although the dataset's camera has distortion.
            rays = np.c_[columns, rows, np.ones(len(rows))] @ np.linalg.inv(matrix).T
            points = rays * depth[rows, columns, None] - truth["cam_t_m2c"]
            on_model = points @ np.reshape(truth["cam_R_m2c"], (3, 3))
            assert np.quantile(surfaces[truth["obj_id"]].query(on_model)[0], 0.95) < 15  # mm
    for number, model in models.items():
        scoring_model = trimesh.load(tmp_path / f"models_eval/obj_{number:06d}.ply", process=False)
        assert scoring_model.area == pytest.approx(model.area)
        gaps = KDTree(scoring_model.vertices).query(model.sample(1000))[0]
        assert gaps.max() < 0.05 * model.scale  # ADD-S needs points all over the surface
    assert read_file(tmp_path / "models_eval/models_info.json") == read_file(
        tmp_path / "models/models_info.json"
    )
    boxsat, hexsat = load_targets([tmp_path / "models"])
    assert np.allclose(hexsat.symmetry.matrices, clutter_dataset.targets[1].symmetry.matrices)
    assert read_file(tmp_path / "models/models_info.json")["1"]["size_x"] == pytest.approx(
        2072, abs=1
    )


@pytest.mark.slow
def test_bop_writer_scales_depth_and_keeps_unclipped_box(tmp_path):
    poses = [make_translation_pose([0, 0, 200.5]), make_translation_pose([20_000, 0, 50_000])]
    overrides = ["trace.samples=1", "mesh=off"]
    options = {"camera": CAMERAS["plain"].scale_resolution(0.25), "overrides": overrides}
    far = earthshine.render(
        make_sphere_target(2000), out=tmp_path / "far", poses=poses[1:], **options
    )
    near = earthshine.render(
        make_sphere_target(200), out=tmp_path / "near", poses=poses[:1], **options
    )
    for dataset, nearest in ((near, 0.5), (far, 48_000)):
        scene = earthshine.convert(dataset, dataset.folder / "bop", to="bop") / "train_pbr/000000"
        depth = (
            read_file(scene / "depth/000000.png")
            * read_file(scene / "scene_camera.json")["0"]["depth_scale"]
        )
        assert depth[depth > 0].min() == pytest.approx(1000 * nearest, rel=0.01)
    (info,) = read_file(scene / "scene_gt_info.json")["0"]
    assert info["bbox_obj"][0] + info["bbox_obj"][2] > 165
    assert info["visib_fract"] == pytest.approx(0.5, abs=0.05)


def test_convert_upscales_only_with_option(dataset, run_cli_expecting_error, run_cli, tmp_path):
    assert "--upscale" in run_cli_expecting_error(
        "convert", dataset.folder, tmp_path / "bop", "--to", "bop"
    )
    assert not (tmp_path / "bop").exists()
    assert run_cli("convert", dataset.folder, tmp_path / "bop", "--to", "bop", "--upscale")[0] == 0
    assert read_file(tmp_path / "bop/train_pbr/000000/rgb/000003.jpg").shape == (768, 1024, 3)


def test_inspect_draws_frames_labels_and_coverage(clutter_dataset, run_cli, tmp_path, monkeypatch):
    figures = []
    save_figure = Figure.savefig

    def record_figure(figure, *arguments, **options):
        figures.append(figure)
        save_figure(figure, *arguments, **options)

    monkeypatch.setattr(Figure, "savefig", record_figure)
    status, out, _ = run_cli("inspect", clutter_dataset.folder, "-o", tmp_path / "sheet.png")
    labels = clutter_dataset.labels
    assert status == 0 and f"3 frames with {len(labels)} instances of boxsat, hexsat" in out
    assert (read_file(tmp_path / "sheet.png")[60:300, :850, :3] < 250).mean() > 0.3
    (figure,) = figures
    axes_by_title = {axes.get_title(): axes for axes in figure.axes}
    for frame in range(3):
        axes = axes_by_title[f"Frame {frame}"]
        expected = earthshine.finish(clutter_dataset, frame)
        assert np.array_equal(axes.images[0].get_array(), to_float_image(expected.image, 3))
        boxes = [instance.box for instance in expected.instances if instance.visible_mask.any()]
        assert np.allclose([patch.get_bbox().get_points() for patch in axes.patches], boxes)
    bar_heights = [bar.get_height() for bar in axes_by_title["Range (m)"].patches]
    assert bar_heights == np.histogram(labels["range_m"].astype(np.float32), 25)[0].tolist()

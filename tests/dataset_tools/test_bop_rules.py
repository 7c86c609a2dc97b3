"""Which data of a BOP dataset is scored, and by which rules."""

import json
from dataclasses import replace

import pytest
from bop_files import (
    HALF_TURN,
    make_label,
    score_submission,
    write_json,
    write_models,
    write_scene,
    write_submission,
)

import earthshine
from earthshine import Symmetry, UserError
from earthshine.dataset_tools.image_sources import iter_input_images
from earthshine.dataset_tools.readers import open_reader, read_dataset_targets
from earthshine.evaluation import pairs
from earthshine.evaluation.ground_truth import load_ground_truths

LABELS = {0: [make_label(-100)], 1: [make_label(100)]}
OTHER_LABELS = {0: [make_label(200, 1500)], 1: [make_label(-200, 1500)]}


@pytest.fixture
def root(tmp_path):
    write_models(tmp_path / "set/models")
    return tmp_path / "set"


def read_training_samples(root):
    return open_reader(root).read_samples(read_dataset_targets(root)[:1], "train")


def score_labels(testset, labels, targets=()):
    path = write_submission(testset.parent / "submission.csv", labels)
    return score_submission(testset, path, targets)


def test_bop_reader_suggests_val_for_unlabeled_test_split(root):
    write_scene(root / "train_pbr/000001", OTHER_LABELS)
    write_scene(root / "val/000001", LABELS)
    write_scene(root / "test/000001", LABELS)
    for name in ("scene_gt.json", "scene_gt_info.json"):
        (root / "test/000001" / name).unlink()
    for path in (root, root / "test"):
        with pytest.raises(UserError, match="test has no labels.*name .*set/val instead"):
            load_ground_truths(path, [], None)
    summary = score_labels(root / "val", LABELS)
    assert (summary["n"], summary["add_recall"], summary["splits"]) == (2, 1, {"val": 2})


def test_bop_reader_rejects_unlabeled_scene(root):
    for scene in ("000001", "000002"):
        write_scene(root / "test" / scene, LABELS)
    (root / "test/000002/scene_gt.json").unlink()
    with pytest.raises(UserError, match="no labels .* for scene 000002"):
        load_ground_truths(root, [], None)


@pytest.mark.parametrize(
    ("scored", "other"),
    [("test_primesense", "test_kinect"), ("val", "train_pbr"), ("test", "val")],
)
def test_bop_scoring_selects_and_reports_one_split(root, scored, other):
    write_scene(root / scored / "000001", LABELS)
    write_scene(root / other / "000001", OTHER_LABELS)
    (root / "models").rename(root / "models_cad")  # as in T-LESS
    summary = score_labels(root, LABELS)
    assert (summary["splits"], summary["mssd_recall"]) == ({scored: 2}, 1)


@pytest.mark.parametrize("splits", [("test_canon", "test_kinect"), ("train_pbr", "train_real")])
def test_bop_reader_rejects_ambiguous_splits(root, splits):
    for split in splits:
        write_scene(root / split / "000001", LABELS)
    with pytest.raises(UserError, match=f"name one of .*{splits[0]}, .*{splits[1]}"):
        load_ground_truths(root, [], None)


def test_bop_reader_rejects_multi_sensor_layout(root, caplog):
    write_scene(root / "train_pbr/000001", OTHER_LABELS)
    write_scene(root / "val/000001", LABELS, suffix="_cam1")
    for path in (root, root / "val", root / "val/000001"):
        with pytest.raises(UserError, match=r"multi-sensor layout \(scene_gt_cam1.json"):
            load_ground_truths(path, [], None)
    samples = read_training_samples(root)
    assert {sample.split for sample in samples} == {
        "train_pbr"
    } and "scene_gt_cam1.json" in caplog.text


@pytest.mark.parametrize("is_symmetric", [False, True])
def test_bop_scoring_uses_dataset_symmetry(root, is_symmetric):
    write_models(root / "models", is_symmetric)
    write_scene(root / "test/000001", {0: [make_label()]})
    opposite = Symmetry() if is_symmetric else Symmetry.from_n_fold_axis(2, (0, 0, 1))
    target = replace(read_dataset_targets(root)[0], symmetry=opposite)
    summary = score_labels(root, {0: [make_label(rotation=HALF_TURN)]}, [target])
    assert summary["add_recall"] == summary["mssd_recall"] == is_symmetric
    assert summary["rotation_deg"] == pytest.approx(0 if is_symmetric else 180, abs=1e-4)


def test_bop24_targets_select_images_and_visible_instances(root, monkeypatch):
    monkeypatch.setattr(pairs, "_PAIR_BATCH_SIZE", 1)  # so one batch has no counted instance
    hidden = make_label(250, visible_fraction=0.09)
    labels = {0: [hidden, make_label(-100, visible_fraction=0.1)], 1: [make_label()], 2: [hidden]}
    write_scene(root / "test/000001", labels)
    listed = [{"scene_id": 1, "im_id": image_id} for image_id in (0, 2)]
    write_json(root / "test_targets_bop24.json", listed)
    # Neither a hidden instance's estimate nor one for an unlisted image costs anything.
    for estimates in (labels, {0: labels[0][1:]}):
        summary = score_labels(root, estimates)
        assert [summary[key] for key in ("n", "mssd_recall", "box_ap", "oks_ap")] == [1, 1, 1, 1]


def test_bop_scoring_gives_zero_to_object_without_estimate(root):
    write_scene(root / "test/000001", {0: [make_label(-100), make_label(100, object_id=5)]})
    summary = score_labels(root, {0: [make_label(-100)]})
    assert [summary[key] for key in ("failed", "add_recall", "box_ap", "acp")] == [1, 0.5, 0.5, 0.5]


def test_bop_scoring_of_val_requires_10_percent_visibility(root):
    write_scene(
        root / "val/000001", {0: [make_label(-100), make_label(100, visible_fraction=0.05)]}
    )
    write_json(root / "test_targets_bop24.json", [{"scene_id": 1, "im_id": 9}])
    summary = score_labels(root / "val", {0: [make_label(-100)]})
    assert (summary["n"], summary["add_recall"]) == (1, 1)


def test_bop19_targets_give_the_number_of_estimates_that_count(root, caplog):
    labels = [make_label(x, visible_fraction=0.5 + x / 1000) for x in (-300, -100, 100, 300)]
    write_scene(root / "test/000001", {0: labels, 1: labels})
    entry = {"scene_id": 1, "im_id": 0, "obj_id": 1, "inst_count": 3}
    write_json(root / "test_targets_bop19.json", [entry, entry | {"scene_id": 2}])
    images = sorted(root.glob("test/000001/rgb/*"))
    samples = [next(iter_input_images(path.name, path, None)) for path in images]
    assert [sample.read_instance_counts() for sample in samples] == [{1: 3}, {}]
    # As in bop_toolkit, the least visible instance's estimate uses up one of the three.
    assert score_labels(root, {0: labels})["mssd_recall"] == pytest.approx(2 / 3)
    assert "1 of the 2 images" in caplog.text


@pytest.mark.parametrize(
    ("label_scale", "model_scale", "has_boxes"),
    [(0.001, 1, True), (0.001, 1, False), (0.1, 1, True), (1, 0.001, False), (1, 0.1, True)],
)
def test_bop_reader_rejects_mixed_units(root, label_scale, model_scale, has_boxes):
    write_models(root / "models", scale=model_scale)
    write_scene(root / "val/000001", {0: [make_label(z=1000 * label_scale)]})
    if has_boxes:  # 100 x 60 mm, at 1 m, with a focal length of 400 px
        info = {"visib_fract": 1, "bbox_obj": [140, 108, 40, 24]}
        write_json(root / "val/000001/scene_gt_info.json", {0: [info]})
    with pytest.raises(UserError, match="the units differ"):
        load_ground_truths(root, [], None)
    with pytest.raises(UserError, match="the units differ"):
        read_training_samples(root)


def test_bop_reader_rejects_diameter_in_other_unit(root):
    write_scene(root / "test/000001", LABELS)
    write_json(root / "models/models_info.json", {1: {"diameter": 0.123}})
    with pytest.raises(UserError, match="diameter of 0.123.*the units differ"):
        load_ground_truths(root, [], None)


@pytest.mark.slow
def test_evaluate_takes_an_object_by_name_and_labels_a_training_split(root, run_cli, tmp_path):
    labels = {0: [make_label(-100), make_label(100, object_id=5)], 1: [make_label()]}
    write_scene(root / "train_pbr/000001", labels)
    (root / "train_pbr/000001/rgb/000000.png").unlink()  # labels are enough for a file
    file = write_submission(tmp_path / "submission.csv", labels)
    status, out, _ = run_cli("evaluate", root, "--predictions", file, "--target", "obj_000005")
    summary = json.loads((tmp_path / "submission.evaluation/summary.json").read_text())
    assert (status, summary["n"], summary["add_recall"]) == (0, 1, 1)
    assert "Training split: 1 of the 1 instances are from train_pbr" in out


@pytest.mark.slow
def test_train_names_all_missing_images(root):
    write_scene(root / "train_pbr/000001", dict.fromkeys(range(4), LABELS[0]))
    for image_id in (1, 3):
        (root / f"train_pbr/000001/rgb/{image_id:06d}.png").unlink()
    with pytest.raises(UserError, match="lacks 2 of the labelled images: 000001.png, 000003.png"):
        earthshine.train(root, target="obj_000001", out=root.parent / "run", steps=2)

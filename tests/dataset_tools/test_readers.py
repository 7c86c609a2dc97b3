"""Every format gives the same `ImageSample`s through the reader protocol."""

import pickle
import shutil
from pathlib import Path

import numpy as np
import pytest
from bop_files import FOCAL_PX, make_label, write_json, write_models, write_scene
from helpers import CAMERAS

from earthshine import Dataset, UserError
from earthshine.dataset_tools.annotations import list_instances, require_images
from earthshine.dataset_tools.image_sources import iter_input_images
from earthshine.dataset_tools.labels import parse_row_pose
from earthshine.dataset_tools.readers import open_reader

STORED_DATASET = Path(__file__).parents[1] / "data/format_1/capped"
CAMERA = CAMERAS["plain"]


@pytest.fixture
def bop_root(tmp_path):
    write_models(tmp_path / "models")
    labels = {
        0: [make_label(object_id=5)],
        1: [make_label(100, object_id=5), make_label(-100), make_label(visible_fraction=0.05)],
        2: [],
    }
    write_scene(tmp_path / "val/000001", labels)
    return tmp_path


def list_target_indices(samples):
    return [[annotation.target_index for annotation in sample.annotations] for sample in samples]


def test_bop_reader_annotates_all_targets_and_gives_ignored_instances_weight_0(bop_root):
    reader = open_reader(bop_root)
    samples = reader.read_samples(reader.read_targets(), "test")
    assert list_target_indices(samples) == [[1], [0, 0, 1], []]
    assert [annotation.weight for annotation in samples[1].annotations] == [1, 0, 1]
    (counted,) = list_instances(samples, 0)
    (ignored,) = list_instances(samples, 0, ignored=True)
    assert (counted.body_to_camera.translation[0], ignored.visible_fraction) == (-0.1, 0.05)
    assert samples[2].camera is None and samples[2].get_camera().fx == FOCAL_PX


def test_bop_reader_orders_training_samples_by_target_and_drops_empty_images(bop_root):
    reader = open_reader(bop_root)
    samples = pickle.loads(pickle.dumps(reader.read_samples(reader.read_targets(), "train")))
    assert [sample.name for sample in samples] == ["val/000001/000001", "val/000001/000000"]
    assert [annotation.weight for annotation in samples[0].annotations] == [1, 1, 1]


def test_bop_reader_requires_every_target_only_for_training(bop_root):
    write_scene(bop_root / "val/000001", {0: [make_label()]})
    reader = open_reader(bop_root)
    targets = reader.read_targets()
    assert list_target_indices(reader.read_samples(targets, "test")) == [[0]]
    for subset, purpose in ((targets, "train"), (targets[1:], "test")):
        with pytest.raises(UserError, match="no instance of object 5"):
            reader.read_samples(subset, purpose)


def test_bop_reader_reports_ids_and_listed_images(bop_root):
    entry = {"scene_id": 1, "im_id": 0, "obj_id": 5, "inst_count": 1}
    write_json(bop_root / "val_targets_bop19.json", [entry])
    reader = open_reader(bop_root / "val")
    target = reader.read_targets()[1]
    scoring_model = reader.read_scoring_model(target)
    assert (scoring_model.object_id, scoring_model.has_listed_counts) == (5, True)
    samples = reader.read_samples([target], "test")
    assert [sample.is_scored for sample in samples] == [True, False, False]
    ids = reader.read_benchmark_ids()
    assert (ids.image_names[1, 2], ids.object_ids) == (samples[2].name, {1, 5})
    assert reader.find_root() == bop_root


def test_unlabeled_bop_image_has_its_scene_camera_and_no_annotations(bop_root):
    (sample,) = iter_input_images("image", bop_root / "val/000001/rgb/000001.png", None)
    assert not sample.annotations and sample.get_camera().fx == FOCAL_PX


def test_pose_csv_reader_groups_instances_by_image(tmp_path):
    rows = [f"{name},1,0,0,0,0,0,{z}" for name, z in (("a.png", 4), ("b.png", 5), ("a.png", 6))]
    (tmp_path / "poses.csv").write_text("\n".join(["image,qw,qx,qy,qz,x,y,z", *rows]))
    reader = open_reader(tmp_path)
    distances = {
        sample.name: [annotation.body_to_camera.translation[2] for annotation in sample.annotations]
        for sample in reader.read_samples([], "test", CAMERA)
    }
    assert distances == {"a.png": [4, 6], "b.png": [5]}
    assert reader.read_benchmark_ids() is None and reader.rendered_dataset is None


@pytest.mark.parametrize("name", ["poses.csv", "train.json"])
def test_single_target_reader_rejects_several_targets(tmp_path, boxsat, name):
    (tmp_path / name).touch()
    with pytest.raises(UserError, match="shows one target.*--target"):
        open_reader(tmp_path).read_samples([boxsat, boxsat], "train", CAMERA)


def test_rendered_reader_gives_stored_labels_and_rejects_camera():
    dataset = Dataset(STORED_DATASET)
    reader = open_reader(dataset)
    samples = reader.read_samples(dataset.targets, "test")
    assert reader.rendered_dataset is dataset
    assert [sample.name for sample in samples] == ["000000", "000001"]
    for sample, row in zip(samples, dataset.labels.to_dict("records"), strict=True):
        (annotation,) = sample.annotations
        assert np.array_equal(annotation.body_to_camera.matrix, parse_row_pose(row).matrix)
        assert sample.camera == sample.load()[1]
    require_images(samples)
    with pytest.raises(UserError, match="has its own camera"):
        reader.read_samples(dataset.targets, "test", CAMERA)


def test_open_reader_rejects_incomplete_dataset_unless_allowed(tmp_path):
    directory = shutil.copytree(STORED_DATASET, tmp_path / "dataset")
    write_json(directory / "wanted.json", {"frames": 3})
    with pytest.raises(UserError, match="lacks 1 frames"):
        open_reader(directory)
    assert len(open_reader(directory, incomplete=True).read_samples([], "train")) == 2


def test_open_reader_rejects_unknown_layout(tmp_path):
    with pytest.raises(UserError, match="is not a dataset"):
        open_reader(tmp_path)

"""Other tools' formats: written to their specifications, and read back."""

import json
import shutil
from pathlib import Path

import cv2
import numpy as np
import pytest
import torch
import yaml
from helpers import CAMERAS, FAST_TRAIN_ARGUMENTS, make_translation_pose
from joblib import parallel_config
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

import earthshine
from earthshine import UserError
from earthshine.dataset_tools.annotations import list_instances, require_images
from earthshine.dataset_tools.labels import parse_row_pose, to_pose_columns
from earthshine.dataset_tools.readers import open_reader, open_testset
from earthshine.imaging.image_io import write_image
from earthshine.inference.run_directory import RunDirectory
from earthshine.inference.training_poses import TrainingPoses
from earthshine.rasterizer.numpy_backend import rasterize_face_ids
from earthshine.targets.target_io import load_targets

CAMERA = CAMERAS["distorted"].scale_resolution(0.25)
SHORT_TRAINING = ["--steps", 2, *FAST_TRAIN_ARGUMENTS]


@pytest.fixture(scope="module")
def single_target_dataset(tmp_path_factory):
    """Ten uncapped frames of boxsat, of which some are cut off."""
    overrides = ["trace={samples: 2, denoise: false}", "pose.cut_off=0.5"]
    options = {"frames": 10, "camera": CAMERA, "recipe": "nominal", "overrides": overrides}
    return earthshine.render("boxsat", out=tmp_path_factory.mktemp("single_target"), **options)


@pytest.fixture(scope="module")
def speed(single_target_dataset, tmp_path_factory):
    return earthshine.convert(single_target_dataset, tmp_path_factory.mktemp("speed"), to="speed")


@pytest.fixture(scope="module")
def bop(clutter_dataset, tmp_path_factory):
    return earthshine.convert(clutter_dataset, tmp_path_factory.mktemp("bop"), to="bop")


def stack_annotated_poses(instances):
    return np.array([instance.body_to_camera.matrix for instance in instances])


def read_training_instances(path, target):
    return list_instances(open_reader(path).read_samples([target], "train"), 0)


def stack_label_poses(labels):
    return np.array([parse_row_pose(row).matrix for row in labels.to_dict("records")])


def test_coco_writer_labels_score_ap_1_against_themselves(clutter_dataset, tmp_path):
    truth = COCO(earthshine.convert(clutter_dataset, tmp_path, to="coco") / "annotations.json")
    assert min(truth.imgs) == min(truth.anns) == min(truth.cats) == 1
    for kind, key in (("bbox", "bbox"), ("segm", "segmentation"), ("keypoints", "keypoints")):
        for category in truth.cats.values():
            annotations = [
                entry for entry in truth.anns.values() if entry["category_id"] == category["id"]
            ]
            annotations = [
                entry for entry in annotations if kind != "keypoints" or entry["num_keypoints"]
            ]
            detections = [
                {name: entry[name] for name in ("image_id", "category_id", key)}
                for entry in annotations
            ]
            scoring = COCOeval(
                truth, truth.loadRes([entry | {"score": 1} for entry in detections]), kind
            )
            scoring.params.catIds = [category["id"]]
            scoring.params.kpt_oks_sigmas = np.full(len(category["keypoints"]), 0.02)
            scoring.evaluate(), scoring.accumulate(), scoring.summarize()
            assert scoring.stats[0] == pytest.approx(1)
    instance, written = earthshine.finish(clutter_dataset, 0).instances[0], truth.anns[1]
    assert np.array_equal(truth.annToMask(written), instance.visible_mask)
    rows, columns = np.nonzero(instance.visible_mask)
    assert written["bbox"] == [columns.min(), rows.min(), np.ptp(columns) + 1, np.ptp(rows) + 1]
    x, y, flags = np.reshape(written["keypoints"], (-1, 3)).T
    assert np.c_[x, y] - 0.5 == pytest.approx(instance.keypoints, abs=1e-3)
    assert np.array_equal(flags == 1, instance.row["keypoints_occluded"]) and 2 in flags


@pytest.mark.slow
def test_yolo_writer_normalizes_coordinates_and_disables_flipping(
    single_target_dataset, boxsat, tmp_path
):
    earthshine.convert(single_target_dataset, tmp_path, to="yolo")
    description = yaml.safe_load((tmp_path / "data.yaml").read_text())
    assert description["kpt_shape"] == [13, 3] and "flip_idx" not in description
    counts = [
        len(list((tmp_path / description[split]).iterdir())) for split in ("train", "val", "test")
    ]
    assert counts == [8, 1, 1] and description["names"] == {0: "boxsat"}
    out_of_frame = 0
    for row in single_target_dataset.labels.to_dict("records"):
        (path,) = tmp_path.glob(f"labels/*/{row['frame']:06d}.txt")
        kind, x, y, width, height, *rest = np.loadtxt(path)
        points, pose = np.reshape(rest, (13, 3)), parse_row_pose(row)
        intrinsics = CAMERA.matrix, np.array(CAMERA.distortion)
        pixels = cv2.projectPoints(pose.apply(boxsat.keypoints), (0, 0, 0), (0, 0, 0), *intrinsics)[
            0
        ][:, 0]
        normalized = (pixels + 0.5) / (CAMERA.width, CAMERA.height)
        inside = ((normalized >= 0) & (normalized <= 1)).all(axis=1)
        assert points[inside, :2] == pytest.approx(normalized[inside], abs=1e-5)
        assert points[inside, 2].all() and not points[~inside].any()
        assert kind == 0 and min(x - width / 2, 1 - x - width / 2, y - height / 2) > -1e-6
        out_of_frame += (~inside).sum()
    assert out_of_frame


@pytest.mark.slow
def test_yolo_writer_gives_small_dataset_train_and_val(tmp_path, caplog):
    """Ultralytics refuses a data.yaml without both keys, or with an empty directory."""
    overrides = ["trace={samples: 1, denoise: false}", "sequence.frames=2"]
    options = {
        "camera": CAMERAS["plain"].scale_resolution(0.1),
        "recipe": "nominal",
        "overrides": overrides,
    }
    frames = earthshine.render("boxsat", out=tmp_path / "frames", frames=6, workers=1, **options)

    def convert_frames(frame_count):
        dataset = shutil.copytree(frames.folder, tmp_path / str(frame_count))
        for path in dataset.glob(f"la*/00000000[{frame_count}-9]-*"):
            path.unlink()
        with parallel_config(backend="sequential"):
            out = earthshine.convert(dataset, tmp_path / "yolo", to="yolo", incomplete=True)
        description = yaml.safe_load((out / "data.yaml").read_text())
        return [
            sorted(int(path.stem) for path in (out / description[split]).glob("*.png"))
            for split in ("train", "val")
        ]

    assert convert_frames(2) == [[0, 1], [0, 1]]
    assert "validation scores will be of training images" in caplog.text
    assert convert_frames(4) == [[0, 1], [2, 3]]
    assert convert_frames(6) == [[0, 1, 2, 3], [4, 5]]


@pytest.mark.slow
def test_speed_round_trip_preserves_labels(single_target_dataset, speed, boxsat):
    (entry,) = json.loads((speed / "synthetic/validation.json").read_text())
    assert set(entry) == {"filename", "q_vbs2tango_true", "r_Vo2To_vbs_true"}
    for path in (speed, speed / "synthetic"):
        instances = sorted(open_testset(path, boxsat, None), key=lambda instance: instance.name)
        assert np.allclose(
            stack_annotated_poses(instances),
            stack_label_poses(single_target_dataset.labels),
            atol=1e-12,
        )
    image, camera = instances[3].load()
    assert np.allclose(camera.matrix, CAMERA.matrix) and camera.distortion == CAMERA.distortion
    assert (
        np.abs(image - earthshine.finish(single_target_dataset, 3).image.astype(float)).mean() < 3
    )
    assert instances[9].label_accuracy.speed_score == 0
    assert len(read_training_instances(speed, boxsat)) == 9


def test_bop_round_trip_preserves_labels(clutter_dataset, bop):
    for index, target in enumerate(clutter_dataset.targets):
        labels = clutter_dataset.labels[clutter_dataset.labels["target"] == index]
        for path in (bop, bop / "train_pbr", bop / "train_pbr/000000"):
            instances = read_training_instances(path, target)
            assert np.allclose(
                stack_annotated_poses(instances), stack_label_poses(labels), atol=1e-12
            )
        image, camera = instances[0].load()
        labeled_image = earthshine.finish(clutter_dataset, labels["frame"].iloc[0], pinhole=True)
        assert np.abs(image - labeled_image.image.astype(float)).mean() < 5  # as JPEG
        assert camera == labeled_image.camera


@pytest.mark.slow
def test_bop_reader_follows_published_targets_file(public_data):
    targets = load_targets([public_data / "lmo/models"])
    listed = json.loads((public_data / "lmo/test_targets_bop19.json").read_text())
    instances = open_testset(public_data / "lmo", targets[4], None)
    assert (
        len(instances) == sum(entry["inst_count"] for entry in listed if entry["obj_id"] == 9) < 100
    )
    assert (
        0.4 < instances[0].body_to_camera.translation[2] < 1.6
        and instances[0].load()[1].fx == 572.4114
    )
    with pytest.raises(UserError, match="only test scenes"):
        read_training_instances(public_data / "lmo", targets[4])


@pytest.mark.slow
def test_blenderproc_dataset_matches_its_depth_and_trains(boxsat, run_cli, tmp_path):
    directory = Path(__file__).parents[1] / "data/blenderproc"
    instances = open_testset(directory, boxsat, None)
    for instance in instances:
        camera = instance.camera
        assert instance.load()[1] == camera
        name = "/depth/".join(instance.name.rsplit("/", 1))
        reference_mask = cv2.imread(str(directory / f"{name}.png"), -1) < 60_000
        size = camera.width, camera.height
        mask = rasterize_face_ids(boxsat.mesh, instance.body_to_camera, camera.matrix, *size) >= 0
        assert (mask & reference_mask).sum() > 0.97 * (mask | reference_mask).sum()
    assert (
        run_cli("train", directory, "--target", "boxsat", "-o", tmp_path, *SHORT_TRAINING)[0] == 0
    )
    training_poses = TrainingPoses.load(RunDirectory(tmp_path))
    assert len(training_poses.features) == len(instances)
    assert training_poses.contains(stack_annotated_poses(instances)).all()


def test_speed_reader_of_2019_needs_no_camera_file(public_data, boxsat, tmp_path):
    for split in ("train", "real"):
        shutil.copy(public_data / f"speed2019/{split}.json", tmp_path)
        (tmp_path / "images" / split).mkdir(parents=True)
    (tmp_path / "test.json").write_text('[{"filename": "img000014.jpg"}]')
    write_image(tmp_path / "images/real/img000187real.jpg", np.zeros((1200, 1920, 1)))
    real = open_testset(tmp_path / "real.json", boxsat, None)
    assert real[0].body_to_camera.translation.tolist() == [0.206067, 0.268575, 3.29739]
    assert real[0].load()[1].fx == pytest.approx(3003.41, abs=0.01)
    assert len(open_testset(tmp_path, boxsat, None)) > len(real)


@pytest.mark.parametrize("style", ["plain", "spreadsheet"])
def test_pose_csv_reader_finds_images_and_poses(boxsat, tmp_path, style):
    names, pose = ["Été 1,5.PNG", "b.png"], make_translation_pose([0.5, 0, 8])
    for name in names:
        write_image(tmp_path / "images" / name, np.zeros((CAMERA.height, CAMERA.width, 1)))
    numbers = to_pose_columns(pose)
    text = f"image,{','.join(numbers)}\n"
    text += "".join(f'"{name}",{",".join(map(str, numbers.values()))}\n' for name in names)
    if style == "spreadsheet":
        values = ";".join(str(number).replace(".", ",") for number in numbers.values())
        text = f"\ufeffLab, day 2\r\n\r\n{';'.join(numbers).upper()};File\r\n"
        text += "".join(f"{values};{name}\r\n;;;\r\n" for name in names)
    (tmp_path / "poses.csv").write_text(text, "utf-8")
    with pytest.raises(UserError, match="--camera"):
        open_testset(tmp_path, boxsat, None)
    instances = open_testset(tmp_path, boxsat, CAMERA)
    assert [instance.name for instance in instances] == names and np.allclose(
        stack_annotated_poses(instances), pose.matrix
    )
    assert instances[0].load()[0].shape[:2] == (CAMERA.height, CAMERA.width)
    (tmp_path / "images/b.png").unlink()
    with pytest.raises(UserError, match="b.png"):
        require_images(open_testset(tmp_path, boxsat, CAMERA))


def test_train_mixes_rendered_and_image_datasets(
    run_cli, dataset, single_target_dataset, clutter_dataset, speed, bop, tmp_path
):
    arguments = [dataset.folder, speed, bop, "-o", tmp_path, *SHORT_TRAINING, "--model", "detector"]
    assert run_cli("train", *arguments)[0] == 0
    sources = json.loads((tmp_path / "run.json").read_text())["training"]["datasets"]
    assert [source.split()[:2] for source in sources[:2]] == [["4", "frames"], ["9", "instances"]]
    training_poses = TrainingPoses.load(RunDirectory(tmp_path))
    boxsat_labels = clutter_dataset.labels[clutter_dataset.labels["target"] == 0]
    for labels in (dataset.labels, boxsat_labels):
        assert training_poses.contains(stack_label_poses(labels)).all()
    is_trained = training_poses.contains(stack_label_poses(single_target_dataset.labels))
    assert is_trained.tolist() == [True] * 9 + [False]  # the tenth frame is in test.json
    summary = json.loads(run_cli("evaluate", speed, "--run", tmp_path, "--twins", 0, "--json")[1])
    assert (summary["n"], summary["in_training"]) == (10, 9)


def test_train_takes_targets_from_dataset_or_option(
    run_cli_expecting_error, run_cli, speed, bop, tmp_path
):
    assert run_cli("train", bop, "-o", tmp_path / "both", *SHORT_TRAINING)[0] == 0
    served = [
        predictor.target.name for predictor in earthshine.Predictor.load_all(tmp_path / "both")
    ]
    assert served == ["obj_000001", "obj_000002"]
    assert "none of those" in run_cli_expecting_error(
        "train", bop, "--target", "stage", "-o", tmp_path / "a"
    )
    without_target = shutil.copytree(speed / "synthetic", tmp_path / "x/synthetic")
    assert "--target" in run_cli_expecting_error("train", without_target, "-o", tmp_path / "a")
    assert (
        run_cli("train", bop, "--target", "obj_000002", "-o", tmp_path / "a", *SHORT_TRAINING)[0]
        == 0
    )


def test_convert_preserves_unrelated_directories(
    run_cli_expecting_error, single_target_dataset, clutter_dataset, speed, tmp_path
):
    (tmp_path / "notes.txt").write_text("mine")
    assert "holds other files" in run_cli_expecting_error(
        "convert", single_target_dataset.folder, tmp_path, "--to", "coco"
    )
    assert "format = speed" in run_cli_expecting_error(
        "convert", single_target_dataset.folder, speed, "--to", "coco"
    )
    assert "one target" in run_cli_expecting_error(
        "convert", clutter_dataset.folder, tmp_path / "new", "--to", "speed"
    )
    assert [path.name for path in tmp_path.iterdir()] == ["notes.txt"]


@pytest.mark.slow
def test_frames_splits_cover_dataset_and_collate(single_target_dataset, boxsat):
    train, validation, test = (
        earthshine.Frames(single_target_dataset, name) for name in ("train", "validation", "test")
    )
    assert sorted([*train.frames, *validation.frames, *test.frames]) == list(range(10))
    batch = next(iter(torch.utils.data.DataLoader(train, batch_size=2)))
    assert batch["image"].shape == (2, 3, CAMERA.height, CAMERA.width)
    assert batch["keypoints"].shape == (2, 1, 13, 3)
    assert np.allclose(
        batch["body_to_camera"][:, 0],
        stack_label_poses(single_target_dataset.labels[:2]),
        atol=1e-5,
    )


def test_frames_resamples_only_training_split(dataset):
    twice = torch.utils.data.Subset(earthshine.Frames(dataset, "train"), [0, 0])
    first, second = torch.utils.data.DataLoader(twice, num_workers=2)
    assert not torch.equal(first["image"], second["image"])
    assert torch.equal(first["keypoints"], second["keypoints"])
    fixed = earthshine.Frames(dataset)
    assert torch.equal(fixed[0]["image"], fixed[0]["image"])

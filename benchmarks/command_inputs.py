"""Generated inputs for commands.py, at two sizes. Nothing in Earthshine was tuned on them."""

import hashlib
import json
import zipfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import trimesh

import earthshine
from earthshine.common.file_io import write_json
from earthshine.dataset_tools import shards
from earthshine.dataset_tools.labels import to_pose_columns
from earthshine.geometry.array_ops import normalize_vectors
from earthshine.imaging.image_io import write_image
from earthshine.inference.run_directory import RunDirectory

DISTORTION = (-0.11, 0.06, 0.001, -0.0005, 0)
DISTANT_POSE_OVERRIDE = "pose={apparent_size: 0.3, cut_off: 0}"


@dataclass(frozen=True)
class InputSize:
    subdivisions: int
    width: int
    height: int
    frames: int
    images: int
    rows: int


SIZES = {
    "small": InputSize(subdivisions=0, width=800, height=600, frames=128, images=4, rows=100),
    "large": InputSize(
        subdivisions=3, width=4096, height=3000, frames=20_000, images=40, rows=100_000
    ),
}


def prepare_inputs(root):
    """Write the inputs into `root`/small and `root`/large, unless `root`/ready exists."""
    if (root / "ready").exists():
        return
    for name, size in SIZES.items():
        directory = root / name
        directory.mkdir(parents=True, exist_ok=True)
        create_rock_mesh(size.subdivisions).export(directory / "rock.stl")
        camera = write_camera(directory / "camera.json", size)
        keypoints = root / "small/keypoints.json" if name == "large" else None
        target = earthshine.init(
            directory / "rock.stl", units="mm", keypoints=keypoints, out=directory / "rock.yaml"
        )
        write_json(directory / "keypoints.json", target.keypoints.tolist())
        options = {"camera": camera, "recipe": "nominal"}
        dataset = earthshine.render(
            target, out=directory / "frames", frames=128, window=160, **options
        )
        train_run(root, name, dataset)
        repeat_first_shard(dataset.folder, size.frames)
        earthshine.render(target, out=dataset.folder, frames=size.frames, window=160, **options)
        earthshine.render(
            target, out=directory / "whole", frames=2, overrides=[DISTANT_POSE_OVERRIDE], **options
        )
        write_images(directory / "images", target, camera, size.images)
        write_predictions(directory / "speed", camera, size.rows)
        write_keypoint_annotations(directory, target, camera, size.rows // 10)
        (directory / "study.yaml").write_text(STUDY_YAML)
    boxsat_dataset = earthshine.render("boxsat", out=root / "boxsat", frames=4, window=64)
    earthshine.train(boxsat_dataset, out=root / "descriptor", models=["descriptor"], minutes=0.02)
    (root / "ready").touch()


STUDY_YAML = """
target: rock.yaml
camera: camera.json
testsets: [{frames: 4, seed: 1}]
render: {frames: 8, window: 128}
train: {minutes: 0.02, models: [heatmap], set: [batch=4]}
boxes: true
variants: {plain: }
"""


def create_rock_mesh(subdivisions):
    """Return an irregular body with a mast. Subdivision keeps its shape, so weights transfer."""
    rng = np.random.default_rng(77)
    body = trimesh.creation.icosphere(5)
    harmonics = np.sin(body.vertices @ rng.normal(0, 2.5, (3, 12)) + rng.uniform(0, 7, 12))
    body.vertices *= (1 + 0.06 * harmonics.sum(axis=1, keepdims=True)) * (420, 300, 240)
    mast = trimesh.creation.cylinder(25, segment=[(100, 50, 0), (330, 200, 480)])
    mesh = body + mast + trimesh.creation.box((200, 420, 30)).apply_translation((-380, 90, 120))
    for _ in range(subdivisions):
        mesh = mesh.subdivide()
    return mesh


def write_camera(path, size):
    focal = 1.3 * size.width
    cx, cy = 0.51 * size.width, 0.48 * size.height
    camera = earthshine.Camera(
        width=size.width,
        height=size.height,
        fx=focal,
        fy=focal,
        cx=cx,
        cy=cy,
        distortion=DISTORTION,
    )
    path.write_text(camera.model_dump_json())
    return camera


def train_run(root, name, dataset):
    """Train until prediction takes its usual code path. The large run reuses the small one."""
    if name == "small":
        earthshine.train(dataset, out=root / "small/run", minutes=1.5, overrides=["batch=16"])
        return
    small_run = RunDirectory(root / "small/run")
    large_run = earthshine.train(
        dataset,
        out=root / "large/run",
        start_from=small_run.directory,
        steps=4,
        overrides=["learning_rate=1e-9", "calibration_samples=32"],
    )
    # The confidence decides how often prediction retries, so both sizes need one calibration.
    # The large run's own is fitted to other frames, and is replaced.
    RunDirectory(large_run).finish(small_run.calibration, small_run.reference_statistics)


def repeat_first_shard(directory, frame_count):
    """Copy up to `frame_count` frames. Rendering would take hours, and reading costs the same."""
    dataset = earthshine.Dataset(directory)
    first_shard = dataset.shards[0]
    table = shards.read_labels(directory, first_shard)
    with zipfile.ZipFile(shards.get_passes_path(directory, first_shard)) as archive:
        files = {name: archive.read(name) for name in archive.namelist() if "/" in name}
    for shard in shards.list_missing_shards(dataset.shards, frame_count, dataset.shard_size):
        labels_path = shards.get_labels_path(directory, shard)
        renumbered = table[: len(shard)].set_column(0, "frame", pa.array(np.array(shard)))
        pq.write_table(renumbered, labels_path, **shards.PARQUET_OPTIONS)
        with zipfile.ZipFile(shards.get_passes_path(directory, shard), "w") as archive:
            for name, content in files.items():
                archive.writestr(f"{int(name[:9]) + shard.start:09d}{name[9:]}", content)
            archive.writestr("labels.sha256", hashlib.sha256(labels_path.read_bytes()).hexdigest())


def write_images(directory, target, camera, count):
    """Write `count` images of a slow tumble, played forward and backward, and poses.csv."""
    overrides = ["sequence={frames: 4, tumble_deg_s: 4}", "pose={apparent_size: 0.6, cut_off: 0}"]
    options = {"camera": camera, "recipe": "nominal", "overrides": overrides, "window": 320}
    dataset = earthshine.render(target, out=directory.with_name("tumble"), frames=4, **options)
    labeled_images = [earthshine.finish(dataset, frame, scale=1) for frame in range(4)]
    rows = []
    for index, frame in enumerate(np.resize([0, 1, 2, 3, 2, 1], count)):
        write_image(directory / f"{index}.jpg", labeled_images[frame].image)
        pose = labeled_images[frame].instances[0].body_to_camera
        rows.append({"image": f"{index}.jpg"} | to_pose_columns(pose))
    pd.DataFrame(rows).to_csv(directory / "poses.csv", index=False)


def sample_poses(count):
    """Return quaternions (count, 4) and translations (count, 3) in meters, from a fixed seed."""
    rng = np.random.default_rng(0)
    directions = rng.uniform([-0.1, -0.1, 1], [0.1, 0.1, 1], (count, 3))
    quaternions = normalize_vectors(rng.normal(size=(count, 4)))
    return quaternions, directions * rng.uniform(3, 20, (count, 1))


def write_predictions(directory, camera, count):
    """Write `count` SPEED labels, and a submission of the same poses with Gaussian noise."""
    rng = np.random.default_rng(1)
    quaternions, translations = sample_poses(count)
    names = [f"img{index:06d}.jpg" for index in range(count)]
    records = [
        {"filename": name, "q_vbs2tango_true": quaternion, "r_Vo2To_vbs_true": translation}
        for name, quaternion, translation in zip(
            names, quaternions.tolist(), translations.tolist(), strict=True
        )
    ]
    directory.mkdir(exist_ok=True)
    (directory / "test.json").write_text(json.dumps(records))
    estimates = np.hstack(
        [normalize_vectors(rng.normal(quaternions, 0.02)), rng.normal(translations, 0.1)]
    )
    pd.DataFrame(estimates, names).to_csv(directory.with_name("submission.csv"), header=False)


def write_keypoint_annotations(directory, target, camera, image_count):
    """Write each keypoint's pixel in the first `image_count` images of the SPEED labels."""
    quaternions, translations = sample_poses(10 * image_count)
    rows = [
        (f"img{index:06d}.jpg", keypoint, *pixel)
        for index in range(image_count)
        for pose in [earthshine.Pose.from_quaternion(quaternions[index], translations[index])]
        for keypoint, pixel in enumerate(camera.project(pose.apply(target.keypoints)).round())
    ]
    annotations = pd.DataFrame(rows, columns=["image", "keypoint", "u", "v"])
    annotations.to_csv(Path(directory, "marks.csv"), index=False)

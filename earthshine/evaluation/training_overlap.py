"""Which instances of a test set were in a run's training data."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np

from earthshine.common.errors import UserError
from earthshine.data_pipeline.identities import compute_image_identity, is_image_identity
from earthshine.dataset_tools.annotations import order_training_samples
from earthshine.dataset_tools.dataset import Dataset
from earthshine.dataset_tools.formats.protocols import DatasetReader, Purpose
from earthshine.dataset_tools.labels import POSE_COLUMNS
from earthshine.dataset_tools.manifest import Manifest
from earthshine.dataset_tools.readers import open_reader
from earthshine.evaluation.ground_truth import TargetGroundTruth
from earthshine.geometry.array_ops import Array
from earthshine.geometry.camera import Camera
from earthshine.geometry.camera_io import load_camera
from earthshine.geometry.pose import build_pose_matrices, stack_pose_matrices
from earthshine.inference.run_directory import RunDirectory
from earthshine.inference.training_poses import TrainingPoses
from earthshine.randomizers.recipe import QualityPreset, RenderSettings

_COMMON_WINDOW_SIZES_PX = [
    window for window in range(16, 2049) if window % 8 == 0 or window % 10 == 0
]


class TrainingOverlap(NamedTuple):
    masks_by_target: list[Array]
    """For each target, whether each of its annotations has a training pose."""
    is_complete: bool
    """False for a run that did not store all of its training poses."""


def find_training_overlap(
    run: RunDirectory,
    testset: Path,
    ground_truths: Sequence[TargetGroundTruth],
    camera: str | Path | Camera | None,
) -> TrainingOverlap:
    """Compare poses, so that a copy in another format, size or window is recognized too."""
    training = TrainingPoses.load(run)
    poses_by_target = [
        stack_pose_matrices([annotation.body_to_camera for annotation in ground_truth.annotations])
        for ground_truth in ground_truths
    ]
    masks = [training.contains(poses) for poses in poses_by_target]
    if identities := training.unrecorded_datasets:
        reader = open_reader(testset, incomplete=True)
        recovered = TrainingPoses.collect(
            _recover_image_poses(reader, run, camera, identities)
            if reader.rendered_dataset is None
            else _recover_rendered_poses(reader.rendered_dataset, identities)
        )
        for mask, poses in zip(masks, poses_by_target, strict=True):
            mask |= recovered.contains(poses)
    return TrainingOverlap(masks, not identities)


def _recover_rendered_poses(dataset: Dataset, identities: Sequence[str]) -> list[Array]:
    """Return the poses of the frames that `dataset` shares with the identified datasets."""
    variants = _list_window_variants(dataset.manifest)
    digests = {dataset.identity, *(variant.compute_format_1_identity() for variant in variants)}
    frame_counts = [
        int(identity.split()[0]) for identity in identities if identity.split()[-1] in digests
    ]
    labels = dataset.columns("frame", *POSE_COLUMNS)
    shared_labels = labels[labels["frame"] < max(frame_counts, default=0)]
    return (
        [build_pose_matrices(shared_labels[list(POSE_COLUMNS)].to_numpy(float))]
        if len(shared_labels)
        else []
    )


def _list_window_variants(manifest: Manifest) -> list[Manifest]:
    """Return `manifest`, and those that its command gives with the usual `--window` values."""
    trace = manifest.recipe.trace
    defaults = RenderSettings().apply_preset(QualityPreset.from_window(manifest.window))
    explicit_settings = RenderSettings.model_validate(
        {name: value for name, value in trace if value != getattr(defaults, name)}
    )
    variants = [manifest]
    for windows in ([None], _COMMON_WINDOW_SIZES_PX):
        for variant_trace in {
            trace,
            explicit_settings.apply_preset(QualityPreset.from_window(windows[0])),
        }:
            recipe = manifest.recipe.model_copy(update={"trace": variant_trace})
            variants += [
                manifest.model_copy(update={"window": window, "recipe": recipe})
                for window in windows
            ]
    return variants


def _recover_image_poses(
    reader: DatasetReader,
    run: RunDirectory,
    camera: str | Path | Camera | None,
    identities: Sequence[str],
) -> list[Array]:
    """Return the poses of the test set, or of its dataset, if `identities` has their digest."""
    if not any(map(is_image_identity, identities)):
        return []
    candidates: list[tuple[Path, Purpose]] = [
        (reader.path, "train"),
        (reader.path, "test"),
        (reader.find_root(), "train"),
    ]
    calibration = load_camera(camera) if camera else None
    recovered = []
    for path, purpose in dict.fromkeys(candidates):
        with suppress(UserError):  # no run can have been trained on an unreadable dataset
            samples = open_reader(path).read_samples(run.targets, purpose, calibration)
            poses = np.array(
                [
                    annotation.body_to_camera.matrix
                    for sample in order_training_samples(samples)
                    for annotation in sample.annotations
                    if annotation.weight
                ]
            )
            if compute_image_identity(poses) in identities:
                recovered.append(poses)
    return recovered

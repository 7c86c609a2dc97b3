"""A trained network estimates poses at viewpoints that are not in its training data."""

import numpy as np
import pytest
from helpers import CAMERAS, train_for_steps

import earthshine

MAX_MEDIAN_ERROR_DEG = 40  # 100 steps give about 23°, and a guess about 100°


def render_cone(directory, frame_count, seed):
    """Render viewpoints within 45° of a corner of boxsat, at uniform roll angles."""
    cone_axis = (np.ones(3) / np.sqrt(3)).tolist()
    pose = f"pose={{cone_axis: {cone_axis}, cone_deg: 45, apparent_size: 0.6, cut_off: 0}}"
    return earthshine.render(
        "boxsat",
        out=directory,
        frames=frame_count,
        seed=seed,
        recipe="nominal",
        camera=CAMERAS["plain"].scale_resolution(0.2),
        window=64,
        workers=1,
        overrides=[pose],
    )


def compute_pairwise_angles_deg(first_dataset, second_dataset):
    """Return the rotation angles (N, M) between the poses of two datasets."""
    first, second = (
        dataset.labels[["qw", "qx", "qy", "qz"]].to_numpy(float)
        for dataset in (first_dataset, second_dataset)
    )
    return np.degrees(2 * np.arccos(np.abs(first @ second.T).clip(max=1)))


@pytest.mark.slow
def test_train_generalizes_to_unseen_viewpoints(tmp_path):
    training_set = render_cone(tmp_path / "training", frame_count=48, seed=0)
    test_set = render_cone(tmp_path / "test", frame_count=15, seed=1)
    angles_deg = compute_pairwise_angles_deg(training_set, test_set)
    assert angles_deg.min() > 1
    # No constant answer, even the best of the training poses, would meet the bound.
    assert np.median(angles_deg, axis=1).min() > 1.5 * MAX_MEDIAN_ERROR_DEG

    overrides = ["heatmap.crop=64", "batch=12", "inference.pose_pass_budget=2"]
    run = train_for_steps(
        training_set, out=tmp_path / "run", models=["heatmap"], steps=100, overrides=overrides
    )
    frames = earthshine.evaluate(test_set.folder, run=run, boxes="true").frames
    assert frames["rotation_deg"].median() < MAX_MEDIAN_ERROR_DEG

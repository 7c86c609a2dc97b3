import numpy as np
import pytest

from earthshine.data_pipeline.crop_samplers import AnchorInstances, sample_detection_crops

CROP_COUNT, SIZE, MARGIN = 2000, 128, 1.6


@pytest.mark.parametrize(("is_single_object", "expected_fraction"), [(True, 0), (False, 0.3)])
def test_sample_detection_crops_displaces_refinement_crops_only_in_clutter(
    is_single_object, expected_fraction
):
    angles = np.linspace(0, 2 * np.pi, 32, endpoint=False)
    ring = np.column_stack([0.01 * np.cos(angles), 0.01 * np.sin(angles), np.ones(32)])
    bounds = np.tile([[-0.5, -0.4], [0.5, 0.4]], (CROP_COUNT, 1, 1))
    anchors = AnchorInstances(np.tile(ring, (CROP_COUNT, 1, 1)), bounds, None, [], is_single_object)
    crops, _ = sample_detection_crops(anchors, SIZE, np.random.default_rng(0), MARGIN)
    is_far = np.abs(crops.project(np.array([[0, 0, 1.0]])) - SIZE / 2).max(axis=(1, 2)) > SIZE
    assert is_far.mean() / 0.45 == pytest.approx(expected_fraction, abs=0.05)
    centers = crops.unproject_pixels(np.array([[SIZE / 2, SIZE / 2]]))[is_far, 0]
    assert (np.abs(centers[:, :2] / centers[:, 2:]) < [0.51, 0.41]).all()

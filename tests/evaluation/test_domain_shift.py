"""Domain shift, on renders with one photometric parameter outside the training range."""

import numpy as np
import pytest
from helpers import CAMERAS, make_translation_pose
from oracles import make_blank_image, make_oracle_predictor

import earthshine
from earthshine.common.settings import apply_overrides
from earthshine.dataset_tools.readers import open_reader
from earthshine.evaluation.domain_shift import compare_image_statistics
from earthshine.imaging.image_io import write_image
from earthshine.inference.image_statistics import ReferenceImageStatistics, compute_image_statistics
from earthshine.inference.run_directory import RunDirectory
from earthshine.training.parameter_ranges import list_parameter_ranges
from earthshine.training.settings import TrainSettings

pytestmark = pytest.mark.slow

NARROW_RANGES = [
    "look={exposure: {log_uniform: [0.1, 0.4]}, gamma: {uniform: [0.45, 0.6]}, veil: off}"
]
NARROW_RANGES += [
    "look={read_noise: {log_uniform: [0.003, 0.04]}, background: {log_uniform: [0.1, 1]}}"
]
NARROW_RANGES += ["look={underexposure: off, overexposure: off}"]
NARROW_RANGES += ["pose={apparent_size: {uniform: [0.6, 0.9]}, cut_off: 0}"]


@pytest.fixture(scope="module")
def narrow_dataset(tmp_path_factory):
    options = {"frames": 24, "camera": CAMERAS["plain"].scale_resolution(0.4), "window": 192}
    return earthshine.render(
        "boxsat", out=tmp_path_factory.mktemp("narrow"), overrides=NARROW_RANGES, **options
    )


def measure_frames(dataset, frame_indices, seeds, *changes, padding=0):
    dataset = earthshine.Dataset(dataset.folder)
    samples = []
    recipe = apply_overrides(dataset.manifest.recipe, changes)
    dataset.manifest = dataset.manifest.model_copy(update={"recipe": recipe})
    for labeled_image in (
        earthshine.finish(dataset, index, seed=seed) for index in frame_indices for seed in seeds
    ):
        image = np.pad(labeled_image.image, [(0, padding), (0, padding), (0, 0)], "edge")
        camera = labeled_image.camera.model_copy(
            update={"width": image.shape[1], "height": len(image)}
        )
        samples.append(compute_image_statistics(image, camera, labeled_image.instances[0].box))
    return samples


@pytest.fixture(scope="module")
def training_statistics(narrow_dataset):
    return ReferenceImageStatistics(samples=measure_frames(narrow_dataset, range(14), range(8)))


def measure_test_frames(narrow_dataset, *changes, **options):
    return measure_frames(narrow_dataset, range(14, 24), (20, 21), *changes, **options)


def test_comparison_finds_no_shift_on_same_recipe(narrow_dataset, training_statistics):
    diagnosis = compare_image_statistics(
        training_statistics, measure_test_frames(narrow_dataset), in_color=True
    )
    assert len(diagnosis.comparisons) == 7 and not diagnosis.findings
    assert "20 images lie within" in diagnosis.describe()


@pytest.mark.parametrize(
    ("change", "advice"),
    [
        ("look.exposure=0.003", "look.exposure downwards"),
        ("look.exposure=8", "look.exposure upwards"),
        ("look.read_noise=0.4", "look.read_noise upwards"),
        ("look.blur_px=4", "look.blur_px upwards"),
        ("look.black_level=0.45", "look.black_level upwards"),
    ],
)
def test_comparison_names_shifted_key(narrow_dataset, training_statistics, change, advice):
    report = compare_image_statistics(
        training_statistics, measure_test_frames(narrow_dataset, change), in_color=False
    )
    assert advice in report.findings[0].advice


def test_comparison_reports_gray_images_only_for_color_run(narrow_dataset, training_statistics):
    gray_samples = measure_test_frames(narrow_dataset, "look.saturation=0")
    report = compare_image_statistics(training_statistics, gray_samples, in_color=True)
    assert "look.saturation downwards" in report.describe()
    assert not compare_image_statistics(training_statistics, gray_samples, in_color=False).findings


def test_comparison_names_size_of_small_target(narrow_dataset, training_statistics):
    (finding,) = compare_image_statistics(
        training_statistics, measure_test_frames(narrow_dataset, padding=400), in_color=False
    ).findings
    assert "pose.apparent_size downwards" in finding.advice


def test_comparison_gives_note_for_too_few_samples(training_statistics):
    small_reference = ReferenceImageStatistics(samples=training_statistics.samples[:5])
    for diagnosis in (
        compare_image_statistics(small_reference, training_statistics.samples, False),
        compare_image_statistics(training_statistics, [{}], False),
    ):
        assert diagnosis.note and not diagnosis.comparisons


@pytest.mark.parametrize(
    ("overrides", "statistic", "value", "expected"),
    [
        (["pose.range_m=9"], "size", 0.01, "widen pose.range_m upwards"),
        ([], "size", 0.01, "widen pose.apparent_size downwards"),
        ([], "black_level", -1, "look.black_level already reaches its limit of 0"),
        (["look.black_level=0.1"], "black_level", -1, "widen look.black_level downwards"),
        (["look.mono=true"], "colorfulness", 9, "no setting of this training changes that"),
    ],
)
def test_advice_names_only_effective_key_below_its_limit(
    narrow_dataset, training_statistics, overrides, statistic, value, expected
):
    dataset = earthshine.Dataset(narrow_dataset.folder)
    recipe = apply_overrides(dataset.manifest.recipe, overrides)
    dataset.manifest = dataset.manifest.model_copy(update={"recipe": recipe})
    settings = TrainSettings(look=recipe.look, environment=recipe.environment, augment=None)
    reference = training_statistics.model_copy(
        update={"ranges": list_parameter_ranges([open_reader(dataset)], settings)}
    )
    images = [sample | {statistic: value} for sample in training_statistics.samples]
    (finding,) = compare_image_statistics(reference, images, in_color=True).findings
    assert expected in finding.advice


def test_diagnose_measures_only_detections_that_a_pose_verifies(
    training_statistics, tmp_path, monkeypatch
):
    camera, target = CAMERAS["plain"], earthshine.load_target("boxsat")
    write_image(tmp_path / "image.png", make_blank_image(camera))
    predictor = make_oracle_predictor(target, make_translation_pose([0, 0, 20]))
    monkeypatch.setattr(earthshine.Predictor, "load_all", lambda run: [predictor])
    monkeypatch.setattr(RunDirectory, "reference_statistics", training_statistics)
    assert earthshine.diagnose(tmp_path, tmp_path, camera=camera).image_count == 1
    predictor.pipeline.detector.poses = [make_translation_pose([0, 0, 6])]  # a far larger box
    assert predictor.estimate(make_blank_image(camera), camera).detection.score > 0.9
    assert "None of the 1 images" in earthshine.diagnose(tmp_path, tmp_path, camera=camera).note

"""Recipe parsing and documentation, and the distributions of sampled frames."""

import runpy
from dataclasses import fields, is_dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import CAMERAS, sample_frames
from scipy.stats import kstest

import earthshine
from earthshine import UserError
from earthshine.common.settings import Settings
from earthshine.geometry.array_ops import normalize_vectors
from earthshine.randomizers import frame as frame_module
from earthshine.randomizers.distributions import Distribution
from earthshine.randomizers.recipe import RECIPES, QualityPreset, Recipe, load_recipe

RANDOMIZER_KEYS = [name for name in Recipe.model_fields if name not in ("augment", "trace")]


def test_recipe_file_overrides_only_listed_keys(tmp_path):
    (tmp_path / "pictures").mkdir()
    text = "base: nominal\nsun: {soft: 0.2}\nenvironment: {photographs: pictures}\n"
    text += "look:\n  read_noise: 1e-3\n  bloom: {uniform: [0.5, 0.6]}\n  stars: off\n"
    (tmp_path / "recipe.yaml").write_text(text)
    recipe = load_recipe(tmp_path / "recipe.yaml", ["look.veil=on"])
    assert (recipe.sun.soft, recipe.sun.front) == (0.2, load_recipe("nominal").sun.front)
    assert (recipe.look.read_noise.high, recipe.look.bloom.strength.low) == (0.001, 0.5)
    assert [getattr(recipe.look, name).chance for name in ("bloom", "stars", "veil")] == [1, 0, 1]
    assert recipe.environment.photographs == str(tmp_path / "pictures")


@pytest.mark.parametrize("name", RECIPES)
def test_recipe_round_trips_through_json(name):
    recipe = load_recipe(name)
    assert Recipe.model_validate_json(recipe.model_dump_json()) == recipe


@pytest.mark.parametrize(
    ("assignments", "cause"),
    [
        (["look.exposur=1"], "nearest is 'exposure'"),
        (["look.bloom={chanse: 1}"], "nearest is 'chance'"),
        (["look.gamma={uniform: [2, 1]}"], r"low <= high, got \[2.0, 1.0\]"),
        (["look.gamma={gaussian: [0, 1]}"], "log_uniform"),
        (["look.gamma={normal: [0.5, 0.2]}"], "from -0.1 to 1.1"),
        (["look.gamma=off"], "give a number"),
        (["look.vignetting=2"], "within 0 to 1"),
        (["sequence=orbit"], "fly_around"),
        (["pose.cone_axis=[0, 0, 0]"], "not be zero"),
        (["scene.resting=true", "sequence=tumble"], "cannot tumble"),
        (["trace.samples"], "KEY=VALUE"),
    ],
)
def test_load_recipe_explains_invalid_override(assignments, cause):
    with pytest.raises(UserError, match=cause):
        load_recipe("randomized", assignments)


@pytest.mark.parametrize(
    ("document", "quartiles"),
    [
        (3, [3, 3, 3]),
        ({"uniform": [-4, 4]}, [-2, 0, 2]),
        ({"log_uniform": [1, 16]}, [2, 4, 8]),
        ({"normal": [5, 2]}, [3.65, 5, 6.35]),
        ({"choice": [9, 1, 2]}, [1, 2, 9]),
    ],
)
def test_distribution_has_expected_quartiles(document, quartiles):
    samples = Distribution.model_validate(document).sample_array(np.random.default_rng(0), 50_000)
    assert np.quantile(samples, [0.25, 0.5, 0.75]) == pytest.approx(quartiles, abs=0.08)


def get_values_by_randomizer(frame):
    (instance,) = frame.instances

    return {
        "pose": np.linalg.norm(instance.body_to_camera.translation),
        "mesh": instance.perturbation,
        "materials": instance.materials,
        "sun": frame.sun.size_deg,
        "second_light": frame.second_light and frame.second_light.size_deg,
        "environment": (frame.environment.seed, frame.environment.kind, frame.environment.contrast),
        "look": frame.look,
    }


@pytest.mark.parametrize("name", RANDOMIZER_KEYS)
def test_disabling_randomizer_does_not_affect_others(boxsat, name):
    default_values, disabled_values = (
        [
            get_values_by_randomizer(frame)
            for frame in sample_frames([boxsat], 5, "mesh.frames_per_variant=1", *change)
        ]
        for change in ([], [f"{name}=off"])
    )
    for key in default_values[0]:
        is_unchanged = [frame[key] for frame in default_values] == [
            frame[key] for frame in disabled_values
        ]
        assert is_unchanged == (key != name)


def test_nominal_recipe_varies_only_directions(boxsat):
    first, *others = sample_frames([boxsat], 5, recipe="nominal")
    for frame in others:
        assert frame.instances[0].materials == first.instances[0].materials
        assert frame.look == first.look and frame.sun.size_deg == first.sun.size_deg
        assert frame.sun != first.sun and frame.environment.to_camera != first.environment.to_camera


def compute_view_directions(frames, target):
    poses = [frame.instances[0].body_to_camera for frame in frames]
    return normalize_vectors(
        np.array([pose.inverse().translation for pose in poses]) - target.mesh.center
    )


def test_pose_attitudes_are_uniform(boxsat):
    rotations = np.array(
        [frame.instances[0].body_to_camera.rotation for frame in sample_frames([boxsat], 300)]
    )
    for entries in rotations.reshape(-1, 9).T:  # each is uniform in a uniform rotation
        assert kstest(entries, "uniform", (-1, 2)).pvalue > 0.001


def test_pose_cone_is_sampled_uniformly(boxsat):
    frames = sample_frames([boxsat], 150, "pose={cone_axis: [0, 3, 4], cone_deg: 60}")
    cosines = compute_view_directions(frames, boxsat) @ (0, 0.6, 0.8)
    assert cosines.min() >= 0.5 and kstest(cosines, "uniform", (0.5, 0.5)).pvalue > 0.001


def test_pose_matches_range_and_apparent_size(boxsat):
    def sample_range(override):
        pose = sample_frames([boxsat], 1, override)[0].instances[0].body_to_camera
        return np.linalg.norm(pose.apply(boxsat.mesh.center))

    assert sample_range("pose.range_m=12") == pytest.approx(12)
    half_angle = np.arcsin(boxsat.mesh.radius / sample_range("pose.apparent_size=0.5"))
    assert 2 * 800 * np.tan(half_angle) == pytest.approx(240)


@pytest.mark.parametrize(("chance", "min_fraction", "max_fraction"), [(0, 0, 0.3), (1, 0.85, 1)])
def test_pose_cut_off_truncates_target(boxsat, chance, min_fraction, max_fraction):
    camera = CAMERAS["plain"]
    frames = sample_frames([boxsat], 40, f"pose={{cut_off: {chance}, apparent_size: 0.5}}")
    boxes = [
        boxsat.project_bounding_box(frame.instances[0].body_to_camera, camera) for frame in frames
    ]
    assert (
        min_fraction <= np.mean([not camera.contains(box).all() for box in boxes]) <= max_fraction
    )


@pytest.mark.slow
def test_labels_hold_sampled_and_custom_values(boxsat, tmp_path):
    def enlarge_sun(frame, rng):
        size = rng.uniform(100, 120)
        return replace(frame, sun=replace(frame.sun, size_deg=size), custom={"sun_size": size})

    options = {"frames": 3, "window": 32, "camera": CAMERAS["plain"], "out": tmp_path}
    options["overrides"] = ["trace.shard_size=2"]
    earthshine.render(boxsat, randomizers=[enlarge_sun], **options)
    labels = pd.read_parquet(tmp_path / "labels")
    assert labels["custom.sun_size"].between(100, 120).all()
    assert labels["custom.sun_size"].tolist() == labels["sun.size_deg"].tolist()
    for row, frame in zip(labels.to_dict("records"), sample_frames([boxsat], 3), strict=True):
        assert row["look.exposure"] == frame.look["exposure"]
        assert row["environment.kind"] == frame.environment.kind
        roughness = [part.roughness for part in frame.instances[0].materials]
        assert row["material.roughness"] == pytest.approx(roughness)
    with pytest.raises(UserError, match="enlarge_sun"):
        earthshine.render(boxsat, **options)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("randomizer", "cause"),
    [
        (lambda frame, rng: 1 / 0, "ZeroDivisionError"),
        (lambda frame, rng: None, "return a Frame.*got NoneType"),
    ],
)
def test_render_reports_failing_randomizer(tmp_path, randomizer, cause):
    with pytest.raises(UserError, match=cause):
        earthshine.render("boxsat", out=tmp_path, frames=1, randomizers=[randomizer])


@pytest.mark.parametrize(
    ("window_px", "overrides", "expected_shard_size", "expected_light_fraction"),
    [
        (None, [], 1, 1e-3),
        (None, ["trace.lossy=true"], 1, 0.25),
        (256, [], 64, 1),
        (256, ["trace={denoise: true, shard_size: 8}"], 8, 0.25),
        (None, ["trace.samples=1"], 1, 1),
    ],
)
def test_quality_preset_fills_unset_keys(
    window_px, overrides, expected_shard_size, expected_light_fraction
):
    preset = QualityPreset.from_window(window_px)
    settings = load_recipe("randomized", overrides).trace.apply_preset(preset)
    assert settings.shard_size == expected_shard_size
    assert settings.min_light_fraction == expected_light_fraction


@pytest.fixture(scope="module")
def reference_script():
    return runpy.run_path(str(Path(__file__).parents[2] / "docs/recipe_reference.py"))


def list_settings_types(settings):
    groups = [value for _, value in settings if isinstance(value, Settings)]
    return {type(settings)}.union(*map(list_settings_types, groups))


def test_recipe_keys_and_frame_fields_have_docstrings(reference_script):
    field_names = {cls: list(cls.model_fields) for cls in list_settings_types(Recipe())}
    for cls in filter(is_dataclass, vars(frame_module).values()):
        if cls.__module__ == frame_module.__name__:
            field_names[cls] = [field.name for field in fields(cls)]
    assert "look_seed" in field_names[earthshine.Frame]
    for cls, names in field_names.items():
        docstrings = reference_script["read_field_docstrings"](cls)
        assert [name for name in names if len(docstrings.get(name, "").split()) < 4] == [], cls


def test_recipe_reference_shows_type_and_limits_of_optional_keys(reference_script):
    table = reference_script["format_table"](Recipe().pose)
    assert "| `range_m` | distribution or null | `null` | > 0 |" in table
    table = reference_script["format_table"](Recipe().trace)
    assert "| `sky_rows` | integer or null | `null` | 4 to 4096 |" in table

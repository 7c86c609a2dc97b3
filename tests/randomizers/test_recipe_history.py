"""Datasets that were rendered before the built-in recipes changed."""

import json
import shutil

import pytest
from helpers import FORMAT_1

import earthshine
from earthshine.randomizers.recipe import RECIPES, Recipe, load_recipe
from earthshine.randomizers.recipe_history import adapt_to_stored_recipe, convert_to_format_1


def store_in_format_1(recipe):
    return Recipe.model_validate(convert_to_format_1(recipe))


def test_stored_recipe_has_no_later_effect():
    recipe = earthshine.Dataset(FORMAT_1 / "whole").manifest.recipe
    assert recipe.mesh.chance == recipe.scene.surface_printed == recipe.scene.props.count.high == 0
    assert recipe.environment.earth.distant.chance == 0 and not recipe.environment.earth.globe


@pytest.mark.parametrize("name", RECIPES)
def test_builtin_recipe_adapts_to_its_earlier_version(name):
    stored = store_in_format_1(load_recipe(name))
    assert load_recipe(name) != stored == adapt_to_stored_recipe(load_recipe(name), stored)


@pytest.mark.parametrize("override", ["mesh.chance=0.2", "sun.front=0.1", "look.ghost=on"])
def test_adapting_keeps_explicit_change(override):
    stored = store_in_format_1(load_recipe("randomized"))
    assert adapt_to_stored_recipe(load_recipe("randomized", [override]), stored) != stored


def test_adapting_keeps_difference_from_current_dataset():
    stored = load_recipe("randomized", ["mesh=off", "sun.front=0.75"])
    stored = Recipe.model_validate_json(stored.model_dump_json())
    assert adapt_to_stored_recipe(load_recipe("randomized"), stored) == load_recipe("randomized")


def test_recipe_file_without_base_starts_from_randomized(tmp_path):
    (tmp_path / "recipe.yaml").write_text("sun: {soft: 0.1}")
    assert load_recipe(tmp_path / "recipe.yaml") == load_recipe("randomized", ["sun.soft=0.1"])


def test_original_command_reopens_format_1_dataset(tmp_path):
    directory = shutil.copytree(FORMAT_1 / "whole", tmp_path / "whole")
    manifest = earthshine.Dataset(directory).manifest
    options = {"out": directory, "camera": manifest.camera, "frames": 1}
    overrides = ["pose.apparent_size=0.6", "scene.distractors=1"]
    reopened = earthshine.render(FORMAT_1 / "bracket.yaml", overrides=overrides, **options)
    assert reopened.stored_manifest == json.loads((FORMAT_1 / "whole/manifest.json").read_bytes())
    with pytest.raises(earthshine.UserError, match="mesh.chance = 0.0, not 0.2"):
        earthshine.render(
            FORMAT_1 / "bracket.yaml", overrides=[*overrides, "mesh.chance=0.2"], **options
        )

"""How the built-in recipes differ from those that older datasets were rendered with."""

from collections.abc import Sequence
from functools import reduce
from typing import Any

from earthshine.common.settings import Settings, apply_overrides
from earthshine.randomizers.recipe import RECIPES, Recipe, load_recipe

_ADDED_KEYS = (
    *("mesh", "scene.up_axis", "scene.surface_printed", "scene.props", "environment.printed"),
    *("environment.earth.globe", "environment.earth.distant"),
    *("look.sun_only", "look.underexposure", "look.overexposure", "look.overflow", "look.ghost"),
    "look.sun_disc",
)
"""The keys that no dataset of format 1 has."""

_CHANGED_VALUES = {"sun.front": (0.75, 0.6), "scene.upright": (0.5, 0.85), "trace.samples": (2, 1)}
"""The old and the new value of each key that a built-in recipe changed when `mesh` was added."""


def adapt_to_stored_recipe(requested: Recipe, stored: Recipe) -> Recipe:
    """Return `requested` without what the built-in recipes gained after `stored` was written.

    So the command that began a dataset also resumes it. Any other difference remains.
    """
    if "mesh" not in stored.model_fields_set:
        overrides = [
            f"{key}={old}"
            for key, (old, new) in _CHANGED_VALUES.items()
            if (_get_value(stored, key), _get_value(requested, key)) == (old, new)
        ]
        requested = apply_overrides(requested, overrides)
    return _reset_added_keys(requested, stored, [load_recipe(name) for name in RECIPES])


def convert_to_format_1(recipe: Recipe) -> dict[str, Any]:
    """Return the document that the command which gives `recipe` stored in format 1."""
    overrides = [
        f"{key}={old}"
        for key, (old, new) in _CHANGED_VALUES.items()
        if "mesh" in recipe.model_fields_set and _get_value(recipe, key) == new
    ]
    document = apply_overrides(recipe, overrides).model_dump(mode="json")
    for key in _ADDED_KEYS:
        *group_names, name = key.split(".")
        del reduce(dict.__getitem__, group_names, document)[name]
    return document


def _reset_added_keys[S: Settings](requested: S, stored: S, builtins: Sequence[S]) -> S:
    """Reset each key that `stored` lacks, if one of `builtins` has the requested value."""
    updates = {}
    for name in type(requested).model_fields:
        value, stored_value = getattr(requested, name), getattr(stored, name)
        builtin_values = [getattr(builtin, name) for builtin in builtins]
        if name not in stored.model_fields_set:
            updates[name] = stored_value if value in builtin_values else value
        elif isinstance(value, Settings):
            updates[name] = _reset_added_keys(value, stored_value, builtin_values)
    return requested.model_copy(update=updates)


def _get_value(recipe: Recipe, key: str) -> Any:
    return reduce(getattr, key.split("."), recipe)

"""Generates recipe_reference.md from the recipe's types, defaults and field docstrings."""

import ast
import inspect
import re
from itertools import pairwise
from pathlib import Path
from types import NoneType, UnionType
from typing import Annotated, Literal, Union, get_args, get_origin

import yaml

from earthshine.common.settings import Settings
from earthshine.randomizers.distributions import Distribution, GatedDistribution
from earthshine.randomizers.recipe import DEFAULT_RECIPE_NAME, load_recipe

INTRODUCTION = """# Recipe reference

Every key, with its default, which is its value in `randomized`. [Recipes](recipes.md) gives the syntax of a distribution
and of an effect, which is a distribution that is applied with some probability. An effect's limits are those of its `strength`.
`make docs` generates this page from the types in `earthshine/randomizers`."""  # noqa: E501
TABLE_HEADER = "| Key | Type | Default | Limits | Description |\n| --- | --- | --- | --- | --- |"
TYPE_LABELS = {
    Distribution: "distribution",
    GatedDistribution: "effect",
    float: "number",
    int: "integer",
    bool: "boolean",
    str: "path",
    tuple: "vector",
    dict: "mapping",
    Literal: "enum",
    NoneType: "null",
}
UNBOUNDED = 1e9


def read_field_docstrings(cls):
    """Return the docstring of each field of `cls` that has one, including inherited fields."""
    bases = [base for base in cls.__mro__[::-1] if base.__module__.startswith("earthshine")]
    return {
        field.target.id: " ".join(successor.value.value.split())
        for base in bases
        for field, successor in pairwise(ast.parse(inspect.getsource(base)).body[0].body)
        if isinstance(field, ast.AnnAssign) and isinstance(successor, ast.Expr)
    }


def unpack_annotation(annotation):
    """Return the member types and the constraints of a union or `Annotated`, at any nesting."""
    origin, arguments = get_origin(annotation), get_args(annotation)
    if origin is Annotated:
        types, constraints = unpack_annotation(arguments[0])
        for item in arguments[1:]:
            constraints += getattr(item, "metadata", [item])  # a `Field` holds several
        return types, constraints
    if origin in (Union, UnionType):
        types, constraints = zip(*map(unpack_annotation, arguments), strict=True)
        return sum(types, []), sum(constraints, [])
    return [annotation], []


def format_limits(types, constraints):
    """Return the allowed values, from a `Literal`, `require_range` or pydantic's constraints."""
    if get_origin(types[0]) is Literal:
        return ", ".join(f"`{value}`" for value in get_args(types[0]))
    bounds = {}
    for constraint in constraints:
        if validator := getattr(constraint, "func", None):
            closure = inspect.getclosurevars(validator).nonlocals
            bounds |= {"ge": closure["low"], "le": closure["high"]} if "low" in closure else {}
        keys = [key for key in ("ge", "gt", "le") if hasattr(constraint, key)]
        bounds |= {key: getattr(constraint, key) for key in keys}
    if bounds.get("le", UNBOUNDED) < UNBOUNDED:
        return f"{bounds.get('ge', 0):g} to {bounds['le']:g}"
    if "gt" in bounds or 0 < bounds.get("ge", 0) <= 1 / UNBOUNDED:
        return "> 0"
    return f"≥ {bounds['ge']:g}" if bounds else ""


def format_value(value):
    text = yaml.safe_dump([value], default_flow_style=True, sort_keys=False, width=999)
    return re.sub(r"(\d)\.0\b(?!e)", r"\1", text.strip()[1:-1])


def is_group(value):
    return isinstance(value, Settings) and not isinstance(value, GatedDistribution)


def format_table(settings):
    defaults = settings.model_dump(mode="json")
    docstrings = read_field_docstrings(type(settings))
    lines = [TABLE_HEADER]
    for name, field in type(settings).model_fields.items():
        if is_group(getattr(settings, name)):
            continue
        types, constraints = unpack_annotation(field.rebuild_annotation())
        label = " or ".join(TYPE_LABELS[get_origin(member) or member] for member in types)
        default, limits = format_value(defaults[name]), format_limits(types, constraints)
        lines.append(f"| `{name}` | {label} | `{default}` | {limits} | {docstrings[name]} |")
    return "\n".join(lines)


def iter_sections(settings, prefix=""):
    """Yield the heading, description and table of each nested group of `settings`."""
    docstrings = read_field_docstrings(type(settings))
    for name, group in settings:
        if is_group(group):
            presets = ", ".join(f"`{preset}`" for preset in group.PRESETS)
            yield f"## `{prefix}{name}`"
            yield docstrings[name] + (f" Presets: {presets}." if presets else "")
            yield format_table(group)
            yield from iter_sections(group, f"{prefix}{name}.")


def page():
    recipe = load_recipe(DEFAULT_RECIPE_NAME)
    blocks = [INTRODUCTION, *iter_sections(recipe), "## Other keys", format_table(recipe)]
    return "\n\n".join(blocks) + "\n"


if __name__ == "__main__":
    Path(__file__).with_suffix(".md").write_text(page(), encoding="utf-8")

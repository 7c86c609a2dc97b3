"""Typed settings, and how mappings and `KEY=VALUE` overrides become them."""

import difflib
import re
from collections.abc import Sequence
from typing import Any, ClassVar

import yaml
from pydantic import BaseModel, ConfigDict, ValidationError, model_validator

from earthshine.common.errors import UserError
from earthshine.common.yaml_io import build_unique_mapping, parse_yaml


class Settings(BaseModel):
    """An immutable group of settings that rejects unknown keys."""

    model_config = ConfigDict(frozen=True, allow_inf_nan=False, coerce_numbers_to_str=True)

    PRESETS: ClassVar[dict[str, dict[str, Any]]] = {}
    """Named sets of overrides, as in `materials: off`."""

    @classmethod
    def expand_preset(cls, change: Any) -> Any:
        """Return the overrides of the preset that `change` names, or else `change` itself."""
        if not cls.PRESETS or not isinstance(change, str | bool):
            return change
        preset_name = {True: "on", False: "off"}.get(change, change)  # type: ignore[arg-type]
        if preset_name not in cls.PRESETS:
            raise ValueError(f"'{preset_name}' is not one of {', '.join(cls.PRESETS)}")
        return cls.PRESETS[preset_name]

    @model_validator(mode="before")
    @classmethod
    def _reject_unknown_keys(cls, values: Any) -> Any:
        if isinstance(values, dict):
            values = normalize_key_case(values)
            for key in values.keys() - cls.model_fields.keys():
                nearest = difflib.get_close_matches(key, cls.model_fields, n=1, cutoff=0)
                raise ValueError(f"unknown key '{key}'; the nearest is '{nearest[0]}'")
        return values


def normalize_key_case(mapping: dict[Any, Any], source: object = "settings") -> dict[str, Any]:
    """Return `mapping` with lower-case keys. Keys that differ only in case are an error."""
    try:
        return build_unique_mapping([(str(key).lower(), value) for key, value in mapping.items()])
    except ValueError as error:
        raise UserError(f"{source}: {error}, in different letter case; keep one") from error


def as_list[T](value: T | Sequence[T]) -> list[T]:
    """Return a list or tuple as a list, and any other `value` as a list of one."""
    return list(value) if isinstance(value, list | tuple) else [value]  # type: ignore[list-item]


def validate_settings[S: Settings](settings_type: type[S], values: Any, source: object) -> S:
    """Return validated settings, or raise `UserError` for the first error, naming `source`."""
    if isinstance(values, dict):
        values = normalize_key_case(values, source)
    try:
        return settings_type.model_validate(values)
    except ValidationError as error:
        first_error = error.errors()[0]
        key_path = ".".join(map(str, first_error["loc"]))
        message = first_error["msg"].removeprefix("Value error, ")
        if isinstance(first_error["input"], str) and re.fullmatch(
            r"[-+]?\d+,\d+", first_error["input"]
        ):
            message = f"write {first_error['input']} with a decimal point, and no comma"
        raise UserError(": ".join(filter(None, (str(source), key_path, message)))) from error


def merge_settings[S: Settings](settings: S, changes: dict[str, Any], source: object) -> S:
    """Return `settings` with the nested `changes` merged in recursively."""
    fields = {name: getattr(settings, name) for name in type(settings).model_fields}
    for key, change in normalize_key_case(changes, source).items():
        group = fields.get(key)
        location = f"{source}: {key}"
        if isinstance(group, Settings):
            try:
                change = group.expand_preset(change)
            except ValueError as error:
                raise UserError(f"{location}: {error}") from error
            if isinstance(change, dict):
                change = merge_settings(group, change, location)
        fields[key] = change
    return validate_settings(type(settings), fields, source)


def apply_overrides[S: Settings](
    settings: S, assignments: Sequence[str], as_text: bool = False
) -> S:
    """Apply assignments such as `sun.soft=0`, whose values are YAML."""
    for assignment in assignments:
        key, equals, text = assignment.partition("=")
        if not equals:
            raise UserError(f"--set {assignment}: write it as KEY=VALUE")
        try:
            changes = parse_yaml(text, f"--set {key}", as_text)
        except (yaml.YAMLError, ValueError) as error:
            raise UserError(f"--set {assignment}: the value is not valid YAML") from error
        for name in reversed(key.strip().split(".")):
            changes = {name: changes}
        settings = merge_settings(settings, changes, f"--set {assignment}")
    return settings

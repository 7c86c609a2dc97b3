"""The schema of a study file. Field names are the file's keys."""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import (
    Field,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    field_validator,
    model_validator,
)

from earthshine.common.errors import UserError
from earthshine.common.settings import Settings, apply_overrides, validate_settings
from earthshine.common.yaml_io import read_mapping

BUILTIN_STUDY_DIRECTORY = Path(__file__).parent
_BUDGET_KEYS = ("minutes", "steps")


class StageSettings(Settings):
    set: tuple[str, ...] = ()
    """Overrides, as for the command's `--set`."""


class StudyRenderSettings(StageSettings):
    frames: PositiveInt = 2000
    window: int | None = 256
    recipe: str = "randomized"
    seed: NonNegativeInt = 0


class SyntheticTestSetSettings(StudyRenderSettings):
    name: str = ""


class StudyTrainSettings(StageSettings):
    minutes: PositiveFloat | None = 10
    steps: PositiveInt | None = None
    models: tuple[str, ...] = ()
    preset: str | None = None

    @model_validator(mode="before")
    @classmethod
    def _clear_other_budget(cls, fields: Any) -> Any:
        """Make `steps` replace a default or inherited `minutes`, and the reverse."""
        if not isinstance(fields, dict):
            return fields
        unstated = [key for key in _BUDGET_KEYS if key not in map(str.lower, map(str, fields))]
        return fields | dict.fromkeys(unstated) if len(unstated) == 1 else fields


class Variant(Settings):
    render: StudyRenderSettings = StudyRenderSettings()
    train: StudyTrainSettings = StudyTrainSettings()


class StudySettings(Variant):
    target: str | None = None
    camera: str | None = None
    testsets: tuple[str | SyntheticTestSetSettings, ...] = ()
    """Directories, or settings of frames to render."""
    boxes: Literal["detected", "true"] = "detected"
    seeds: Annotated[tuple[NonNegativeInt, ...], Field(min_length=1)] = (0,)
    """Training seeds. Each variant is trained once with each."""
    variants: Annotated[dict[str, Variant], Field(min_length=1)]
    """The first is the baseline."""

    @field_validator("boxes", mode="before")
    @classmethod
    def _convert_boolean_boxes(cls, boxes: Any) -> Any:
        return "true" if boxes is True else boxes

    @field_validator("variants", mode="before")
    @classmethod
    def _normalize_variants(cls, variants: Any) -> Any:
        """Accept a number as a name, and null as an empty variant."""
        if not isinstance(variants, dict):
            return variants
        return {str(name): variant or {} for name, variant in variants.items()}


def merge_stage_settings[S: StageSettings](common: S, specific: S) -> S:
    """Return `common` with the keys that `specific` states. Their `set` lists are concatenated."""
    stated_keys = specific.model_fields_set & type(common).model_fields.keys()
    changes = {key: getattr(specific, key) for key in stated_keys}
    return common.model_copy(update=changes | {"set": common.set + specific.set})


def read_study(source: str | Path, overrides: Sequence[str] = ()) -> tuple[StudySettings, Path]:
    """Return the settings of a file or a built-in study, and the base directory of its paths."""
    path = Path(source)
    if not path.is_file():
        builtin_names = sorted(file.stem for file in BUILTIN_STUDY_DIRECTORY.glob("*.yaml"))
        if str(source) not in builtin_names:
            raise UserError(
                f"{source}: no such file; name a study's YAML, or {', '.join(builtin_names)}"
            )
        path = BUILTIN_STUDY_DIRECTORY / f"{source}.yaml"
    settings = validate_settings(StudySettings, read_mapping(path, "a study"), path)
    for override in overrides:
        settings = _apply_override(settings, override)
    return settings, path.parent


def _apply_override(settings: StudySettings, override: str) -> StudySettings:
    """Apply one assignment. A new `train.minutes` replaces `train.steps`, and the reverse."""
    result = apply_overrides(settings, [override])
    previous_keys = [key for key in _BUDGET_KEYS if getattr(settings.train, key)]
    if len(previous_keys) == 1 and result.train.minutes and result.train.steps:
        train = result.train.model_copy(update=dict.fromkeys(previous_keys))
        return result.model_copy(update={"train": train})
    return result

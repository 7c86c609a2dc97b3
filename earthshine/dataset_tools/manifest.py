"""The schemas of a dataset's JSON files. Field names are stored keys."""

from __future__ import annotations

import logging
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field, NonNegativeInt
from pydantic_core import to_json

from earthshine.common import limits
from earthshine.common.errors import UserError
from earthshine.common.file_io import compute_short_digest
from earthshine.common.migrations import get_current_format
from earthshine.common.settings import Settings
from earthshine.geometry.camera import Camera
from earthshine.randomizers.recipe import Recipe
from earthshine.randomizers.recipe_history import convert_to_format_1

log = logging.getLogger(__name__)

MANIFEST_FILE_NAME = "manifest.json"
FINGERPRINT_KEYS = {"randomizer_fingerprints", "background_fingerprints"}


class Manifest(Settings):
    """manifest.json: everything that decides the content of frame `i`."""

    format: int = get_current_format("dataset")
    targets: Annotated[list[str], Field(min_length=1)]
    """Fingerprints of `targets/0.yaml`, `targets/1.yaml` and so on."""
    camera: Camera
    seed: NonNegativeInt
    window: Annotated[int, Field(ge=16)] | None
    poses: str | None
    """Fingerprint of the given poses, or None if the poses were sampled."""
    randomizers: list[str]
    """The names of the user-defined randomizers."""
    recipe: Recipe
    randomizer_fingerprints: list[str] | None
    """One for each of `randomizers`. None in a dataset of format 1."""
    background_fingerprints: dict[str, str] | None
    """Of each file or directory that `recipe.environment` names, by path. None in format 1."""

    def check_fingerprints(self, stored: Manifest, directory: Path) -> None:
        """Raise `UserError` if randomizers or backgrounds differ from those of `stored`."""
        if stored.randomizer_fingerprints is None or stored.background_fingerprints is None:
            if self.randomizers or self.background_fingerprints:
                log.warning(
                    "%s is of format 1, so changes to its randomizers' code or its background "
                    "files cannot be detected",
                    directory,
                )
            return
        fingerprints = self.randomizer_fingerprints or [], stored.randomizer_fingerprints
        for name, actual, expected in zip(self.randomizers, *fingerprints, strict=True):
            if actual != expected:
                raise UserError(
                    f"{directory} was made with other code or values in the randomizer {name}; "
                    "restore it, or choose another output directory. If it still gives the same "
                    f"frames, set its attribute `fingerprint` to '{expected}'"
                )
        for path, actual in (self.background_fingerprints or {}).items():
            if actual != (expected := stored.background_fingerprints.get(path, "")):
                raise UserError(
                    f"{directory} was made with other background files at {path} ({expected}; "
                    f"now {actual}); restore them, or choose another output directory"
                )

    def compute_format_1_identity(self) -> str:
        """Return the identity of the dataset of format 1 that has the same settings."""
        document = self.model_dump(mode="json", exclude=FINGERPRINT_KEYS)
        return compute_identity(
            document | {"format": 1, "recipe": convert_to_format_1(self.recipe)}
        )


class FrameRequest(Settings):
    """wanted.json: what the latest render command requested."""

    frames: Annotated[int, Field(strict=True, ge=1, le=limits.MAX_FRAMES)]


def compute_identity(stored_manifest: dict[str, Any]) -> str:
    """Return 12 hex digits. They depend on the stored keys alone, not on later settings."""
    return compute_short_digest(to_json(stored_manifest), 12)

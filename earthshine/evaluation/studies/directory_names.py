"""Names of a study's datasets, runs and evaluations, from digests of the settings that make them.

A study resumes by these names, so the digested text is a stored format. It is spelled out here key
by key, and holds no class or field name. Add a new key only where it differs from its default.
"""

import json
import re
from collections.abc import Sequence
from pathlib import Path

from earthshine.common.file_io import compute_short_digest
from earthshine.dataset_tools.annotations import InstanceAnnotation
from earthshine.evaluation.studies.settings import StudyRenderSettings, StudyTrainSettings
from earthshine.geometry.camera import Camera
from earthshine.randomizers.recipe import Recipe
from earthshine.targets.target import Target

_DIGEST_LENGTH = 10
_MAX_VARIANT_NAME_LENGTH = 60


def compute_dataset_name(
    target: Target, camera: Camera, recipe: Recipe, settings: StudyRenderSettings
) -> str:
    """Return 10 hex digits. `recipe` contributes its stored form, as in manifest.json."""
    intrinsics = (
        f"Camera(width={camera.width}, height={camera.height}, fx={camera.fx}, fy={camera.fy}, "
        f"cx={camera.cx}, cy={camera.cy}, distortion={camera.distortion})"
    )
    options = {"frames": settings.frames, "window": settings.window, "seed": settings.seed}
    return _compute_digest(
        f"('{target.fingerprint}', {intrinsics}, {recipe.model_dump_json()!r}, {options})"
    )


def compute_run_name(
    variant_name: str, dataset_name: str, settings: StudyTrainSettings, seed: int
) -> str:
    """Return the variant's name in characters that are safe in a path, and 10 hex digits."""
    budget = {"steps": settings.steps} if settings.steps else {"minutes": settings.minutes}
    options = {"set": settings.set, **budget, "models": settings.models, "preset": settings.preset}
    prefix = re.sub(r"[^A-Za-z0-9]+", "-", variant_name).strip("-")[:_MAX_VARIANT_NAME_LENGTH]
    digest = _compute_digest(f"('{dataset_name}', {options}, {seed})")
    return f"{prefix}-{digest}"


def compute_evaluation_name(
    testset: Path, annotations: Sequence[InstanceAnnotation], boxes: str, columns: Sequence[str]
) -> str:
    """Return a name that changes with the labels, and with the `columns` that are read back."""
    labels = [(label.name, label.body_to_camera.matrix.tolist()) for label in annotations]
    return f"{testset.resolve().name}-{boxes}-{_compute_digest(json.dumps([labels, columns]))}"


def _compute_digest(text: str) -> str:
    return compute_short_digest(text.encode(), _DIGEST_LENGTH)

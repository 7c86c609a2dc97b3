"""The recipe: all settings that determine a dataset's scenes and images."""

from collections.abc import Sequence
from enum import Enum
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from pydantic import Field, NonNegativeInt, PositiveInt, model_validator

from earthshine.common.errors import UserError
from earthshine.common.settings import Settings, apply_overrides, merge_settings, normalize_key_case
from earthshine.common.yaml_io import read_mapping
from earthshine.geometry.camera import Camera
from earthshine.randomizers.environments import EnvironmentRandomizer
from earthshine.randomizers.intrinsics import IntrinsicsRandomizer
from earthshine.randomizers.lights import LightRandomizer, SunRandomizer
from earthshine.randomizers.materials import MaterialRandomizer
from earthshine.randomizers.mesh_perturbation import MeshRandomizer
from earthshine.randomizers.photometric import PhotometricRandomizer
from earthshine.randomizers.poses import PoseRandomizer
from earthshine.randomizers.scenes import SceneRandomizer
from earthshine.randomizers.sequences import SequenceRandomizer

RECIPES = {path.stem: path for path in sorted(Path(__file__).with_name("recipes").glob("*.yaml"))}
DEFAULT_RECIPE_NAME = "randomized"

_SAMPLES_PER_FRAME = 2.4e6
_MIN_LIGHT_FRACTION = 1e-3  # a light that is off must still get its render pass
_MIN_RELIGHTABLE_LIGHT_FRACTION = 0.25  # a fainter light gets so few rays that gain shows noise


class QualityPreset(Enum):
    """Defaults for the `RenderSettings` keys that a recipe leaves as None."""

    TRAINING = {"samples": 4, "denoise": False, "lossy": True, "shard_size": 64, "sky_rows": 32}
    FULL = {"denoise": True, "lossy": False, "shard_size": 1, "sky_rows": 128}

    @classmethod
    def from_window(cls, window_px: int | None) -> "QualityPreset":
        """Return the preset that `--window` selects: a capped region means a training set."""
        return cls.FULL if window_px is None else cls.TRAINING


class RenderSettings(Settings):
    """The recipe's `trace`. A key that is None takes its value from a `QualityPreset`."""

    samples: PositiveInt | None = None
    """The number of samples per pixel. If null, 4 with `--window`, and otherwise 2.4 million
    divided by the render region's pixels, from 3 to 32.
    """
    denoise: bool | None = None
    """Whether frames are denoised: by an edge-avoiding filter if `samples` is 1, and otherwise by
    OpenImageDenoise. If null, they are only without `--window`.
    """
    lossy: bool | None = None
    """Whether radiance is stored as 8-bit JPEG, and not as 16-bit PNG. If null, it is only with
    `--window`. Together with OpenImageDenoise, it renders each light at a quarter or more of the
    brightest.
    """
    shard_size: PositiveInt | None = None
    """The number of frames in a shard. If null, 64 with `--window` and 1 without."""
    sky_rows: Annotated[int, Field(ge=4, le=4096)] | None = None
    """The height of the environment map that lights the scene, in pixels. If null, 32 with
    `--window` and 128 without.
    """
    bounces: NonNegativeInt = 2
    """The maximum number of ray bounces."""
    filter_px: Annotated[float, Field(ge=0.01, le=10)] = 1.5
    """The width of Cycles' pixel reconstruction filter, in pixels."""

    @property
    def uses_guided_filter(self) -> bool:
        return bool(self.denoise) and self.samples == 1

    @property
    def uses_open_image_denoise(self) -> bool:
        return bool(self.denoise) and not self.uses_guided_filter

    @property
    def min_light_fraction(self) -> float:
        """The lowest strength at which a light is rendered, relative to the frame's brightest.

        OpenImageDenoise sees only the sum of the lights, so it needs the frame's own mix. Without
        it, all lights are rendered at full strength. Lossy passes are meant for training, which
        amplifies faint lights.
        """
        if not self.uses_open_image_denoise:
            return 1.0
        return _MIN_RELIGHTABLE_LIGHT_FRACTION if self.lossy else _MIN_LIGHT_FRACTION

    def apply_preset(self, preset: QualityPreset) -> "RenderSettings":
        """Return these settings, with the value of `preset` for each key that is None."""
        return RenderSettings.model_validate(preset.value | self.model_dump(exclude_none=True))

    def get_sample_count(self, region_camera: Camera) -> int:
        """Return the samples per pixel.

        Each doubling gains about 2 dB in a region of any size. So equal budgets give a set of
        frames its highest mean PSNR.
        """
        pixel_count = region_camera.width * region_camera.height
        return self.samples or int(np.clip(round(_SAMPLES_PER_FRAME / pixel_count), 3, 32))


class Recipe(Settings):
    """A stored recipe may lack a key. So a new key's default here leaves frames unchanged, and
    the files in `recipes` enable it.
    """

    pose: PoseRandomizer = PoseRandomizer()
    """The position and attitude of the first instance. `off` is head-on and centred."""
    scene: SceneRandomizer = SceneRandomizer()
    """Further instances, distractors and the ground plane."""
    sequence: SequenceRandomizer = SequenceRandomizer()
    """The motion between the frames of a sequence."""
    mesh: MeshRandomizer = MeshRandomizer()
    """Small changes to the geometry of each instance. Pose and keypoint labels ignore them."""
    materials: MaterialRandomizer = MaterialRandomizer()
    """The material of each part."""
    sun: SunRandomizer = SunRandomizer()
    """The sun's direction and angular size. `off` fixes both. Its intensity is `look.sun`."""
    second_light: LightRandomizer = LightRandomizer()
    """The direction and angular size of a second directional light. `off` removes it."""
    environment: EnvironmentRandomizer = EnvironmentRandomizer()
    """The environment map, which lights the scene and is its background. `off` is uniform grey."""
    lens: IntrinsicsRandomizer = IntrinsicsRandomizer()
    """Per-frame changes to the intrinsics. The camera file's distortion is always applied."""
    look: PhotometricRandomizer = PhotometricRandomizer()
    """The photometric randomization of compositing. `off` is an ideal camera with fixed exposure.
    The signal ranges from 0 to 1, where the sensor saturates.
    """
    augment: dict[str, Any] | str | None = None
    """An albumentations pipeline, as a mapping or as the path that `albumentations.save` wrote."""
    trace: RenderSettings = RenderSettings()
    """The render quality and the storage format."""

    @model_validator(mode="after")
    def _validate_combination(self) -> "Recipe":
        if self.scene.resting and self.sequence.is_tumbling:
            raise ValueError(
                "objects on a ground plane cannot tumble: scene.resting is true and "
                "sequence.tumble_deg_s is not 0; set scene.resting=false"
            )
        if self.look.bits == 16 and self.augment:
            raise ValueError("augment needs 8-bit images, but look.bits is 16; set look.bits=8")
        return self


def load_recipe(source: str | Path | Recipe, overrides: Sequence[str] = ()) -> Recipe:
    """Return a built-in recipe or a YAML file's, with the `KEY=VALUE` `overrides` applied."""
    recipe = (
        source
        if isinstance(source, Recipe)
        else _read_recipe_file(RECIPES.get(str(source), Path(source)))
    )
    return _resolve_file_paths(apply_overrides(recipe, overrides), Path())


def _read_recipe_file(path: Path) -> Recipe:
    changes = read_mapping(path, f"a YAML recipe, or one of {', '.join(RECIPES)}")
    changes = normalize_key_case(changes)
    base = str(changes.pop("base", None) or "").lower()
    if base and base not in RECIPES:
        raise UserError(f"{path}: base: '{base}' is not one of {', '.join(RECIPES)}")
    if not base and path not in RECIPES.values():
        base = DEFAULT_RECIPE_NAME
    recipe = merge_settings(_read_recipe_file(RECIPES[base]) if base else Recipe(), changes, path)
    return _resolve_file_paths(recipe, path.parent)


def _resolve_file_paths(recipe: Recipe, directory: Path) -> Recipe:
    """Return `recipe` with its paths resolved against `directory`, and `augment` read inline."""

    def resolve_paths(settings: Settings, *keys: str) -> dict[str, Any]:
        paths = {key: Path(getattr(settings, key)) for key in keys if getattr(settings, key)}
        return {key: str((directory / path.expanduser()).resolve()) for key, path in paths.items()}

    earth = resolve_paths(recipe.environment.earth, "day_map", "cloud_map")
    environment = resolve_paths(recipe.environment, "panoramas", "photographs") | {"earth": earth}
    changes: dict[str, Any] = {"environment": environment}
    if isinstance(recipe.augment, str):
        path = Path(resolve_paths(recipe, "augment")["augment"])
        changes["augment"] = read_mapping(path, "a pipeline that albumentations.save wrote")
    return merge_settings(recipe, changes, "recipe")

"""Material randomization for each part."""

from dataclasses import replace
from typing import Any

import numpy as np

from earthshine.common.settings import Settings
from earthshine.geometry.array_ops import Array
from earthshine.randomizers.distributions import (
    GatedDistribution,
    NonNegativeDistribution,
    PositiveDistribution,
    Probability,
    UnitIntervalDistribution,
    UnitIntervalGatedDistribution,
    make_constant,
    make_log_uniform,
    make_uniform,
)
from earthshine.randomizers.frame import Material
from earthshine.targets.mesh import PartAppearance
from earthshine.targets.target import Part, Target

_MAX_ALBEDO = 0.95


class MaterialTypeRandomizer(Settings):
    """The distributions of one material type (a `finish` in a target file)."""

    albedo: UnitIntervalDistribution = make_log_uniform(0.03, 0.9)
    """The linear albedo, used when the part's colour does not come from the model."""
    tint: NonNegativeDistribution = make_uniform(0, 0.5)
    """The standard deviation of the log gain of each colour channel. 0 is grey."""
    metallic: UnitIntervalDistribution = make_constant(0)
    """The Metallic input of Blender's Principled BSDF."""
    roughness: UnitIntervalDistribution = make_uniform(0.15, 0.8)
    """The Roughness input of Blender's Principled BSDF."""
    specular: UnitIntervalDistribution = make_uniform(0.1, 0.8)
    """The Specular IOR Level input of Blender's Principled BSDF."""
    crinkle: NonNegativeDistribution = make_constant(0)
    """The gain of a Voronoi texture that perturbs the unit normal. 0 is smooth."""
    folds: NonNegativeDistribution = make_constant(0)
    """The gain of Blender's Magic texture as a perturbation of the unit normal. 0 is smooth."""
    grid_width: UnitIntervalDistribution = make_constant(0)
    """The width of the lines between solar cells, as a fraction of a cell. 0 is no grid."""
    grid_albedo: UnitIntervalDistribution = make_log_uniform(0.05, 0.8)
    """The linear albedo of the lines between solar cells."""
    pattern_size: PositiveDistribution = make_log_uniform(0.02, 0.08)
    """The size of a foil facet or a solar cell, as a fraction of the target's diameter."""
    pattern_stretch: PositiveDistribution = make_uniform(0.65, 1.5)
    """The factor that multiplies `pattern_size`, sampled separately for each axis."""

    def sample(self, rng: np.random.Generator, diameter: float) -> Material:
        color = self.albedo.sample(rng) * _sample_tint(rng, self.tint.sample(rng))
        pattern_size = (
            self.pattern_size.sample(rng) * diameter * self.pattern_stretch.sample_array(rng, 3)
        )
        return Material(
            color=tuple(color.clip(0, _MAX_ALBEDO)),
            textured=False,
            metallic=self.metallic.sample(rng),
            roughness=self.roughness.sample(rng),
            specular=self.specular.sample(rng),
            crinkle=self.crinkle.sample(rng),
            folds=self.folds.sample(rng),
            voronoi=0.0,
            magic=0.0,
            grid_width=self.grid_width.sample(rng),
            grid_albedo=self.grid_albedo.sample(rng),
            pattern_size=tuple(pattern_size),
        )


def _make_fixed_preset(**values: float) -> dict[str, Any]:
    """Return overrides that make every key of a material type constant."""
    defaults = {
        "tint": 0,
        "metallic": 0,
        "specular": 0.5,
        "crinkle": 0,
        "folds": 0,
        "grid_width": 0,
    }
    return defaults | {"grid_albedo": 0.4, "pattern_size": 0.04, "pattern_stretch": 1} | values


class MaterialRandomizer(Settings):
    PRESETS = {
        "off": {
            **{"own_colors": 1, "jitter": 0, "any_finish": 0, "voronoi": "off", "magic": "off"},
            "paint": _make_fixed_preset(albedo=0.5, roughness=0.35),
            "metal": _make_fixed_preset(albedo=0.7, roughness=0.4, metallic=1),
            "foil": _make_fixed_preset(
                albedo=0.6, roughness=0.3, metallic=1, crinkle=0.3, folds=0.2
            ),
            "solar_cells": _make_fixed_preset(albedo=0.03, roughness=0.25, grid_width=0.06),
        }
    }

    own_colors: Probability = 0.5
    """The probability that an instance has the colours and textures of its target file and mesh."""
    jitter: NonNegativeDistribution = make_uniform(0, 0.2)
    """The standard deviation of the log gain applied to each channel of the model's colours."""
    any_finish: Probability = 0.45
    """The probability that a part whose `finish` is `any` becomes metal or foil, and not paint."""
    voronoi: UnitIntervalGatedDistribution = GatedDistribution(
        chance=0.08, strength=make_uniform(0.2, 1)
    )
    """The weight with which Blender's Voronoi texture multiplies a part's colour."""
    magic: UnitIntervalGatedDistribution = GatedDistribution(
        chance=0.08, strength=make_uniform(0.2, 1)
    )
    """The weight with which Blender's Magic texture multiplies a part's colour."""
    paint: MaterialTypeRandomizer = MaterialTypeRandomizer()
    """The material type of painted, non-metallic parts."""
    metal: MaterialTypeRandomizer = MaterialTypeRandomizer(
        albedo=make_log_uniform(0.1, 0.9),
        metallic=make_uniform(0.5, 1),
        roughness=make_uniform(0.2, 0.6),
    )
    """The material type of bare metal."""
    foil: MaterialTypeRandomizer = MaterialTypeRandomizer(
        albedo=make_log_uniform(0.1, 0.9),
        metallic=make_uniform(0.6, 1),
        roughness=make_uniform(0.2, 0.5),
        crinkle=make_log_uniform(0.05, 0.5),
        folds=make_log_uniform(0.03, 0.4),
        pattern_size=make_log_uniform(0.012, 0.06),
    )
    """The material type of crinkled multi-layer insulation."""
    solar_cells: MaterialTypeRandomizer = MaterialTypeRandomizer(
        albedo=make_log_uniform(0.01, 0.2),
        roughness=make_uniform(0.1, 0.5),
        grid_width=make_uniform(0.03, 0.15),
    )
    """The material type of solar panels: dark cells in a grid."""

    def sample(self, rng: np.random.Generator, target: Target) -> tuple[Material, ...]:
        use_model_colors = rng.random() < self.own_colors
        return tuple(
            self._sample_part_material(
                rng, part, appearance, use_model_colors, target.mesh.diameter
            )
            for part, appearance in zip(target.parts, target.mesh.appearances, strict=True)
        )

    def sample_distractor_material(self, rng: np.random.Generator, diameter: float) -> Material:
        """Return a material that is more saturated and patterned than a part's, like packaging."""
        material = self._sample_part_material(rng, Part(), PartAppearance(), False, 3 * diameter)
        color = (_sample_tint(rng, 0.6) * material.color).clip(0, _MAX_ALBEDO)
        voronoi, magic = rng.uniform(-1, 1, 2).clip(0).tolist()
        return replace(material, color=tuple(color), voronoi=voronoi, magic=magic)

    def _sample_part_material(
        self,
        rng: np.random.Generator,
        part: Part,
        appearance: PartAppearance,
        use_model_colors: bool,
        diameter: float,
    ) -> Material:
        textured = use_model_colors and appearance.is_textured and not part.color
        reflective_type = rng.choice(["metal", "metal", "foil"])
        # A textured part stays paint, because metallic reflections would hide its texture.
        sampled_type = (
            reflective_type if rng.random() < self.any_finish and not textured else "paint"
        )
        randomizer: MaterialTypeRandomizer = getattr(
            self, sampled_type if part.finish == "any" else part.finish
        )
        material = randomizer.sample(rng, diameter)
        material = replace(material, voronoi=self.voronoi.sample(rng), magic=self.magic.sample(rng))
        jitter = _sample_tint(rng, self.jitter.sample(rng))
        color = part.color or appearance.color
        if textured:
            tint = jitter if color is None else jitter * color
            return replace(material, color=tuple(tint), textured=True, grid_width=0.0)
        if use_model_colors and color is not None:
            return replace(material, color=tuple((jitter * color).clip(0, _MAX_ALBEDO)))
        return material


def _sample_tint(rng: np.random.Generator, sigma: float) -> Array:
    """Return log-normal RGB gains (3,)."""
    return np.exp(sigma * rng.normal(size=3))

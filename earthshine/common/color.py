"""The sRGB transfer function (IEC 61966-2-1) on arrays with values in [0, 1]; random colors."""

import colorsys
from typing import Any

import numpy as np
from numpy.typing import NDArray

_COMMON_HUES = (0, 0, 0.07, 0.14, 0.33, 0.56, 0.63, 0.9)  # mostly red to yellow, and blue


def convert_srgb_to_linear(srgb: NDArray[Any]) -> NDArray[Any]:
    return np.where(srgb < 0.04045, srgb / 12.92, ((srgb + 0.055) / 1.055) ** 2.4)


def convert_linear_to_srgb(linear: NDArray[Any]) -> NDArray[Any]:
    return np.where(linear < 0.0031308, linear * 12.92, 1.055 * linear ** (1 / 2.4) - 0.055)


def sample_everyday_color(rng: np.random.Generator) -> tuple[float, float, float]:
    """Return sRGB from 0 to 1: near black, near white, muted or saturated."""
    saturation_range, value_range = (
        ((0, 0.4), (0.05, 0.3)),
        ((0, 0.12), (0.7, 0.95)),
        ((0, 0.5), (0.25, 0.8)),
        ((0.5, 1), (0.3, 0.95)),
    )[rng.choice(4, p=(0.22, 0.2, 0.2, 0.38))]
    hue = (rng.choice(_COMMON_HUES) + rng.normal(0, 0.04)) % 1
    return colorsys.hsv_to_rgb(hue, rng.uniform(*saturation_range), rng.uniform(*value_range))

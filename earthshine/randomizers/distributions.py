"""The value types of a recipe: constants, distributions and gated distributions."""

from typing import Annotated, Any, Literal

import numpy as np
from pydantic import AfterValidator, BaseModel, ConfigDict, Field, model_serializer, model_validator
from scipy.special import ndtr, ndtri

from earthshine.common.settings import Settings
from earthshine.geometry.array_ops import Array

_EXPECTED_SYNTAX = (
    "a number, {uniform: [low, high]}, {log_uniform: [low, high]}, {normal: [mean, sigma]} "
    "or {choice: [a, b, ...]}"
)
_TRUNCATION_SIGMAS = 3  # a normal distribution is truncated here, so that its range can be checked


class Distribution(BaseModel):
    """A scalar distribution, written as a constant (`0.5`) or a mapping (`{uniform: [0, 1]}`)."""

    model_config = ConfigDict(frozen=True, allow_inf_nan=False)

    kind: Literal["uniform", "log_uniform", "normal", "choice"]
    numbers: tuple[float, ...]

    @property
    def low(self) -> float:
        return float(self._evaluate_quantile(np.array(0.0)))

    @property
    def high(self) -> float:
        return float(self._evaluate_quantile(np.array(1.0)))

    def sample(self, rng: np.random.Generator) -> float:
        return float(self.sample_array(rng, ()))

    def sample_array(self, rng: np.random.Generator, shape: int | tuple[int, ...]) -> Array:
        # A constant also consumes random numbers, so fixing one value changes no other.
        return self._evaluate_quantile(rng.random(shape))

    def sample_count(self, rng: np.random.Generator) -> int:
        """Return an integer. In a uniform range, both ends are as likely as any other value."""
        if self.kind == "uniform":
            return int(rng.integers(round(self.low), round(self.high) + 1))
        return round(self.sample(rng))

    def _evaluate_quantile(self, quantile: Array) -> Array:
        if self.kind == "choice":
            return np.sort(self.numbers).take(np.int64(quantile * len(self.numbers)), mode="clip")
        first, second = self.numbers
        if self.kind == "normal":
            tail = ndtr(-_TRUNCATION_SIGMAS)
            return first + second * ndtri(tail + quantile * (1 - 2 * tail)).round(9)
        if self.kind == "log_uniform":
            return np.minimum(first * (second / first) ** quantile, second)
        return np.minimum(first + (second - first) * quantile, second)

    @model_validator(mode="before")
    @classmethod
    def _parse_document(cls, document: Any) -> Any:
        match list(document.items()) if isinstance(document, dict) else document:
            case bool():
                raise ValueError(f"got {document}, but this key has no on or off; give a number")
            case int() | float() | str():
                return {"kind": "choice", "numbers": [document]}
            case [("uniform" | "log_uniform" | "normal" as kind, [_, _] as numbers)]:
                return {"kind": kind, "numbers": numbers}
            case [("choice", [_, *_] as numbers)]:
                return {"kind": "choice", "numbers": numbers}
        raise ValueError(f"got {document!r}; write {_EXPECTED_SYNTAX}")

    @model_validator(mode="after")
    def _validate_parameters(self) -> "Distribution":
        if self.kind == "log_uniform" and self.numbers[0] <= 0:
            raise ValueError(f"log_uniform needs low > 0, got {self.numbers[0]:g}")
        if self.kind == "normal" and self.numbers[1] < 0:
            raise ValueError(f"normal needs sigma >= 0, got {self.numbers[1]:g}")
        if "uniform" in self.kind and self.numbers[0] > self.numbers[1]:
            raise ValueError(f"{self.kind} needs low <= high, got {list(self.numbers)}")
        return self

    @model_serializer
    def _to_document(self) -> Any:
        return self.numbers[0] if len(self.numbers) == 1 else {self.kind: list(self.numbers)}


def require_range(low: float, high: float) -> AfterValidator:
    """Return a validator that rejects a (gated) distribution whose support exceeds the range."""

    def check_support(value: Any) -> Any:
        distribution = getattr(value, "strength", value)
        if not low <= distribution.low <= distribution.high <= high:
            raise ValueError(
                f"the values range from {distribution.low:g} to {distribution.high:g}, "
                f"but must be within {low:g} to {high:g}"
            )
        return value

    return AfterValidator(check_support)


Probability = Annotated[float, Field(ge=0, le=1)]
UnitIntervalDistribution = Annotated[Distribution, require_range(0, 1)]
NonNegativeDistribution = Annotated[Distribution, require_range(0, 1e9)]
PositiveDistribution = Annotated[Distribution, require_range(1e-9, 1e9)]


class GatedDistribution(Settings):
    """An effect that is applied with some probability, at a sampled magnitude."""

    PRESETS = {"off": {"chance": 0}, "on": {"chance": 1}}

    chance: Probability = 1.0
    """The probability that the effect is applied."""
    strength: NonNegativeDistribution
    """The effect's magnitude when it is applied."""

    @classmethod
    def expand_preset(cls, change: Any) -> Any:
        """Interpret a constant or a distribution as the `strength`, with a `chance` of 1."""
        try:
            return {"chance": 1, "strength": Distribution.model_validate(change)}
        except ValueError:
            return super().expand_preset(change)

    def sample(self, rng: np.random.Generator) -> float:
        return float(self.sample_array(rng, ()))

    def sample_array(self, rng: np.random.Generator, shape: int | tuple[int, ...]) -> Array:
        """Return magnitudes of the given `shape`, with 0 where the effect is not applied."""
        return (rng.random(shape) < self.chance) * self.strength.sample_array(rng, shape)


UnitIntervalGatedDistribution = Annotated[GatedDistribution, require_range(0, 1)]


def make_constant(value: float) -> Distribution:
    return Distribution.model_validate(value)


def make_uniform(low: float, high: float) -> Distribution:
    return Distribution.model_validate({"uniform": [low, high]})


def make_log_uniform(low: float, high: float) -> Distribution:
    return Distribution.model_validate({"log_uniform": [low, high]})

"""A training's budget, in minutes or optimizer steps, and the schedule that follows from it."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from numbers import Integral
from time import monotonic

from earthshine.common.errors import UserError

DEFAULT_MINUTES = 30
_VALIDATION_COUNT = 5
_MAX_STEPS_PER_EPOCH = 250
_WARMUP_FRACTION = 0.04
_DECAY_FRACTION = 0.7
_EARLY_PHASE_FRACTION = 0.65


@dataclass(frozen=True)
class Budget:
    """The length of a training. With `steps`, `minutes` is infinite and time changes no weight."""

    minutes: float = math.inf
    steps: int | None = None

    @classmethod
    def from_options(cls, minutes: float | None, steps: int | None) -> Budget:
        """Validate `--minutes` and `--steps`, of which at most one may be given."""
        if steps is None:
            minutes = DEFAULT_MINUTES if minutes is None else minutes
            if not 0 < minutes < math.inf:
                raise UserError(f"--minutes {minutes}: give a time above 0")
            return cls(minutes)
        if minutes is not None:
            raise UserError(f"--minutes {minutes:g} and --steps {steps}: give only one of them")
        if not isinstance(steps, Integral) or steps < 1:
            raise UserError(f"--steps {steps}: give an integer of 1 or more")
        return cls(steps=int(steps))

    def to_record(self) -> dict[str, float]:
        """Return the budget's entry in `run.json`."""
        return {"minutes": self.minutes} if self.steps is None else {"steps": self.steps}

    def split(self, weights: Mapping[str, float]) -> dict[str, Budget]:
        """Return a budget for each network, in proportion to `weights`. They sum to this one."""
        total_weight = sum(weights.values())
        if self.steps is None:
            return {name: Budget(self.minutes * weights[name] / total_weight) for name in weights}
        if self.steps < len(weights):
            raise UserError(
                f"--steps {self.steps}: give at least {len(weights)}, one for each network"
            )
        budgets, remaining_steps = {}, self.steps
        for index, (name, weight) in enumerate(weights.items(), start=1):
            max_steps = remaining_steps - (len(weights) - index)
            steps = min(max(1, round(remaining_steps * weight / total_weight)), max_steps)
            budgets[name] = Budget(steps=steps)
            remaining_steps -= steps
            total_weight -= weight
        return budgets


UNLIMITED_BUDGET = Budget()


class TimeSchedule:
    """Tracks a budget, and splits it into epochs. Each epoch ends with a checkpoint."""

    def __init__(self, budget: Budget, broadcast_value: Callable[[float], float]) -> None:
        """`broadcast_value` gives all ranks one time, so that they share a rate and a last step."""
        self._step_budget = budget.steps
        self._budget_seconds = 60 * budget.minutes
        self._broadcast_value = broadcast_value
        min_epochs = budget.minutes if budget.steps is None else budget.steps / _MAX_STEPS_PER_EPOCH
        epoch_count = _VALIDATION_COUNT * math.ceil(min_epochs / _VALIDATION_COUNT)
        self.epoch_count = min(epoch_count, budget.steps or epoch_count)  # no epoch is empty
        self.epochs_per_validation = math.ceil(self.epoch_count / _VALIDATION_COUNT)
        self.batch_count = 0
        """Batches drawn, which is one more than the steps taken while Lightning prefetches."""
        self.elapsed_seconds = 0.0
        self.restart_timer()

    def restart_timer(self) -> None:
        """Count on from `elapsed_seconds`, without the time since it was last updated."""
        self._start_time = monotonic() - self.elapsed_seconds

    def record_batch(self) -> None:
        self.batch_count += 1
        self.elapsed_seconds = monotonic() - self._start_time
        if self._step_budget is None:  # otherwise time decides nothing, and ranks need not wait
            self.elapsed_seconds = self._broadcast_value(self.elapsed_seconds)

    @property
    def progress(self) -> float:
        """The fraction of the budget that is spent."""
        return self._compute_progress(self.batch_count)

    @property
    def is_early(self) -> bool:
        """Whether training still uses the smaller crops of `early_scale`."""
        return self.progress < _EARLY_PHASE_FRACTION

    def is_epoch_complete(self, epoch_index: int) -> bool:
        return self.progress >= (epoch_index + 1) / self.epoch_count

    def compute_rate_factor(self, step_index: int) -> float:
        """Return the learning rate's factor: a short warm-up, a plateau, then linearly to 0."""
        progress = self._compute_progress(step_index)
        return max(
            0.0, min(0.02 + progress / _WARMUP_FRACTION, 1.0, (1 - progress) / _DECAY_FRACTION)
        )

    def _compute_progress(self, step_count: int) -> float:
        if self._step_budget is None:
            return self.elapsed_seconds / self._budget_seconds
        return step_count / self._step_budget

"""The boxes that may hold an instance, and the order in which the solver tries them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from earthshine.geometry.array_ops import Array
from earthshine.methods.results import Detection, Estimate
from earthshine.methods.search import Region, Search


@dataclass(eq=False)
class Candidate:
    search: Search
    box: Array
    box_scales: list[float]
    """Those at which the solver has yet to try the box. Empty once no retry can help."""
    detection: Detection | None = None
    """None if the caller gave the box."""
    attempts: list[Estimate] = field(default_factory=list)

    @property
    def best_estimate(self) -> Estimate:
        return max(self.attempts, key=lambda estimate: estimate.confidence)

    @property
    def has_failed(self) -> bool:
        return bool(self.attempts) and not self.best_estimate.is_accepted

    @property
    def priority(self) -> float:
        return (self.detection.score if self.detection else 1) / (1 + len(self.attempts))

    def pop_region(self) -> Region:
        """Return the box at its next scale, about its center."""
        center = self.box.mean(axis=0)
        return Region(self.search, center + self.box_scales.pop(0) * (self.box - center))


def select_next_candidates(candidates: Mapping[Search, Sequence[Candidate]]) -> list[Candidate]:
    """Return the candidate with the highest priority of each pending search that has one to try."""
    untried = (
        [item for item in items if item.box_scales]
        for search, items in candidates.items()
        if search.is_pending
    )
    return [max(items, key=lambda item: item.priority) for items in untried if items]

"""Which images and instances of a BOP split count in a score: BOP calls them targets."""

import logging
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

from earthshine.common.errors import wrap_parse_errors
from earthshine.common.yaml_io import parse_json
from earthshine.dataset_tools.formats.bop_layout import get_split_kind

log = logging.getLogger(__name__)

MIN_VISIBLE_FRACTION = 0.1

ImageId = tuple[int, int]
"""`scene_id` and `im_id`."""


@dataclass(frozen=True)
class TargetList:
    path: Path
    images: dict[ImageId, dict[int, int]]
    """For each listed image, `inst_count` by object id. Empty if the file lists only images."""

    @property
    def has_counts(self) -> bool:
        return bool(next(iter(self.images.values())))

    def warn_of_absent(self, present: Collection[ImageId], scene_id: int | None) -> None:
        """Log the listed images that are not `present`; with a `scene_id`, of that scene only."""
        listed = [image for image in self.images if scene_id in (None, image[0])]
        if absent := [image for image in listed if image not in present]:
            log.warning(
                "%d of the %d images that %s lists have no labels here, first image %d of scene "
                "%d, so this score is not that of the whole benchmark",
                *(len(absent), len(listed), self.path, absent[0][1], absent[0][0]),
            )


def find_target_list(split: Path) -> TargetList | None:
    """Return the split's list for 6D localization (2019), or else that for 6D detection (2024)."""
    for year in (19, 24):
        path = split.parent / f"{get_split_kind(split)}_targets_bop{year}.json"
        if path.is_file():
            return _read_target_list(path, path.stat().st_mtime_ns)
    return None


@lru_cache(maxsize=1)
def _read_target_list(path: Path, mtime_ns: int) -> TargetList:
    images: dict[ImageId, dict[int, int]] = {}
    with wrap_parse_errors(path, "a BOP targets file: a list of scene_id and im_id"):
        for entry in parse_json(path.read_bytes()):
            counts = images.setdefault((int(entry["scene_id"]), int(entry["im_id"])), {})
            if "inst_count" in entry:
                counts[int(entry["obj_id"])] = int(entry["inst_count"])
        if not images:
            raise ValueError("it lists no image")
    return TargetList(path, images)


def select_instances(visible_fractions: Sequence[float], listed_count: int | None) -> list[int]:
    """Return the indices of the instances that count, of one object in one image.

    They are the `listed_count` most visible, or without a count those at least 10% visible.
    """
    indices = range(len(visible_fractions))
    if listed_count is None:
        return [index for index in indices if visible_fractions[index] >= MIN_VISIBLE_FRACTION]
    return sorted(indices, key=visible_fractions.__getitem__, reverse=True)[:listed_count]

"""Upgrades of stored documents from older formats. Files on disk are never rewritten.

To change a format, append a function to its kind's list in `_MIGRATIONS`, and add a stored
fixture beside `tests/data/format_1`. A new setting with a default needs neither.
"""

from collections.abc import Callable
from pathlib import Path
from typing import Any, Literal

from earthshine.common.errors import UserError

Document = dict[str, Any]
DocumentKind = Literal["dataset", "run", "calibration", "appearance", "target"]

_MAX_FORMAT_1_COVARIANCE_SCALE = 1000  # a valid fit gives about 10
_FORMAT_1_INFERENCE_SETTINGS = {
    "pose_pass_budget": 144,
    "shared_pass_budget": 0,
    "tile_divisions": [[1, 2], [4], [8]],
    "tile_overlap": 0.2,
    "detection_roll_counts": [1, 4],
    "confident_detection_score": 0.7,
    "immediate_detection_score": 0,
    "recrop_roll_count": 10,
    "pool_passes": False,
}
"""Those that differ from the defaults."""


class NewerFormatError(UserError):
    """The document was written by a later version, and is not damaged."""


def _upgrade_dataset_1(manifest: Document) -> Document:
    """Format 2 adds checksums.json, and fingerprints that are unknown for format 1."""
    return manifest | {"randomizer_fingerprints": None, "background_fingerprints": None}


def _upgrade_run_1(record: Document) -> Document:
    """Format 2 adds checksums.json, and stores the inference settings, which were constants."""
    return {"inference": _FORMAT_1_INFERENCE_SETTINGS} | record


def _upgrade_calibration_1(calibration: Document) -> Document:
    """Format 1 was fitted at these crop margins, and did not mark a failed fit."""
    failure = "" if calibration["frames"] else "it was calibrated on 0 images"
    if (scale := calibration["covariance_scale"]) > _MAX_FORMAT_1_COVARIANCE_SCALE:
        failure = f"wrong poses inflated its covariance_scale to {scale:.0f}"
    return {"recrop_margins": [1.08, 1.16], "failure": failure} | calibration


def _upgrade_appearance_1(appearance: Document) -> Document:
    """Format 1 was the bare list, which the reader passes as `samples`."""
    return appearance | {"ranges": None}


_MIGRATIONS: dict[DocumentKind, list[Callable[[Document], Document]]] = {
    "dataset": [_upgrade_dataset_1],
    "run": [_upgrade_run_1],
    "calibration": [_upgrade_calibration_1],
    "appearance": [_upgrade_appearance_1],
    "target": [],
}
"""Entry `i` of a list upgrades format `i + 1` to format `i + 2`."""


def get_current_format(kind: DocumentKind) -> int:
    return len(_MIGRATIONS[kind]) + 1


def upgrade_document(kind: DocumentKind, document: Document, path: Path) -> Document:
    """Return `document`, which was read from `path`, in the current format.

    A document with no `format` key is of format 1. Raises `NewerFormatError` for a later format,
    and `ValueError` for a `format` that is not a positive integer.
    """
    stored_format, current_format = document.get("format", 1), get_current_format(kind)
    if type(stored_format) is not int or stored_format < 1:
        raise ValueError(f"format is {stored_format!r}, not a positive integer")
    if stored_format > current_format:
        raise NewerFormatError(
            f"{path}: {kind} format {stored_format} is newer than format {current_format}, "
            "which this version reads; upgrade Earthshine"
        )
    for migrate in _MIGRATIONS[kind][stored_format - 1 :]:
        document = migrate(document)
    return document | {"format": current_format}

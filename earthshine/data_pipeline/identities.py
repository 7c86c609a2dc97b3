"""How run.json identifies its datasets. An identity is unchanged by moving the dataset."""

from earthshine.common.file_io import compute_short_digest
from earthshine.dataset_tools.dataset import Dataset
from earthshine.geometry.array_ops import Array

_DIGEST_LENGTH = 12


def compute_rendered_identity(dataset: Dataset) -> str:
    return f"{len(dataset)} frames of {dataset.identity}"


def compute_image_identity(poses: Array) -> str:
    """Return the identity of labeled images, from their `body_to_camera` (N, 4, 4)."""
    return f"{len(poses)} instances of {compute_short_digest(poses.tobytes(), _DIGEST_LENGTH)}"


def is_image_identity(identity: str) -> bool:
    return " instances of " in identity

"""Upper bounds on input sizes: far above any real job, but low enough to bound memory use."""

from pathlib import Path

from earthshine.common.errors import UserError

MAX_TRIANGLES = 10_000_000
MAX_COORDINATE = 10**12
"""The magnitude of a vertex coordinate, in its file's units."""
IMPORT_TIMEOUT_S = 900
"""The timeout for Blender to import one model."""
MAX_KEYPOINTS = 1000
MAX_SYMMETRIES = 360
MAX_IMAGE_SIDE_PX = 32_768
MAX_PIXELS = 150_000_000
MAX_FRAMES = 10_000_000
MAX_NESTING_DEPTH = 32
MAX_YAML_VALUES = 1_000_000
MAX_SETTINGS_BYTES = 16 * 2**20
"""Of a camera, keypoint, recipe, study or target file."""
MAX_DATA_BYTES = 2**30
"""Of a mesh, or a file of poses or predictions."""


def require_within_limit(limit: int, count: float, unit: str, source: object, remedy: str) -> None:
    if count > limit:
        raise UserError(f"{source} has over {limit:,} {unit}, which is the limit; {remedy}")


def require_triangle_count(count: int, path: Path) -> None:
    require_within_limit(MAX_TRIANGLES, count, "triangles", path, "simplify the mesh")


def require_max_file_size(limit: int, path: Path) -> None:
    require_within_limit(
        limit, path.stat().st_size, "bytes", path, "check that it is the right file"
    )


def read_bytes_within_limit(limit: int, path: Path) -> bytes:
    require_max_file_size(limit, path)
    return path.read_bytes()

"""The overlays of `predict`: one image for each input image, in the `--overlays` directory."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from earthshine.common.errors import UserError
from earthshine.common.outputs import TreeClaim, claim_file_tree
from earthshine.dataset_tools.input_listing import OVERLAY_SUFFIX
from earthshine.geometry.array_ops import Array
from earthshine.geometry.camera import Camera
from earthshine.imaging.image_io import read_image, write_image
from earthshine.imaging.overlay import OVERLAY_SIDE_PX
from earthshine.inference.visualization import draw_estimates
from earthshine.methods.results import Estimate
from earthshine.targets.target import Target


class OverlayImages:
    def __init__(self, claim: TreeClaim) -> None:
        self._claim = claim

    def get_path(self, image_name: str) -> Path:
        return self._claim.directory / _get_overlay_name(image_name)

    def write_overlay(
        self,
        image_name: str,
        image: Array,
        camera: Camera,
        estimates: Sequence[tuple[Target, Estimate]],
    ) -> None:
        staging = self._claim.staging_directory / "image"
        write_image(
            staging / _get_overlay_name(image_name), draw_estimates(image, camera, estimates)
        )
        self._claim.publish_directory(staging)


@contextmanager
def open_overlays(directory: Path, image_names: Iterable[str]) -> Iterator[OverlayImages]:
    """Claim `directory`, and check now that the overlays of `image_names` may be written."""
    with claim_file_tree("predict", directory, _is_overlay) as claim:
        claim.check_files(map(_get_overlay_name, image_names))
        yield OverlayImages(claim)


def _get_overlay_name(image_name: str) -> str:
    """Return a relative path. `image_name` may be absolute or contain `..`."""
    parts = [part.replace("..", "__") for part in image_name.split("/") if part]
    return f"{'/'.join(parts)}{OVERLAY_SUFFIX}"


def _is_overlay(path: Path) -> bool:
    try:
        return read_image(path).shape[0] == OVERLAY_SIDE_PX
    except UserError:
        return False

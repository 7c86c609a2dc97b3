"""The registry of dataset readers, which selects one by a path's layout."""

from pathlib import Path

from earthshine.common.errors import UserError
from earthshine.dataset_tools.annotations import InstanceAnnotation, list_instances
from earthshine.dataset_tools.dataset import Dataset, open_dataset
from earthshine.dataset_tools.formats.bop_reader import BopReader
from earthshine.dataset_tools.formats.pose_csv import PoseCsvReader
from earthshine.dataset_tools.formats.protocols import DatasetReader
from earthshine.dataset_tools.formats.rendered import RenderedReader
from earthshine.dataset_tools.formats.speed import SpeedReader
from earthshine.geometry.camera import Camera
from earthshine.geometry.camera_io import load_camera
from earthshine.targets.target import Target

READERS: tuple[type[DatasetReader], ...] = (RenderedReader, BopReader, SpeedReader, PoseCsvReader)
"""In order of precedence: the first whose layout matches is used."""


def open_reader(source: str | Path | Dataset, incomplete: bool = False) -> DatasetReader:
    """Return the reader of `source`. `incomplete` accepts a render that has not finished."""
    reader = RenderedReader(source) if isinstance(source, Dataset) else _create_reader(Path(source))
    if reader.rendered_dataset is not None:
        open_dataset(reader.rendered_dataset, incomplete)
    return reader


def read_dataset_targets(source: str | Path | Dataset) -> list[Target]:
    """Return the targets whose meshes the dataset holds."""
    return open_reader(source, incomplete=True).read_targets()


def open_testset(
    path: Path, target: Target | None, camera: str | Path | Camera | None, incomplete: bool = False
) -> list[InstanceAnnotation]:
    """Return the scored instances of one target. None stands for the dataset's only or first."""
    reader = open_reader(path, incomplete)
    targets = [target] if target else []
    samples = reader.read_samples(targets, "test", load_camera(camera) if camera else None)
    return list_instances(samples, 0)


def _create_reader(path: Path) -> DatasetReader:
    for reader_type in READERS:
        if reader_type.matches_layout(path):
            return reader_type(path)
    raise UserError(
        f"{path} is not a dataset; name one that `earthshine render` made, a BOP or SPEED "
        "directory, or a directory of images with a CSV of poses"
    )

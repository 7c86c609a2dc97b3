"""The registry of dataset writers, by the name that `convert --to` takes."""

from earthshine.dataset_tools.formats.bop_writer import BopWriter
from earthshine.dataset_tools.formats.coco import CocoWriter
from earthshine.dataset_tools.formats.protocols import DatasetWriter
from earthshine.dataset_tools.formats.speed_writer import SpeedWriter
from earthshine.dataset_tools.formats.yolo import YoloWriter

WRITERS: dict[str, DatasetWriter] = {
    "bop": BopWriter(),
    "coco": CocoWriter(),
    "yolo": YoloWriter(),
    "speed": SpeedWriter(),
}

"""A trained network behind one batched interface, whichever backend executes it."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from earthshine.geometry.array_ops import Array
from earthshine.geometry.camera import Camera
from earthshine.geometry.crop_camera import CropCameras
from earthshine.imaging.resample import extract_crops
from earthshine.methods.inference_settings import TILES_PER_REQUEST

NetworkOutputs = dict[str, Array]
"""A network's outputs by name. The first axis of each is the crop."""

ForwardFunction = Callable[[Array, Array], NetworkOutputs]
"""Maps crops (B, C, S, S) and their target indices (B,) to outputs."""


class CropRequest(NamedTuple):
    """Crops of one image to run a network on."""

    image: Array
    camera: Camera
    crops: CropCameras
    target_index: int = 0
    """The target to look for. Networks whose outputs have a target axis ignore it."""

    @property
    def crop_count(self) -> int:
        return len(self.crops.focal)


@dataclass(frozen=True)
class ModelRunner:
    name: str
    """As in `--model`."""
    settings: Mapping[str, Any]
    forward: ForwardFunction
    max_batch_size: int = TILES_PER_REQUEST

    @property
    def size(self) -> int:
        """The side of an input crop, in pixels."""
        return int(self.settings["crop"])

    @property
    def channels(self) -> int:
        return 3 if self.settings["color"] else 1

    def run_on_crops(self, requests: Sequence[CropRequest]) -> list[NetworkOutputs]:
        """Return the float64 outputs for each request. Requests share forward calls."""
        batches = _group_into_batches(requests, self.max_batch_size)
        return [outputs for batch in batches for outputs in self._run_batch(batch)]

    def _run_batch(self, requests: Sequence[CropRequest]) -> list[NetworkOutputs]:
        crop_images = [
            extract_crops(request.image, request.camera, request.crops, self.channels)
            for request in requests
        ]
        crop_counts = [request.crop_count for request in requests]
        target_indices = np.array([request.target_index for request in requests], np.int64)
        outputs = self.forward(np.concatenate(crop_images), target_indices.repeat(crop_counts))
        return [
            {name: values[end - count : end].astype(float) for name, values in outputs.items()}
            for end, count in zip(np.cumsum(crop_counts), crop_counts, strict=True)
        ]


def _group_into_batches(
    requests: Sequence[CropRequest], max_batch_size: int
) -> Iterator[list[CropRequest]]:
    """Yield consecutive requests with at most `max_batch_size` crops. No request is split."""
    batch: list[CropRequest] = []
    for request in requests:
        if batch and sum(item.crop_count for item in [*batch, request]) > max_batch_size:
            yield batch
            batch = []
        batch.append(request)
    if batch:
        yield batch

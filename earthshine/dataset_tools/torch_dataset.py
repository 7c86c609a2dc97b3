"""Composited frames as a torch `Dataset`, for an external training loop."""

from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from earthshine.common.errors import UserError
from earthshine.dataset_tools.dataset import Dataset, open_dataset
from earthshine.dataset_tools.frame_compositing import finish
from earthshine.dataset_tools.labeled_image import LabeledImage
from earthshine.dataset_tools.splits import SPLITS, get_frame_split
from earthshine.imaging.image_io import to_float_image


class Frames(torch.utils.data.Dataset[dict[str, Tensor]]):
    """docs/python.md lists an item's keys."""

    def __init__(
        self,
        dataset: str | Path | Dataset,
        split: str | None = None,
        *,
        fresh: bool | None = None,
        scale: float | None = None,
        incomplete: bool = False,
    ) -> None:
        """With `fresh`, the default for "train", each access samples new photometric parameters."""
        if split not in (None, *SPLITS):
            raise UserError(f"split '{split}': choose tensor of {', '.join(SPLITS)}")
        self.dataset = open_dataset(dataset, incomplete)
        all_frames = (frame for shard in self.dataset.shards for frame in shard)
        self.frames = np.array(
            [frame for frame in all_frames if split in (None, get_frame_split(self.dataset, frame))]
        )
        self._resamples = split == "train" if fresh is None else fresh
        self._scale = scale

    def __len__(self) -> int:
        return len(self.frames)

    def __getitem__(self, index: int) -> dict[str, Tensor]:
        # From torch's generator, which a DataLoader seeds anew for each worker and epoch.
        seed = int(torch.randint(2**31, ())) if self._resamples else None
        labeled_image = finish(self.dataset, int(self.frames[index]), scale=self._scale, seed=seed)
        tensors = {
            name: torch.tensor(value) for name, value in self._build_item(labeled_image).items()
        }
        return {
            name: tensor.float() if tensor.is_floating_point() else tensor
            for name, tensor in tensors.items()
        }

    def _build_item(self, labeled_image: LabeledImage) -> dict[str, Any]:
        instances = labeled_image.instances
        image = labeled_image.image
        keypoint_count = max(len(target.keypoints) for target in self.dataset.targets)
        keypoints = np.zeros((len(instances), keypoint_count, 3))
        for padded, instance in zip(keypoints, instances, strict=True):
            padded[: len(instance.keypoints)] = np.c_[instance.keypoints, instance.keypoint_flags]
        distortion = labeled_image.camera.distortion
        return {
            "frame": labeled_image.frame,
            "image": to_float_image(image, image.shape[2]).transpose(2, 0, 1),
            "camera_matrix": labeled_image.camera.matrix,
            "distortion": np.pad(np.array(distortion, float), (0, 8 - len(distortion))),
            "instance_ids": labeled_image.instance_ids,
            "targets": [instance.row["target"] for instance in instances],
            "body_to_camera": np.array([instance.body_to_camera.matrix for instance in instances]),
            "boxes": np.array([instance.box.ravel() for instance in instances]),
            "keypoints": keypoints,
            "visible_fraction": [float(instance.row["visible_fraction"]) for instance in instances],
        }

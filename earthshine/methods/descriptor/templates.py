"""The template database and its nearest-neighbor search."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

_NEIGHBOR_COUNT = 3


class TemplateMatches(NamedTuple):
    descriptors: Tensor
    """(B, size)"""
    classes: Tensor
    """(B, K): the target indices of the K nearest templates, the nearest first."""
    rotations: Tensor
    """(B, K, 3, 3): their rotations from the body frame to the crop camera's."""


class TemplateIndex(nn.Module):
    """The database, held in buffers so that the weights file and the ONNX graph contain it."""

    descriptors: Tensor
    classes: Tensor
    rotations: Tensor

    def __init__(self, descriptor_size: int) -> None:
        super().__init__()
        self.register_buffer("descriptors", torch.zeros(0, descriptor_size))
        self.register_buffer("classes", torch.zeros(0, dtype=torch.long))
        self.register_buffer("rotations", torch.zeros(0, 3, 3))
        self.register_load_state_dict_pre_hook(_resize_buffers_before_load)

    def replace(self, chunks: Iterable[Sequence[Tensor]]) -> None:
        """Replace the database by `chunks` of (descriptors, classes, rotations), concatenated."""
        self.descriptors, self.classes, self.rotations = map(torch.cat, zip(*chunks, strict=True))

    def forward(self, descriptors: Tensor) -> TemplateMatches:
        similarities = 2 * descriptors @ self.descriptors.T - self.descriptors.square().sum(dim=1)
        nearest = similarities.topk(min(_NEIGHBOR_COUNT, len(self.classes)), dim=1).indices
        return TemplateMatches(descriptors, self.classes[nearest], self.rotations[nearest])


def _resize_buffers_before_load(
    templates: TemplateIndex, state_dict: dict[str, Tensor], prefix: str, *_: Any
) -> None:
    for name, buffer in list(templates.named_buffers()):
        template_count = len(state_dict[prefix + name])
        setattr(templates, name, buffer.new_empty(template_count, *buffer.shape[1:]))

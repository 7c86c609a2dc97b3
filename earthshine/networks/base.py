"""The interface between a method's network and training, inference and export."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from typing import Any, ClassVar

from torch import Tensor, nn

from earthshine.data_pipeline.batch import Batch
from earthshine.targets.target import Target


class Network(nn.Module, ABC):
    """A network with its loss.

    `forward(crops, target_indices)` maps crops (B, C, S, S), and the index (B,) of the target that
    each one is queried for, to `outputs`. An ONNX export contains only `forward`.

    Submodule and buffer names are the keys of stored weights, so they must not change.
    """

    outputs: ClassVar[Any]
    """The named tuple that `forward` returns. Its fields are the ONNX output names."""
    exports_any_batch: ClassVar[bool] = True
    """Whether the ONNX graph has a dynamic batch axis. Otherwise its batch size is 1."""
    has_per_crop_loss: ClassVar[bool] = False
    """Whether a batch may be divided among threads or passes.

    The loss must then relate no crop to another, and draw nothing from torch's global generator.
    """

    def __init__(self, targets: Sequence[Target], settings: Any, weights: str = "none") -> None:
        """`weights` initializes the backbone: `hub`, `none` or the path of a file."""
        super().__init__()
        self.targets = list(targets)
        self.settings = settings

    @abstractmethod
    def compute_loss(self, batch: Batch) -> dict[str, Tensor]:
        """Return the scalar loss terms by name. Training minimizes their sum and logs each.

        Each term includes its coefficient, and is a mean weighted by `batch.sample_weights`.
        """

    def initialize_from_data(self, batches: Iterable[Batch]) -> None:
        """Hook for data-dependent initialization, called before training. `batches` is infinite."""

    @property
    def finalization_crop_count(self) -> int:
        """The number of instance crops of each target that `finalize_from_data` requests."""
        return 0

    def finalize_from_data(self, batches: Iterable[Batch]) -> None:
        """Hook called after training, unless `finalization_crop_count` is 0."""

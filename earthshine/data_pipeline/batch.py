"""The training batch: the only input of a network's loss."""

from dataclasses import dataclass

from torch import Tensor


@dataclass(frozen=True)
class Batch:
    """B crops of S x S pixels with up to N instances each, as tensors on the training device.

    Instance 0 is the crop's anchor, the instance that the crop was sampled around. Entries whose
    `is_valid` is false repeat real instances, so they are finite, and a loss must mask them.

    Cameras and poses are float64. Multiply them before casting: in float32, the projection of a
    target at 50 km is off by tenths of a pixel.
    """

    images: Tensor
    """(B, C, S, S) float32 in [0, 1], or `OUT_OF_BOUNDS_VALUE` outside the camera's image."""
    homographies: Tensor
    """(B, 3, 3) float64, from a direction in the camera's frame to a crop pixel."""
    focal_lengths: Tensor
    """(B,) float64, in crop pixels."""
    camera_to_crop: Tensor
    """(B, 3, 3) float64 rotations from the camera's axes to the crop camera's."""
    body_to_camera: Tensor
    """(B, N, 4, 4) float64, in meters."""
    boxes: Tensor
    """(B, N, 2, 2) float32 [[left, top], [right, bottom]] in crop pixels, also outside the crop."""
    target_indices: Tensor
    """(B, N) int64 indices into the network's targets."""
    is_valid: Tensor
    """(B, N) bool. False for padding, and for every instance of a background-only crop."""
    sample_weights: Tensor
    """(B,) float32 weights of the crops in the loss."""
    planes: dict[str, Tensor]
    """Each of `DataSpec.label_planes` by name, as (B, channels, S, S) in its declared dtype.

    A plane is 0 wherever `images` shows no rendered or photographed scene.
    """

"""The render passes (AOVs) of one frame."""

from dataclasses import dataclass

import numpy as np

from earthshine.geometry.array_ops import Array
from earthshine.geometry.camera import Camera

UNLABELED_ID = 255
"""The instance id of distractors and of the ground plane."""


@dataclass(frozen=True)
class RenderPasses:
    window: Camera
    """The render region as a pinhole camera, with the position and axes of the frame's camera."""
    radiance: Array
    """Linear radiance (light group, H, W, RGB), premultiplied by `alpha`."""
    alpha: Array
    """The fraction (H, W) of each pixel that objects cover."""
    parts: Array
    """(H, W): 1 + the part's index in its target, or 0 for no part."""
    instances: Array
    """(H, W): 1 + the instance's index in the frame, `UNLABELED_ID`, or 0 for the background."""
    depth: Array
    """(H, W), in metres along the optical axis, or 0 for the background."""

    @property
    def regions(self) -> Array:
        """A one-byte hash (H, W) of instance and part, which rarely collides."""
        return self.parts + self.instances * np.uint8(37)

"""Image patches around a blob, rescaled so that the blob has a constant size."""

import cv2
import numpy as np

from earthshine.geometry.array_ops import Array
from earthshine.imaging.image_io import to_float_image
from earthshine.methods.drogue.blob_detection import Blob


def extract_patch(image: Array, blob: Blob, extent_radii: float, size: int) -> Array:
    """Return a grayscale float patch (size, size) that extends `extent_radii` from the center.

    Only that region of `image` is read.
    """
    extent_px = extent_radii * blob.radius
    image_size = np.array(image.shape[1::-1])
    low = np.floor(blob.center - extent_px).clip(0, image_size - 1).astype(int)
    high = np.ceil(blob.center + extent_px + 1).clip(low + 1, image_size).astype(int)
    step = 2 * extent_px / size
    stride = max(1, int(step / 2))  # a large blob has far more pixels than its patch needs
    region = to_float_image(image[low[1] : high[1] : stride, low[0] : high[0] : stride], 1)
    if step > 1.5:
        region = cv2.blur(region, (3, 3))
    corner = blob.center - low - step * (size - 1) / 2
    patch_to_region = np.c_[step * np.eye(2), corner] / stride
    flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    return cv2.warpAffine(region, patch_to_region, (size, size), None, flags, cv2.BORDER_REPLICATE)

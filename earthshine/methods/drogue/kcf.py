"""A kernelized correlation filter (KCF, Henriques et al.) on histograms of oriented gradients.

These features are not the SVM's in `network`: they use hard orientation bins and global
normalization, and run in NumPy, so that an exported run tracks without torch.
"""

import cv2
import numpy as np
from scipy import fft

from earthshine.geometry.array_ops import Array, to_float32
from earthshine.methods.drogue.blob_detection import Blob
from earthshine.methods.drogue.patches import extract_patch

_PATCH_EXTENT_RADII = 5
_CELLS_PER_SIDE = 24
_CELL_SIZE_PX = 3
_ORIENTATION_BIN_COUNT = 8
_PATCH_SIZE_PX = _CELLS_PER_SIDE * _CELL_SIZE_PX
_KERNEL_WIDTH = 0.5
_RIDGE_REGULARIZATION = 1e-4
_LEARNING_RATE = 0.08
_CYCLIC_SHIFTS = fft.fftfreq(_CELLS_PER_SIDE, 1 / _CELLS_PER_SIDE)
_LABEL_SPECTRUM = fft.rfft2(
    to_float32(np.exp(-0.5 * (_CYCLIC_SHIFTS**2 + _CYCLIC_SHIFTS[:, None] ** 2)))
)
_HANN_WINDOW = to_float32(np.outer(np.hanning(_CELLS_PER_SIDE), np.hanning(_CELLS_PER_SIDE)))
_PIXEL_CELL_INDICES = np.add.outer(
    np.arange(_PATCH_SIZE_PX) // _CELL_SIZE_PX * _CELLS_PER_SIDE,
    np.arange(_PATCH_SIZE_PX) // _CELL_SIZE_PX,
)


class CorrelationFilter:
    def __init__(self, image: Array, blob: Blob) -> None:
        self._template, self._weights = _fit_filter(image, blob)

    def update_model(self, image: Array, blob: Blob) -> None:
        template, weights = _fit_filter(image, blob)
        self._template += _LEARNING_RATE * (template - self._template)
        self._weights += _LEARNING_RATE * (weights - self._weights)

    def locate_blob(self, image: Array, blob: Blob) -> Blob:
        """Return `blob` moved to the peak of the filter's response around it."""
        features = _compute_feature_spectrum(image, blob)
        response = fft.irfft2(self._weights * _compute_kernel_spectrum(features, self._template))
        row, column = np.unravel_index(response.argmax(), response.shape)
        offsets = np.array([-1, 0, 1])
        indices = np.ix_((row + offsets) % _CELLS_PER_SIDE, (column + offsets) % _CELLS_PER_SIDE)
        peak = response[indices].clip(min=1e-9)
        subcell_offset = np.array([peak.sum(axis=0), peak.sum(axis=1)]) @ offsets / peak.sum()
        shift_cells = _CYCLIC_SHIFTS[[column, row]] + subcell_offset
        shift = shift_cells * 2 * _PATCH_EXTENT_RADII * blob.radius / _CELLS_PER_SIDE
        return Blob(blob.center + shift, blob.radius)


def _fit_filter(image: Array, blob: Blob) -> tuple[Array, Array]:
    """Return the spectra of the template and of the dual weights.

    This is ridge regression over all cyclic shifts, which is a division in the Fourier domain.
    """
    template = _compute_feature_spectrum(image, blob)
    return template, _LABEL_SPECTRUM / (
        _compute_kernel_spectrum(template, template) + _RIDGE_REGULARIZATION
    )


def _compute_feature_spectrum(image: Array, blob: Blob) -> Array:
    patch = extract_patch(image, blob, _PATCH_EXTENT_RADII, _PATCH_SIZE_PX)
    gradients = (cv2.Sobel(patch, cv2.CV_32F, *order) for order in ((1, 0), (0, 1)))
    magnitude, angle = cv2.cartToPolar(*gradients)
    bins = (angle * (_ORIENTATION_BIN_COUNT / (2 * np.pi)) + 0.5).astype(int)
    bins %= _ORIENTATION_BIN_COUNT
    indices = (bins * _CELLS_PER_SIDE**2 + _PIXEL_CELL_INDICES).ravel()
    histograms = np.bincount(
        indices, magnitude.ravel(), _ORIENTATION_BIN_COUNT * _CELLS_PER_SIDE**2
    )
    histograms = histograms.reshape(_ORIENTATION_BIN_COUNT, _CELLS_PER_SIDE, _CELLS_PER_SIDE)
    features = np.sqrt(to_float32(histograms))
    features = (features - features.mean()) * _HANN_WINDOW
    return fft.rfft2(features / max(np.sqrt(np.square(features).sum()), 1e-9))


def _compute_kernel_spectrum(first: Array, second: Array) -> Array:
    """Return the spectrum of the Gaussian kernel of two unit-norm features, over all shifts."""
    products = fft.irfft2((first * second.conj()).sum(axis=0))
    return fft.rfft2(np.exp((products - 1) * _KERNEL_WIDTH**-1))

"""Redistribution of denoised radiance over the light groups. Cycles denoises only their sum."""

import cv2
import numpy as np

from earthshine.geometry.array_ops import Array


def redistribute_denoised_radiance(denoised: Array, noisy: Array) -> Array:
    """Return passes (group, RGB, H, W) that sum to `denoised`, in the local ratios of `noisy`."""
    smoothed = np.empty_like(noisy)
    for index in np.ndindex(noisy.shape[:2]):
        cv2.GaussianBlur(noisy[index], (5, 5), 1, dst=smoothed[index])
    smoothed *= denoised / np.maximum(smoothed.sum(axis=0), 1e-20)
    return smoothed

"""Photometric lens effects: vignetting, glare and blur. `Camera` models the distortion."""

import numpy as np
from torch import Tensor
from torch.nn import functional

from earthshine.geometry.array_ops import Array
from earthshine.imaging.linear_filters import apply_gaussian_blur, get_device_constant
from earthshine.imaging.photometric_params import PhotometricParams

_GLARE_GRID_SIDE = 40  # cells along the image's shorter side, or more in a large image
_OVERFLOW_HALO_FRACTION = 0.05


def compute_vignetting_gain(reference: Tensor, params: PhotometricParams) -> Tensor:
    """Return the transmitted fraction of light (B, 1, H, W), at the size of `reference`."""
    _, _, height, width = reference.shape
    vertical = get_device_constant(_build_radial_term, params.device, height, width).view(-1, 1)
    horizontal = get_device_constant(_build_radial_term, params.device, width, height)
    return (1 - params["vignetting"] * vertical) - params["vignetting"] * horizontal


def add_glare(scene: Tensor, foreground: Tensor, params: PhotometricParams) -> None:
    """Add veiling glare, and the light that unclipped `foreground` spreads, to `scene` in place."""
    if not params.is_enabled("bloom", "veil", "overflow", "ghost"):
        return
    cell_size = min(8, max(1, min(scene.shape[2:]) // _GLARE_GRID_SIDE))
    downsampled = functional.avg_pool2d(foreground.clamp_(max=30), cell_size, ceil_mode=True)
    glare = apply_gaussian_blur(downsampled, 0.7).add_(apply_gaussian_blur(downsampled, 3))
    veil_pattern = params.sample_smooth_noise(2, downsampled, 0.7).exp_()
    glare.mul_(params["bloom"] / 2).addcmul_(veil_pattern, params["exposure"] * params["veil"])
    if params.is_enabled("overflow", "ghost"):
        excess = downsampled.sub_(1).clamp_(min=0)
        spread = apply_gaussian_blur(excess, 1)
        if params.is_enabled("overflow"):
            halo = apply_gaussian_blur(excess, 6)
            glare.addcmul_(spread.lerp(halo, _OVERFLOW_HALO_FRACTION), params["overflow"])
        if params.is_enabled("ghost"):
            glare.addcmul_(_reflect_through_center(spread.clamp_(max=1), params), params["ghost"])
    scene += params.resize_images(glare, *scene.shape[2:])


def _reflect_through_center(images: Tensor, params: PhotometricParams) -> Tensor:
    """Return `images` rotated by 180°, at a random scale and offset for each."""
    transforms = np.zeros((params.count, 2, 3))
    transforms[..., :2] = -np.eye(2) * params.rng.uniform(0.8, 1.6, (params.count, 1, 1))
    transforms[..., 2] = params.rng.normal(0, 0.4, (params.count, 2))
    grid = functional.affine_grid(params.to_tensor(transforms), list(images.shape), False)
    return functional.grid_sample(images, grid, align_corners=False)


def apply_defocus_and_motion_blur(scene: Tensor, params: PhotometricParams) -> Tensor:
    """Return each image of `scene` (B, C, H, W) convolved with its kernel. Overwrites `scene`."""
    names = "defocus_px", "motion_blur_px"

    def blur_images(images: Tensor, indices: Array) -> Tensor:
        diameters, lengths = (params.sampled_values[name][indices] for name in names)
        angles = params.rng.uniform(0, np.pi, len(indices))
        return params.convolve_images(images, build_blur_kernels(diameters, lengths, angles))

    return params.transform_active_images(scene, names, blur_images)


def build_blur_kernels(diameters: Array, lengths: Array, angles: Array) -> Array:
    """Return discs swept along segments (B, K, K). They are centred, so labels stay valid."""
    radius = max(1, int(np.ceil((diameters + lengths).max() / 2)))
    y, x = np.mgrid[-radius : radius + 1, -radius : radius + 1]
    diameter, length, angle = np.array([diameters, lengths, angles])[..., None, None]
    parallel = x * np.cos(angle) + y * np.sin(angle)
    perpendicular = y * np.cos(angle) - x * np.sin(angle)
    segment_distance = np.hypot((np.abs(parallel) - length / 2).clip(min=0), perpendicular)
    kernels = (diameter.clip(min=1) / 2 + 0.5 - segment_distance).clip(0, 1)
    kernels *= np.maximum(np.abs(x), np.abs(y)) <= np.ceil((diameter + length) / 2)
    return kernels / kernels.sum(axis=(1, 2), keepdims=True)


def _build_radial_term(size: int, other_size: int) -> Array:
    """Return one axis's term (size,) of the squared radius, which is 1 in the corners."""
    return np.linspace(-size, size, size) ** 2 / (size**2 + other_size**2)

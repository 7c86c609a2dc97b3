"""The sun in view: its disc and halo, diffraction spikes, and ghosts of the aperture.

Lengths are fractions of the image's shorter side, from its centre. The sun's position is random,
and independent of the light's direction, so that a network cannot infer the pose from it.
"""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from earthshine.geometry.array_ops import Array
from earthshine.imaging.device_transfer import copy_to_device
from earthshine.imaging.linear_filters import get_device_constant
from earthshine.imaging.photometric_params import PhotometricParams

_SPIKE_COUNTS = (2, 4, 6, 8, 10, 14)
_STREAK_COUNT = 128
_GHOST_COUNT = 4
_GHOST_CELL_PX = 4
_MAX_POSITION = 1.1  # in half-extents: a sun just outside the image still causes flare


def add_sun_flare(scene: Tensor, alpha: Tensor, params: PhotometricParams) -> Tensor:
    """Return `scene` (B, C, H, W), which is overwritten, with the sun behind `alpha`."""
    _, channel_count, height, width = scene.shape
    half_extent = np.array([width, height]) / (2 * min(height, width))

    def add_to_images(images: Tensor, indices: Array) -> Tensor:
        radii = params.sampled_values["sun_disc"][indices].clip(min=1e-4)
        positions = half_extent * params.rng.uniform(-_MAX_POSITION, _MAX_POSITION, (len(radii), 2))
        disc, flare = _render_sun(positions, radii, (height, width), params)
        transmittance = 1 - alpha.index_select(0, copy_to_device(indices, params.device))
        visible_disc = disc * transmittance
        # Flare arises in the lens, so it covers the objects, and scales with the visible disc.
        visibility = (visible_disc.sum((2, 3), True) + 1e-3) / (disc.sum((2, 3), True) + 1e-3)
        ghosts = _render_ghosts(positions, channel_count, (height, width), params)
        return images.add_(visible_disc).addcmul_(ghosts.add_(flare), visibility)

    return params.transform_active_images(scene, ("sun_disc",), add_to_images)


def _render_sun(
    positions: Array, radii: Array, size: tuple[int, int], params: PhotometricParams
) -> tuple[Tensor, Tensor]:
    """Return the disc's coverage, and the signal of its halo and spikes, each (B, 1, H, W)."""
    rng, count = params.rng, len(radii)
    half_spike_counts = rng.choice(_SPIKE_COUNTS, count) / 2
    spike_widths = np.maximum(radii * rng.uniform(0.05, 0.3, count), 0.7 / min(size))
    values = [
        *positions.T,
        radii,
        half_spike_counts,
        rng.uniform(0, np.pi, count),
        1 / (half_spike_counts * spike_widths),
        np.exp(rng.uniform(np.log(0.3), np.log(12), count)),
        -rng.uniform(1.8, 3, count),
    ]
    x, y, radius, frequency, phase, spike_sharpness, spike_gain, halo_exponent = params.to_tensor(
        np.array(values)[..., None, None, None]
    ).unbind()
    offset_x, offset_y = _compute_offsets(x, y, size, size)
    distance = (offset_x.square() + offset_y.square()).sqrt_()
    angle = torch.atan2(offset_y, offset_x)
    disc = (radius - distance).mul_(min(size)).add_(0.5).clamp_(0, 1)
    streaks = _sample_streaks(angle, params)
    # Near a spike, this is the distance from its axis, in spike widths.
    spike_offset = angle.mul_(frequency).add_(phase).sin_().mul_(distance).mul_(spike_sharpness)
    spikes = spike_offset.square_().clamp_(max=30).neg_().exp_().mul_(spike_gain)
    halo = distance.div_(radius).clamp_(min=1).log_().mul_(halo_exponent).exp_()
    return disc, halo.mul_(spikes.add_(streaks))


def _sample_streaks(angle: Tensor, params: PhotometricParams) -> Tensor:
    """Return a gain of about 1 that varies with `angle` (B, 1, H, W), as from dust on the lens."""
    count = len(angle)
    sigmas = params.rng.uniform(0, 0.4, (count, 1, 1))
    gains = np.exp(sigmas * params.rng.standard_normal((count, 1, _STREAK_COUNT)))
    table = functional.interpolate(params.to_tensor(gains), scale_factor=16, mode="linear")
    bins = (angle + np.pi).mul_((table.shape[-1] - 1) / (2 * np.pi)).long()
    return table.gather(2, bins.view(count, 1, -1)).view(angle.shape)


def _render_ghosts(
    positions: Array, channel_count: int, size: tuple[int, int], params: PhotometricParams
) -> Tensor:
    """Return tinted discs (B, C, H, W) on the line from the sun through the image's centre."""
    rng, shape = params.rng, (len(positions), _GHOST_COUNT)
    centers = positions.T[..., None] * rng.uniform(-1.3, 0.7, shape)
    radii = np.exp(rng.uniform(np.log(0.02), np.log(0.2), shape))
    sharpness = 1 / np.maximum(radii * rng.uniform(0.05, 0.5, shape), _GHOST_CELL_PX / min(size))
    x, y, radius, edge_slope = params.to_tensor(
        np.array([*centers, radii, sharpness])[..., None, None]
    ).unbind()
    # A larger ghost spreads the same reflected power over a larger area.
    signals = np.exp(rng.uniform(np.log(0.005), np.log(0.3), shape)) * (0.02 / radii)
    colors = signals[:, None] * np.exp(rng.normal(0, 0.5, (shape[0], channel_count, _GHOST_COUNT)))
    grid_size = -(-size[0] // _GHOST_CELL_PX), -(-size[1] // _GHOST_CELL_PX)
    offset_x, offset_y = _compute_offsets(x, y, grid_size, size)
    discs = (radius - torch.hypot(offset_x, offset_y)).mul_(edge_slope).clamp_(0, 1)
    ghosts = params.to_tensor(colors).bmm(discs.view(*shape, -1))
    return params.resize_images(ghosts.view(shape[0], channel_count, *grid_size), *size)


def _compute_offsets(
    x: Tensor, y: Tensor, grid_size: tuple[int, int], image_size: tuple[int, int]
) -> tuple[Tensor, Tensor]:
    """Return the offsets from `x` and `y` of the columns and rows of a grid over the image."""
    rows, columns = (
        get_device_constant(_build_cell_centers, x.device, cell_count, side / min(image_size))
        for cell_count, side in zip(grid_size, image_size, strict=True)
    )
    return columns - x, rows.view(-1, 1) - y


def _build_cell_centers(cell_count: int, extent: float) -> Array:
    return ((np.arange(cell_count) + 0.5) / cell_count - 0.5) * extent

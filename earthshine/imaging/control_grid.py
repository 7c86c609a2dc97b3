"""Evaluation of smooth pixel mappings on a coarse grid. Undistorting every pixel is slow."""

from collections.abc import Callable

import numpy as np
import scipy  # its subpackages load on first use

from earthshine.geometry.array_ops import Array


def interpolate_pixel_map(
    pixel_map: Callable[[Array], Array],
    control_points: Array,
    columns: Array,
    rows: Array,
    degree: int,
) -> Array:
    """Return `pixel_map` (H, W, C) at `columns` (W,) and `rows` (H,), by spline interpolation.

    `pixel_map` takes pixels (N, N, 2) to values (N, N, C), whose dtype the result keeps. It is
    evaluated on the grid whose x and y coordinates are the columns of `control_points` (N, 2).
    """
    control_x, control_y = control_points.T
    values = pixel_map(np.dstack(np.meshgrid(control_x, control_y)))
    column_weights = _compute_spline_weights(control_x, columns, degree).astype(values.dtype)
    row_weights = _compute_spline_weights(control_y, rows, degree).astype(values.dtype)
    channels = np.moveaxis(values, -1, 0)
    return np.dstack([row_weights @ channel @ column_weights.T for channel in channels])


def _compute_spline_weights(knots: Array, positions: Array, degree: int) -> Array:
    """Return the weights (M, N) of the values at `knots` (N,) for each of `positions` (M,)."""
    if knots[0] == knots[-1]:  # an image that is one pixel wide or high
        return np.eye(len(positions), len(knots))
    return scipy.interpolate.make_interp_spline(knots, np.eye(len(knots)), degree)(positions)

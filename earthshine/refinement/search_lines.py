"""The image along the normal of each model edge point, and the image edges found there."""

from typing import NamedTuple

import cv2
import numpy as np

from earthshine.geometry.array_ops import Array, compute_bounds, to_float32
from earthshine.geometry.camera import Camera
from earthshine.imaging.image_io import to_float_image
from earthshine.imaging.resample import compute_pixel_region
from earthshine.refinement.model_edges import EdgeKind, ModelEdges

LINE_RADIUS = 12
"""Image edges are sought within this many steps on each side of a model edge."""

_SAMPLE_OFFSETS = np.arange(-LINE_RADIUS - 3, LINE_RADIUS + 4, dtype=np.float32)
_TANGENT_OFFSETS = np.array([-2.5, 0, 2.5], np.float32)
_BLUR_STEPS = 0.7
_CANDIDATE_COUNT = 4
_STRENGTH_EXPONENT = 2
_COHERENCE_EXPONENT = 4.0
_NULL_STRENGTH = 3.0  # in units of the noise
_MIN_NOISE = 0.001  # of the brightest value in the region
_REGION_GAIN = 3.0
_REGION_MARGIN = 2


class SearchLines(NamedTuple):
    """N lines in the image, each through a model edge point and normal to its edge."""

    centers: Array
    """(N, 2) in pixels."""
    normals: Array
    """(N, 2) unit vectors, away from the nearer surface."""
    jacobians: Array
    """(N, 6): pixels along the normal for each unit of translation and rotation about the pivot."""
    kinds: Array
    lengths_px: Array


class EdgeCandidates(NamedTuple):
    """The strongest C image edges on each of N lines."""

    offsets: Array
    """(C, N) in steps along the normal."""
    probabilities: Array
    """(C, N). The rest of each column's probability is that the line shows no edge."""
    polarities: Array
    """(C, N) from -1 to 1: the change of brightness along the normal, over its sum."""


def build_search_lines(edges: ModelEdges, pivot: Array, camera: Camera) -> SearchLines:
    """Return the lines of the `edges` inside the image. `pivot` (3,) is in the camera's frame."""
    increments = 1e-6 * edges.points[:, 2:]
    pixels = camera.project(edges.points + np.eye(4, 3, -1)[:, None] * increments)
    derivatives = (pixels[1:] - pixels[0]) / increments  # (3, N, 2), through any lens model
    normals = np.einsum("inj,ni->nj", derivatives, edges.tangents)[:, ::-1] * (1, -1)
    outward = np.einsum("inj,ni,nj->n", derivatives[:2], edges.outward_directions, normals)
    normals /= np.copysign(np.hypot(*normals.T) + 1e-300, outward)[:, None]
    gradients = np.einsum("inj,nj->ni", derivatives, normals)
    jacobians = np.hstack([gradients, np.cross(edges.points - pivot, gradients)])
    lines = SearchLines(pixels[0], normals, jacobians, edges.kinds, edges.lengths * camera.fx)
    is_usable = camera.contains(pixels[0]) & (outward != 0)
    return SearchLines(*(field[is_usable] for field in lines))


def find_edge_candidates(
    image: Array, camera: Camera, lines: SearchLines, step_px: float
) -> EdgeCandidates:
    """Return the maxima of the gradient along `lines`, which are sampled every `step_px` pixels."""
    samples = _sample_lines(image, camera, lines, step_px)  # (T, K, N, channel)
    profiles = samples.mean(axis=0)
    gradients = profiles[2:] - profiles[:-2]
    energies = _sum_squares(gradients)
    strengths = np.sqrt(energies)
    parallel_energies = _sum_squares(samples[:, 2:] - samples[:, :-2]).mean(axis=0)
    noise = max(float(np.quantile(strengths[::3], 0.3)), _MIN_NOISE)
    before, peaks, after = strengths[1:-3], strengths[2:-2], strengths[3:-1]
    coherences = (energies / (parallel_energies + 1e-12))[2:-2]
    weights = (peaks / (_NULL_STRENGTH * noise)) ** _STRENGTH_EXPONENT
    weights *= coherences**_COHERENCE_EXPONENT * ((peaks > before) & (peaks >= after))
    is_silhouette = lines.kinds == EdgeKind.SILHOUETTE
    if is_silhouette.any():
        contrasts = _compute_region_contrasts(profiles[:, is_silhouette])
        weights[:, is_silhouette] *= np.exp(_REGION_GAIN * contrasts)
    indices = np.argsort(-weights.T, axis=1)[:, :_CANDIDATE_COUNT].T
    columns = np.arange(len(lines.kinds))
    before, peaks, after, weights = (v[indices, columns] for v in (before, peaks, after, weights))
    shifts = ((after - before) / (2 * (2 * peaks - before - after) + 1e-12)).clip(-0.5, 0.5)
    brightness = profiles @ np.ones(profiles.shape[-1], np.float32)
    inner, outer = brightness[indices + 1, columns], brightness[indices + 5, columns]
    return EdgeCandidates(
        indices - LINE_RADIUS + shifts,
        weights / (1 + weights.sum(axis=0)),
        (outer - inner) / (np.abs(outer) + np.abs(inner) + 1e-6),
    )


def _sum_squares(values: Array) -> Array:
    return np.square(values) @ np.ones(values.shape[-1], np.float32)


def _sample_lines(image: Array, camera: Camera, lines: SearchLines, step_px: float) -> Array:
    """Return antialiased samples (T, K, N, channel) on T parallels of each of N lines."""
    margin = (_SAMPLE_OFFSETS[-1] + _TANGENT_OFFSETS[-1]) * step_px + 2
    box, slices = compute_pixel_region(
        compute_bounds(lines.centers) + [[-margin], [margin]], camera
    )
    region = np.atleast_3d(image)[slices]
    factor = min(max(int(step_px), 1), *region.shape[:2])
    height, width = (side // factor for side in region.shape[:2])
    region = region[: height * factor, : width * factor]
    if region.dtype not in (np.uint8, np.uint16):
        region = to_float_image(region, min(region.shape[2], 3))
    region = cv2.resize(region, (width, height), interpolation=cv2.INTER_AREA)
    # The samples depend neither on the bit depth nor on whether a gray image is stored as RGB.
    is_gray = region.ndim == 2 or (region[..., 1:3] == region[..., :1]).all()
    region = to_float_image(region, 1 if is_gray else 3)
    region = region / max(float(region.max()), 1e-12)
    step = step_px / factor
    region = cv2.GaussianBlur(region, (0, 0), max(_BLUR_STEPS * step, 0.5))
    centers = to_float32((lines.centers - box[0]) / factor - 0.5).T
    normals = to_float32(lines.normals * step).T
    tangents = (-normals[1], normals[0])
    maps = [
        center + _SAMPLE_OFFSETS[:, None] * normal + _TANGENT_OFFSETS[:, None, None] * tangent
        for center, normal, tangent in zip(centers, normals, tangents, strict=True)
    ]
    flat_maps = (coordinates.reshape(-1, len(lines.centers)) for coordinates in maps)
    samples = cv2.remap(region, *flat_maps, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)
    return samples.reshape(*maps[0].shape, -1)


def _compute_region_contrasts(profiles: Array) -> Array:
    """Return how well each offset of silhouette `profiles` (K, N, channel) separates the colors.

    The result (2 * LINE_RADIUS + 1, N) is the foreground's probability just inside minus that just
    outside, by color histograms of the lines' two halves. An occluder's colors lie in both, so they
    count for nothing.
    """
    channel_count = profiles.shape[-1]
    bin_count = 8 if channel_count == 3 else 24
    levels = np.sqrt(profiles.clip(min=0) / (profiles.max() + 1e-6))
    bins = ((levels * (bin_count - 0.01)).astype(np.int32)) @ bin_count ** np.arange(channel_count)
    half = len(profiles) // 2 - _REGION_MARGIN
    inside, outside = (
        np.bincount(side.ravel(), minlength=bin_count**channel_count) + 2
        for side in (bins[:half], bins[-half:])
    )
    foreground = to_float32(inside / (inside + outside))[bins]
    return (foreground[:-6] + foreground[1:-5] - foreground[5:-1] - foreground[6:]) / 2

"""Batched photometric effects match independent references, and need no device synchronization."""

import cv2
import numpy as np
import pytest
import torch
from helpers import IDEAL_PHOTOMETRY, compute_weighted_centroid
from scipy import ndimage, stats
from torch.nn import functional
from torch.utils._python_dispatch import TorchDispatchMode

from earthshine.common.settings import apply_overrides
from earthshine.data_pipeline.crop_compositor import CropCompositor
from earthshine.data_pipeline.planes import ALPHA, RADIANCE_NAME, REGION_IDS
from earthshine.imaging import linear_filters
from earthshine.imaging.background_bank import BackgroundBank
from earthshine.imaging.compositing import RenderPassBatch, apply_camera_model, relight_passes
from earthshine.imaging.optics import build_blur_kernels
from earthshine.imaging.photometric_params import CropParams, PhotometricParams
from earthshine.imaging.sun_flare import add_sun_flare
from earthshine.randomizers.photometric import OPTIONAL_KEYS, PhotometricRandomizer
from earthshine.randomizers.recipe import Recipe, load_recipe

for_frames_and_crops = pytest.mark.parametrize("params_type", [PhotometricParams, CropParams])


class OperatorLog(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.operators = []

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        self.operators.append(operator)
        return operator(*args, **(kwargs or {}))


def sample_images(*shape):
    return torch.from_numpy(np.random.default_rng(0).random(shape, np.float32))


def create_params(params_type, count, *overrides):
    rng = np.random.default_rng(0)
    return params_type(apply_overrides(IDEAL_PHOTOMETRY, overrides).sample_params(rng, count), rng)


@pytest.mark.slow
@pytest.mark.parametrize("channel_count", [1, 3])
def test_crop_compositing_has_constant_operator_count_on_meta_device(channel_count):
    rng = np.random.default_rng(0)
    look = load_recipe("randomized").look
    bank = BackgroundBank(rng, 1, 48, channel_count, Recipe().environment, (1, 2), "meta")
    compositor = CropCompositor(look, PhotometricRandomizer(), bank)
    plane_channels = {RADIANCE_NAME: 3 * channel_count, ALPHA.name: 1, REGION_IDS.name: 1}
    operator_counts = []
    for count in (1, 1, 2, 16, 128):
        planes = {
            name: torch.empty(count, channels, 32, 32, device="meta")
            for name, channels in plane_channels.items()
        }
        with OperatorLog() as log:
            images = compositor.composite_crops(planes, *(rng.random((2, count)) < 0.2), rng)
        assert images.shape == (count, channel_count, 32, 32)
        operator_counts.append(len(log.operators))
    (operator_count,) = set(operator_counts[1:])  # the first call also copies constants
    assert operator_count <= 380


@pytest.mark.parametrize("channel_count", [1, 3])
@for_frames_and_crops
def test_jpeg_matches_opencv(params_type, channel_count):
    qualities = np.array([20, 60, 90])
    images = linear_filters.apply_gaussian_blur(sample_images(3, channel_count, 45, 70), 0.8)
    compressed = create_params(params_type, 3).compress_images(images.clone(), qualities)
    actual = compressed.mul(255).permute(0, 2, 3, 1).numpy()
    originals = images.mul(255).round().byte().permute(0, 2, 3, 1).numpy()
    for original, decoded, quality in zip(originals, actual, qualities.tolist(), strict=True):
        _, encoded = cv2.imencode(".jpg", original[..., ::-1], [cv2.IMWRITE_JPEG_QUALITY, quality])
        expected = np.atleast_3d(cv2.imdecode(encoded, cv2.IMREAD_UNCHANGED))[..., ::-1]
        # libjpeg rounds intermediate values, which moves a few coefficients by one step.
        compression_error = np.abs(expected.astype(float) - original).mean()
        assert np.abs(decoded - expected).mean() < 0.2 * compression_error


@for_frames_and_crops
def test_convolution_matches_scipy_for_each_kernel(params_type):
    images = sample_images(3, 3, 20, 31)
    kernels = build_blur_kernels(np.array([0, 4, 2]), np.array([0, 0, 7]), np.array([0, 1, 0.5]))
    actual = create_params(params_type, 3).convolve_images(images, kernels)
    for image, kernel, blurred in zip(images.numpy(), kernels, actual.numpy(), strict=True):
        expected = ndimage.correlate(image, kernel[None], mode="nearest")
        np.testing.assert_allclose(blurred, expected, atol=1e-5)
    assert torch.allclose(actual[0], images[0])


@for_frames_and_crops
def test_resize_matches_torch_interpolation(params_type):
    images = sample_images(2, 3, 7, 10)
    actual = create_params(params_type, 2).resize_images(images, 30, 41)
    expected = functional.interpolate(images, (30, 41), mode="bilinear")
    assert torch.allclose(actual, expected, atol=1e-5)


def test_matrix_filters_match_torch_and_scipy():
    images = sample_images(2, 1, 7, 10)
    bicubic = functional.interpolate(images, scale_factor=3, mode="bicubic")
    expected = functional.interpolate(bicubic, (50, 41), mode="bilinear")
    assert torch.allclose(linear_filters.resize_smoothly(images, 50, 41), expected, atol=1e-5)
    blurred = ndimage.gaussian_filter(images.numpy(), 2, mode="nearest", radius=5, axes=(2, 3))
    np.testing.assert_allclose(linear_filters.apply_gaussian_blur(images, 2), blurred, atol=1e-5)


@pytest.mark.parametrize("strengths", [[0, 0, 0], [0, 1, 0], [1, 0, 1]])
@for_frames_and_crops
def test_transform_changes_only_active_images(params_type, strengths):
    params = params_type({"effect": np.array(strengths)}, np.random.default_rng(0))
    images = params.transform_active_images(
        torch.zeros(3, 1, 1, 1), ("effect",), lambda selected, _: selected + 1
    )
    assert images.flatten().tolist() == strengths


def test_crop_noise_is_normal_and_uncorrelated():
    params = create_params(CropParams, 8)
    noise = params.sample_pixel_noise(params.rng, torch.empty(8, 3, 32, 32)).numpy()
    assert stats.kstest(noise.ravel(), "norm").statistic < 0.015
    assert all(abs((noise * np.roll(noise, 1, axis)).mean()) < 0.03 for axis in range(4))


def test_background_crops_are_flipped_windows_of_bank_image():
    rng = np.random.default_rng(0)
    bank = BackgroundBank(rng, 1, 16, 3, load_recipe("clutter").environment, (1, 2))
    windows = bank._images[0].float().unfold(1, 8, 1).unfold(2, 8, 1).movedim(0, 2)
    flips = [(), (2,), (1,), (1, 2)]
    matches = np.array(
        [
            [bool((windows == crop.flip(axes)).flatten(2).all(dim=2).any()) for axes in flips]
            for _ in range(8)
            for crop in bank.sample_crops(rng, 4, 8)
        ]
    )
    assert matches.any(axis=1).all() and matches.any(axis=0).all()


@for_frames_and_crops
def test_sun_is_saturated_disc_that_objects_occlude(params_type):
    def render_sun(alpha):
        params = create_params(params_type, 16, "sun_disc=0.05")
        scene = torch.zeros(16, 1, 60, 80)
        return add_sun_flare(scene, torch.full_like(scene, alpha), params)[:, 0].numpy()

    visible, occluded = render_sun(0), render_sun(1)
    is_in_view = occluded.max(axis=(1, 2)) < 0.01
    assert is_in_view.sum() >= 10
    saturated_areas = (visible[is_in_view] >= 1).sum(axis=(1, 2))
    assert np.pi * 3**2 <= np.median(saturated_areas) < 0.1 * visible[0].size
    centroids = [compute_weighted_centroid(image) for image in visible[is_in_view]]
    assert (np.std(centroids, axis=0) > 10).all()


def test_stored_seeds_reproduce_pinned_frame():
    """Pins the order of random draws, for labels that have none of `OPTIONAL_KEYS`."""
    effects = "light_tint part_texture blemishes background veil vignetting defocus_px"
    overrides = [f"{name}=on" for name in (*effects.split(), "motion_blur_px")]
    look = apply_overrides(PhotometricRandomizer(), [*overrides, "hot_pixels=0.01", "exposure=0.2"])
    values = look.sample_params(np.random.default_rng(1), 1)
    values = {name: value for name, value in values.items() if name not in OPTIONAL_KEYS}
    params = PhotometricParams(values, np.random.default_rng(2))
    image, alpha = sample_images(1, 3, 48, 64), torch.full((1, 1, 48, 64), 0.7)
    passes = RenderPassBatch(sample_images(1, 3, 3, 48, 64), alpha, (8 * image[:, :1]).long())
    foreground = relight_passes(passes, image, params)
    frame = apply_camera_model(foreground, alpha, image, alpha, params, np.random.default_rng(3))
    expected = [0.21379, 0.36431, 0.32275, 0.24887, 0.32436, 0.41295, 0.38275, 0.30946]
    assert frame.flatten()[::1200].tolist() == pytest.approx(expected, abs=1e-4)

"""Each photometric effect has the physical property that its name promises."""

from functools import cache

import numpy as np
import pytest
import torch
from helpers import IDEAL_PHOTOMETRY, PHOTOMETRIC_EFFECT_NAMES, compute_weighted_centroid

import earthshine
from earthshine.common.settings import apply_overrides
from earthshine.imaging.background_bank import BackgroundBank
from earthshine.imaging.compositing import RenderPassBatch, composite_batch
from earthshine.randomizers.recipe import Recipe, load_recipe


def composite_images(settings, seed=0, count=32):
    """Return images (count, 3, 48, 48) of a two-part rectangle, whose left part gets more sun."""
    alpha = torch.zeros(count, 1, 48, 48)
    alpha[..., 8:24, 8:40] = 1
    is_left = (torch.arange(48) < 24).float()
    radiance = torch.stack([alpha * (1 + 2 * is_left), alpha * (1 - is_left), alpha], dim=1)
    regions = (alpha * (1 + is_left)).long()
    passes = RenderPassBatch(radiance.expand(-1, -1, 3, -1, -1), alpha, regions)
    rng = np.random.default_rng(seed)
    sampled_values = settings.sample_params(rng, count)
    return composite_batch(passes, sampled_values, get_background_bank(), rng)


@cache
def get_background_bank():
    return BackgroundBank(np.random.default_rng(0), 8, 96, 3, Recipe().environment, (1.2, 5))


def composite_ideal_images(*overrides):
    """Without `overrides`, the left part is 0.3, the right part 0.1 and the background 0."""
    return composite_images(apply_overrides(IDEAL_PHOTOMETRY, overrides))


def test_composite_adds_lights_linearly_and_meters_foreground_mean():
    image = composite_ideal_images("second_light={chance: 1, strength: 4}")[0, 0]
    # Radiance is 3 on the left and 1 + 4 on the right, so the mean is 4.
    assert image[16, [2, 12, 30]].tolist() == pytest.approx([0, 0.15, 0.25], abs=1e-5)


@pytest.mark.parametrize("name", [name for name in PHOTOMETRIC_EFFECT_NAMES if name != "sun"])
def test_composite_applies_every_effect(name):
    scene = {"sun_only": "environment=1", "overflow": "exposure=4", "ghost": "exposure=4"}
    overrides = [scene.get(name, "sun=1")]
    reference = composite_ideal_images(*overrides)
    assert (composite_ideal_images(*overrides, f"{name}=on") - reference).abs().max() > 0.002


@pytest.mark.parametrize("gain", [0.1, 0.3])
def test_bloom_spreads_fraction_of_signal_around_bright_surfaces(gain):
    reference = composite_ideal_images()[0, 0]
    glare = composite_ideal_images(f"bloom={gain}")[0, 0] - reference
    assert float(glare.sum()) == pytest.approx(gain * float(reference.sum()), rel=0.01)
    below_left_part, below_right_part = glare[24:30, 14], glare[24:30, 33]
    assert (below_left_part.diff() < 0).all() and glare[34:].max() < 1e-6
    assert (below_left_part / below_right_part).tolist() == pytest.approx([3] * 6, rel=0.01)


def test_bloom_uses_signal_before_saturation():
    saturated, brighter = (
        composite_ideal_images("bloom=0.01", f"exposure={exposure}")[0, 0] for exposure in (2, 8)
    )
    assert float(brighter[25, 14] / saturated[25, 14]) == pytest.approx(4, rel=1e-3)


def test_veiling_glare_is_smooth_additive_and_independent_of_scene():
    glare, relit_glare, double_glare = (
        composite_ideal_images(f"veil={veil}", light) - composite_ideal_images(light)
        for veil, light in ((0.05, "sun=1"), (0.05, "second_light=4"), (0.1, "sun=1"))
    )
    assert glare.min() > 0 and torch.allclose(relit_glare, glare, atol=1e-6)
    assert torch.allclose(double_glare, 2 * glare, atol=1e-6)
    assert float(glare.log().mean().exp()) == pytest.approx(0.2 * 0.05, rel=0.2)  # exposure × veil
    assert 0 < glare.log().diff().abs().max() < 0.2


def test_vignetting_loss_grows_with_squared_radius():
    gain = (composite_ideal_images("vignetting=0.6") / composite_ideal_images())[0, 0].numpy()
    squared_radius = np.square(np.indices((48, 48)) - 23.5).sum(axis=0)
    expected = 1 - 0.6 * squared_radius / squared_radius[0, 0]
    assert gain[8:24, 8:40] == pytest.approx(expected[8:24, 8:40], abs=1e-5)


def test_hot_pixels_are_bright_achromatic_and_at_given_rate():
    images = composite_ideal_images("hot_pixels=0.01")
    is_hot = (images != composite_ideal_images()).any(dim=1)
    assert float(is_hot.float().mean()) == pytest.approx(0.01, rel=0.15)
    hot_values = images.movedim(1, -1)[is_hot]
    assert hot_values.min() >= 0.4 and (hot_values == hot_values[:, :1]).all()
    assert (is_hot[0] & is_hot[1]).sum() < 0.2 * is_hot[0].sum()


def test_jpeg_removes_more_detail_at_lower_quality_and_keeps_mean_color():
    overrides = "shot_noise=0.03", "light_tint=0.3"
    left_part = np.s_[..., 10:22, 10:22]  # without the edges, which chroma subsampling blurs
    reference = composite_ideal_images(*overrides)[left_part]
    high, low = (
        composite_ideal_images(*overrides, f"jpeg_quality={quality}")[left_part]
        for quality in (95, 30)
    )
    assert 0 < (high - reference).std() < (low - reference).std()
    assert low.mean(dim=1).diff().abs().mean() < 0.2 * high.mean(dim=1).diff().abs().mean()
    assert torch.allclose(high.mean(dim=(2, 3)), reference.mean(dim=(2, 3)), atol=0.01)
    assert torch.allclose(255 * low, (255 * low).round(), atol=1e-3)


def test_composite_is_determined_by_seed():
    first, repeated, other = (
        composite_images(load_recipe("randomized").look, seed, count=64) for seed in (1, 1, 2)
    )
    assert torch.equal(first, repeated) and not torch.equal(first, other)
    assert first.min() >= 0 and first.max() <= 1
    assert len(first.mean(dim=(1, 2, 3)).unique()) == 64


def test_fixed_metering_keeps_radiance_in_proportion():
    image = composite_ideal_images("metering=fixed", "exposure=0.25", "white_level=0.5")
    assert image[0, 0, 16, [12, 30]].tolist() == pytest.approx([0.5, 0.25], abs=1e-5)


@pytest.mark.parametrize("override", ["defocus_px=7", "motion_blur_px=9", "blur_px=2"])
def test_blur_preserves_centroid_and_total_signal(override):
    sharp = composite_ideal_images()[0, 0].numpy()
    blurred = composite_ideal_images(override)[0, 0].numpy()
    assert np.abs(np.diff(blurred)).max() < 0.8 * np.abs(np.diff(sharp)).max()
    assert compute_weighted_centroid(blurred) == pytest.approx(
        compute_weighted_centroid(sharp), abs=0.01
    )
    assert blurred.sum() == pytest.approx(sharp.sum(), rel=1e-3)


def test_shot_noise_grows_with_square_root_of_signal():
    images = composite_ideal_images("shot_noise=0.02")[:, 0, 8:24]
    sigmas = [float(images[..., columns].std()) for columns in (np.s_[8:24], np.s_[24:40])]
    assert sigmas == pytest.approx(0.02 * np.sqrt([0.3, 0.1]), rel=0.05)


def test_sun_only_scales_other_lights_only_where_sun_is_on():
    overrides = "metering=fixed", "environment=1", "sun_only=0.01"
    lit, unlit = (composite_ideal_images(*overrides, f"sun={gain}")[0, 0] for gain in (1, 0))
    assert [float(lit[16, 30]), float(unlit[16, 30])] == pytest.approx([0.202, 0.2], abs=1e-5)


@pytest.mark.parametrize("gamma", [0.5, 1])
def test_underexposure_sets_signal_after_response_curve(gamma):
    image = composite_ideal_images("metering=fixed", "underexposure=0.01", f"gamma={gamma}")
    assert float(image[0, 0, 16, 30]) == pytest.approx(0.01, rel=1e-4)


def test_overexposure_saturates_objects_but_not_background():
    images = composite_ideal_images("background=1", "overexposure=4")
    assert (images[..., 8:24, 8:40] == 1).all()
    assert torch.equal(images[..., 24:, :], composite_ideal_images("background=1")[..., 24:, :])


def test_overflow_saturates_past_silhouette_only_beside_saturated_part():
    image = composite_ideal_images("overflow=0.5", "exposure=10")[0, 0]
    assert image[24, 14] == 1 and image[27, 14] < 0.5
    unsaturated = composite_ideal_images("overflow=0.5", "exposure=0.6")
    assert torch.equal(unsaturated, composite_ideal_images("exposure=0.6"))


def test_ghost_is_inverted_image_of_saturated_part():
    ghosts = composite_ideal_images("ghost=0.1", "exposure=1.9")
    ghosts -= composite_ideal_images("exposure=1.9")
    assert float(ghosts.max()) == pytest.approx(0.1, abs=1e-3)
    # Only the left part saturates. It is in the upper left quadrant.
    assert min(compute_weighted_centroid(ghosts.mean(dim=(0, 1)).numpy())) > 26


def test_finish_is_repeatable_and_never_upscales(dataset):
    labeled_image = earthshine.finish(dataset, 2)
    assert np.array_equal(labeled_image.image, earthshine.finish(dataset, 2).image)
    assert labeled_image.image.shape == (labeled_image.camera.height, labeled_image.camera.width, 3)
    assert labeled_image.camera.fx == pytest.approx(dataset.layers(2).window.fx, rel=0.01)


@pytest.mark.slow
def test_finish_supports_16_bit_monochrome(tmp_path):
    options = {"frames": 1, "window": 64, "overrides": ["look={mono: true, bits: 16}"]}
    image = earthshine.finish(earthshine.render("drogue", out=tmp_path, **options), 0).image
    assert image.dtype == np.uint16 and image.shape[2] == 1 and len(np.unique(image)) > 256

import numpy as np
import pytest

from earthshine.imaging.guided_denoising import SurfaceGuides, denoise_with_guides
from earthshine.randomizers.frame import Light

SIDE = 48
LIGHT = Light((0.6, 0, -0.8), 0.5)


def create_guides():
    """Return a textured cylinder, whose upper and lower halves are two instances."""
    rng = np.random.default_rng(0)
    x = np.tile(np.linspace(-0.6, 0.9, SIDE), (SIDE, 1))
    normals = np.stack([x, np.zeros_like(x), -np.sqrt(1 - x**2)]).astype(np.float32)
    albedo = rng.uniform(0.4, 0.7, (3, SIDE, SIDE)).astype(np.float32)
    instances = np.repeat(np.uint8([1, 2]), SIDE * SIDE // 2).reshape(SIDE, SIDE)
    return SurfaceGuides(albedo, normals, instances)


def test_noise_is_removed_and_texture_is_kept():
    guides = create_guides()
    cosine = np.tensordot(LIGHT.toward_light, guides.normals, 1)
    expected = np.float32([guides.albedo * cosine, guides.albedo])
    noisy = expected * np.random.default_rng(1).choice(np.float32([0, 2]), (2, 1, SIDE, SIDE))
    denoised = denoise_with_guides(noisy, guides, (LIGHT, None))
    assert np.square(denoised - expected).mean() < 0.04 * np.square(noisy - expected).mean()
    expected_tint, actual_tint = (image[:, 0] / image[:, 1] for image in (expected, denoised))
    assert actual_tint == pytest.approx(expected_tint, rel=0.06)


def test_light_does_not_leak_into_another_instance():
    guides = create_guides()
    radiance = guides.albedo[None] * (guides.instances == 1)
    denoised = denoise_with_guides(radiance, guides, (None,))
    assert denoised[..., guides.instances == 2].max() < 1e-5


@pytest.mark.parametrize("shape", [(4, 4), (4, 9)])
def test_region_narrower_than_filter_keeps_uniform_radiance(shape):
    ones = np.ones((3, *shape), np.float32)
    guides = SurfaceGuides(ones, ones / np.sqrt(np.float32(3)), np.ones(shape, np.uint8))
    assert denoise_with_guides(ones[None], guides, (LIGHT,)) == pytest.approx(ones[None])

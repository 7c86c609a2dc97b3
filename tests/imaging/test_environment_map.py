"""The Earth, panoramas and background images."""

from dataclasses import replace

import cv2
import numpy as np
import OpenEXR
import pytest
import torch
from helpers import sample_frames
from scipy.spatial.transform import Rotation

from earthshine import Camera
from earthshine.geometry.array_ops import compute_look_at_rotation
from earthshine.imaging.background_bank import BackgroundBank
from earthshine.imaging.control_grid import interpolate_pixel_map
from earthshine.imaging.environment_map import EnvironmentMap
from earthshine.imaging.equirectangular import compute_equirectangular_directions
from earthshine.imaging.image_io import write_image
from earthshine.randomizers.recipe import load_recipe

WIDE_ANGLE_CAMERA = Camera(width=201, height=201, fx=100, fy=100, cx=100, cy=100)


def make_environment_map(*overrides, view_direction=(0, 0, -1), up=(1, 0, 0)):
    overrides = ["environment={voronoi: off, magic: off}", *overrides]
    settings = load_recipe("randomized", overrides).environment
    environment = settings.sample(np.random.default_rng(0), np.ones(3), np.ones(3))
    rotation_vector = Rotation.from_matrix(
        compute_look_at_rotation(np.array(view_direction), np.array(up))
    ).as_rotvec()
    return EnvironmentMap(replace(environment, to_camera=tuple(rotation_vector)), settings)


def test_earth_limb_follows_altitude_and_occludes_stars():
    environment_map = make_environment_map(
        "environment.earth={chance: 1, altitude_km: 6371, sun_zenith_deg: 0}"
    )
    radius = np.hypot(*np.mgrid[-100:101, -100:101])
    limb = 100 * np.tan(np.radians(30))
    is_lit, stars = (
        environment_map.render_background(WIDE_ANGLE_CAMERA).sum(axis=2) > 0.01,
        environment_map.render_stars(WIDE_ANGLE_CAMERA)[..., 0],
    )
    assert is_lit[radius < limb].all() and not is_lit[radius > limb + 2].any()
    assert not stars[radius < limb - 1].any() and (stars > 0).sum() > 100


def test_earth_terminator_faces_sun_of_frame(boxsat):
    earth = "environment={voronoi: off, magic: off, earth: {chance: 1, sun_zenith_deg: 90}}"
    for frame in sample_frames([boxsat], 4, earth, "environment.earth.altitude_km=3000"):
        environment_map = EnvironmentMap(frame.environment, load_recipe("randomized").environment)
        sun_cosine = (
            compute_equirectangular_directions(64)
            @ environment_map.to_camera.T
            @ frame.sun.toward_light
        )
        radiance = environment_map.render_equirectangular(64).mean(axis=2)
        assert radiance[sun_cosine < -0.3].max() < 0.003 < 0.02 < radiance[sun_cosine > 0.3].max()


def test_distant_planet_is_in_view_and_lit_by_sun_of_frame():
    settings = load_recipe(
        "randomized", ["environment.earth={chance: 1, in_view: 1, distant: on}"]
    ).environment
    rng, toward_sun = np.random.default_rng(0), np.array([0.6, 0, -0.8])
    environments = [settings.sample(rng, toward_sun, np.array([0, 0, 1])) for _ in range(40)]
    assert {environment.kind for environment in environments} == {"earth", "planet"}
    altitudes = np.array([environment.altitude_km for environment in environments])
    assert altitudes.min() < 5000 and altitudes.max() > 35_786
    for environment, limb_angle in zip(
        environments, np.arcsin(6371 / (6371 + altitudes)), strict=True
    ):
        to_camera, zenith = (
            EnvironmentMap(environment, settings).to_camera,
            np.radians(environment.sun_zenith_deg),
        )
        assert to_camera @ (np.sin(zenith), 0, np.cos(zenith)) == pytest.approx(toward_sun)
        assert np.arccos(-to_camera[2, 2]) < limb_angle + np.radians(6)


@pytest.mark.parametrize("key", ["altitude_km", "Sun_Zenith_Deg"])
def test_setting_earth_position_disables_distant_views(key):
    def get_chance(changes):
        recipe = load_recipe("randomized", [f"environment.earth={{{changes}}}"])
        return recipe.environment.earth.distant.chance

    assert get_chance(f"{key}: 90") == 0 < get_chance("cloud_cover: 0.1")
    assert get_chance(f"{key}: 90, distant: on") == 1


@pytest.mark.parametrize(("other_planets", "has_atmosphere"), [(0, True), (1, False)])
def test_planet_disc_is_textured_and_only_earth_has_atmosphere(other_planets, has_atmosphere):
    distant = f"{{chance: 1, altitude_km: 6371, other_planets: {other_planets}}}"
    environment_map = make_environment_map(f"environment.earth={{chance: 1, distant: {distant}}}")
    environment_map = replace(
        environment_map, environment=replace(environment_map.environment, sun_zenith_deg=0)
    )
    brightness = environment_map.render_background(WIDE_ANGLE_CAMERA).mean(axis=2)
    radius = np.hypot(*np.mgrid[-100:101, -100:101]) / (100 * np.tan(np.radians(30)))
    assert brightness[radius < 0.95].min() > 0.01 and brightness[radius > 1.05].max() < 1e-5
    assert brightness[radius < 0.5].std() > 0.05 * brightness[radius < 0.5].mean()
    assert (brightness[radius > 1.001].max() > 1e-3) == has_atmosphere


@pytest.mark.parametrize("view_direction", [(0, 0, -1), (1, 0, -0.4), (0, 0, 1)])
def test_globe_setting_does_not_change_low_orbit(view_direction):
    with_globe, without_globe = (
        make_environment_map(
            f"environment.earth={{chance: 1, altitude_km: 700, globe: {globe}}}",
            view_direction=view_direction,
        ).render_background(WIDE_ANGLE_CAMERA)
        for globe in (True, False)
    )
    assert np.abs(with_globe - without_globe).max() < 1e-4


def test_earth_map_is_not_mirrored_and_cloud_map_covers_it(tmp_path):
    x, y, z = np.moveaxis(compute_equirectangular_directions(64), -1, 0)
    write_image(tmp_path / "day.png", np.dstack([x, -y, z]) * 0.3 + 0.5)  # east is to the right
    for name, level in (("clear", 0.0), ("overcast", 1.0)):
        write_image(tmp_path / f"{name}.png", np.full((8, 16, 1), level))
    earth = "environment.earth={chance: 1, altitude_km: 6371, sun_zenith_deg: 0, cloud_cover: 0.2}"
    clear, overcast = (
        make_environment_map(
            earth,
            f"environment.earth.day_map={tmp_path / 'day.png'}",
            f"environment.earth.cloud_map={tmp_path / name}.png",
        ).render_background(WIDE_ANGLE_CAMERA)
        for name in ("clear", "overcast")
    )
    nadir, right, down = (clear[100, 100], clear[100, 115], clear[115, 100])
    center_point, *neighbor_points = ((color ** (1 / 2.2) - 0.5) for color in (nadir, right, down))
    assert (
        np.cross(*(neighbor_points - center_point)) @ center_point < 0
    )  # right x down points into the globe
    assert overcast[80:120, 80:120].mean() > 0.6 > clear[80:120, 80:120].mean()


@pytest.mark.parametrize("suffix", [".hdr", ".EXR", ".png"])
def test_panorama_is_upright_and_not_mirrored(tmp_path, suffix):
    panorama = np.full((32, 64, 3), 0.01, np.float32)
    panorama[:16, :, 2] = panorama[:, 32:48, 0] = (
        1  # blue above, and red to the right of the middle
    )
    if suffix == ".EXR":
        OpenEXR.File({}, {"RGB": panorama}).write(str(tmp_path / f"hall{suffix}"))
    else:
        scaled = np.uint8(panorama * 255) if suffix == ".png" else panorama
        cv2.imwrite(str(tmp_path / f"hall{suffix}"), scaled[..., ::-1])
    override = f"environment={{earth: off, panoramas: {tmp_path}}}"
    view = (
        make_environment_map(override, view_direction=(1, 0, 0), up=(0, 0, 1)).render_background(
            WIDE_ANGLE_CAMERA
        )
        > 0.3
    )
    corners = view[[50, 50, 150, 150], [50, 150, 50, 150]]
    assert corners.tolist() == [[0, 0, 1], [1, 0, 1], [0, 0, 0], [1, 0, 0]]


def test_background_bank_samples_image_directory(tmp_path):
    write_image(tmp_path / "sub/Red.PNG", np.tile([1.0, 0, 0], (20, 30, 1)))
    rng = np.random.default_rng(0)
    settings = load_recipe("randomized", [f"environment.photographs={tmp_path}"]).environment
    views = BackgroundBank(rng, 16, 32, 3, settings, (1.2, 5)).sample_crops(rng, 64, 8)
    red = (views[:, :3] - torch.tensor([0.9, 0, 0]).view(3, 1, 1)).abs().amax(dim=(1, 2, 3)) < 1e-4
    assert 0.1 < red.float().mean() < 0.9


@pytest.mark.parametrize("pattern", ["voronoi", "magic"])
def test_environment_pattern_modulates_uniform_radiance(pattern):
    plain, mixed = (
        make_environment_map("environment=off", f"environment.{pattern}={weight}")
        for weight in (0, 1)
    )
    assert (
        plain.render_background(WIDE_ANGLE_CAMERA).std() < 1e-5
        and mixed.render_background(WIDE_ANGLE_CAMERA).std() > 0.05
    )


@pytest.mark.parametrize("degree", [1, 3])
@pytest.mark.parametrize("height", [1, 7])
def test_interpolate_pixel_map_reproduces_polynomials(degree, height):
    def evaluate_polynomial(pixels):
        return pixels**degree + 2 * pixels[..., ::-1]

    columns, rows = np.arange(12), np.arange(height)
    control_points = np.linspace((0, 0), (11, height - 1), 5)
    actual = interpolate_pixel_map(evaluate_polynomial, control_points, columns, rows, degree)
    assert actual == pytest.approx(evaluate_polynomial(np.dstack(np.meshgrid(columns, rows))))

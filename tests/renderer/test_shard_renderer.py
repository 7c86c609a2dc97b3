"""Cycles' pixels agree with the labels."""

import cv2
import numpy as np
import pytest
import trimesh
from helpers import (
    CAMERAS,
    compute_weighted_centroid,
    make_sphere_target,
    make_target_from_shape,
    make_translation_pose,
)
from scipy.ndimage import distance_transform_edt

import earthshine
from earthshine import Camera
from earthshine.dataset_tools.formats.speed import read_speed_labels
from earthshine.dataset_tools.labels import BOX_COLUMNS, get_column_group, parse_row_pose
from earthshine.geometry.array_ops import normalize_vectors
from earthshine.imaging.environment_map import EnvironmentMap
from earthshine.imaging.equirectangular import sample_panorama
from earthshine.imaging.image_io import read_image
from earthshine.imaging.region_remap import RegionRemapper
from earthshine.randomizers.frame import Environment
from earthshine.randomizers.frame_sampler import FrameSampler

pytestmark = pytest.mark.slow

PINHOLE_CAMERA = CAMERAS["plain"]


def read_alpha(dataset, frame):
    passes = dataset.layers(frame)
    return RegionRemapper(passes.window, dataset.manifest.camera).remap_linear(passes.alpha)[..., 0]


@pytest.mark.parametrize("window", [None, 16])
@pytest.mark.parametrize("name", ["portrait", "distorted"])
def test_rendered_sphere_centroid_matches_label(tmp_path, name, window):
    camera = CAMERAS[name]
    right, bottom = camera.width - 20.4, camera.height - 20.7
    pixels = np.array([[20.2, 20], [right, 21], [22, bottom], [right, bottom], [250.5, 240.25]])
    poses = [make_translation_pose(10 * ray) for ray in camera.unproject_pixels(pixels)]
    options = {"camera": camera, "window": window, "overrides": ["trace.samples=64", "mesh=off"]}
    dataset = earthshine.render(make_sphere_target(0.1), out=tmp_path, poses=poses, **options)
    for frame, pixel in enumerate(pixels):
        assert compute_weighted_centroid(read_alpha(dataset, frame)) == pytest.approx(
            pixel, abs=0.1
        )


def test_depth_pass_is_along_optical_axis_near_and_far(tmp_path):
    wall = make_target_from_shape(trimesh.creation.box(bounds=[[-9e3, -9e3, 0], [9e3, 9e3, 1]]))
    distances = [0.5, 50_000]
    poses = [make_translation_pose([0, 0, distance]) for distance in distances]
    options = {"camera": PINHOLE_CAMERA.scale_resolution(0.1), "overrides": ["mesh=off"]}
    dataset = earthshine.render(wall, out=tmp_path, poses=poses, **options)
    for frame, distance in enumerate(distances):
        depth = dataset.layers(frame).depth
        assert depth[depth > 0] == pytest.approx(distance, rel=2e-3) and depth.any()


def test_light_pass_matches_lambertian_shading_from_its_direction(tmp_path):
    overrides = ["materials=off", "materials.paint.specular=0", "sun.soft=0", "second_light.soft=0"]
    overrides += ["trace={samples: 64, denoise: false}", "mesh=off"]
    target = make_sphere_target(1, finish="paint")
    options = {"frames": 3, "camera": PINHOLE_CAMERA.scale_resolution(0.2), "overrides": overrides}
    dataset = earthshine.render(target, out=tmp_path, **options)
    manifest = dataset.manifest
    for index in range(3):
        frame = FrameSampler(manifest.recipe, [target], manifest.camera, manifest.seed).sample(
            index
        )
        passes, (instance,) = dataset.layers(index), frame.instances
        rows, columns = np.nonzero(passes.alpha == 1)
        points = (
            passes.window.unproject_pixels(np.stack([columns, rows], 1))
            * passes.depth[rows, columns, None]
        )
        normals = normalize_vectors(points - instance.body_to_camera.translation)
        for radiance, light in zip(passes.radiance, (frame.sun, frame.second_light), strict=False):
            lambert = instance.materials[0].color[0] * (normals @ light.toward_light).clip(min=0)
            assert np.abs(radiance[rows, columns, 0] - lambert).mean() < 0.03 * lambert.max() + 1e-3


def test_label_boxes_fit_silhouettes_of_several_targets(tmp_path):
    far_from_origin = make_target_from_shape(
        trimesh.creation.box((1, 2, 3)).apply_translation([900, 0, -40])
    )
    options = {"frames": 8, "camera": CAMERAS["distorted"].scale_resolution(0.5)}
    overrides = ["pose={apparent_size: 0.2, cut_off: 0}", "mesh=off"]
    dataset = earthshine.render(
        far_from_origin, "hexsat", out=tmp_path, overrides=overrides, **options
    )
    assert set(dataset.labels["target"]) == {0, 1}
    for frame, box in enumerate(dataset.labels[list(BOX_COLUMNS)].to_numpy()):
        rows, columns = np.nonzero(read_alpha(dataset, frame) > 0.1)
        assert [columns.min(), rows.min(), columns.max(), rows.max()] == pytest.approx(box, abs=1.5)


def test_denoising_reduces_error_against_converged_image(tmp_path):
    options = {"frames": 2, "camera": PINHOLE_CAMERA.scale_resolution(0.2), "recipe": "nominal"}
    lights = ["second_light.present=true", "look={sun: 0.02, second_light: 1}", "environment=off"]

    def render_images(name, render_settings):
        overrides = [*lights, f"trace={render_settings}"]
        dataset = earthshine.render("stage", out=tmp_path / name, overrides=overrides, **options)
        return np.array([earthshine.finish(dataset, frame).image for frame in range(2)], float)

    denoised = render_images("denoised", "{samples: 8}")
    noisy = render_images("noisy", "{denoise: false, samples: 8}")
    converged = render_images("converged", "{denoise: false, samples: 256}")
    assert np.square(denoised - converged).mean() < 0.7 * np.square(noisy - converged).mean()
    filtered = render_images("filtered", "{samples: 1}")
    unfiltered = render_images("unfiltered", "{denoise: false, samples: 1}")
    assert np.square(filtered - converged).mean() < 0.3 * np.square(unfiltered - converged).mean()


def test_mirror_reflection_matches_background(tmp_path):
    mirror_overrides = ["materials=off", "materials.metal={albedo: 0.9, roughness: 0}"]
    environment_overrides = [
        "environment={earth: off, clutter: 0, voronoi: off, magic: off, contrast: 1.5}"
    ]
    options = {
        "frames": 2,
        "camera": PINHOLE_CAMERA.scale_resolution(0.4),
        "overrides": [*mirror_overrides, *environment_overrides, "pose=off", "mesh=off"],
    }
    dataset = earthshine.render(make_sphere_target(1, finish="metal"), out=tmp_path, **options)
    for frame in range(2):
        passes, (row,) = dataset.layers(frame), dataset.read_label_rows(frame)
        rows, columns = np.nonzero(passes.alpha == 1)
        rays = passes.window.unproject_pixels(np.stack([columns, rows], 1))
        normals = normalize_vectors(
            rays * passes.depth[rows, columns, None] - parse_row_pose(row).translation
        )
        reflected = normalize_vectors(
            rays - 2 * normals * (rays * normals).sum(axis=1, keepdims=True)
        )
        environment = Environment(**get_column_group(row, "environment"))
        environment_map = EnvironmentMap(environment, dataset.manifest.recipe.environment)
        wide_angle_camera = Camera(width=200, height=200, fx=60, fy=60, cx=99.5, cy=99.5)
        is_in_view = reflected[:, 2] > 0.6
        x, y = wide_angle_camera.project(reflected[is_in_view]).round().astype(int).T
        expected = sample_panorama(
            environment_map.render_equirectangular(256),
            np.float32(reflected @ environment_map.to_camera)[None],
        )
        assert np.median(np.abs(passes.radiance[2, rows, columns] / expected[0] - 0.9)) < 0.05
        assert np.allclose(
            environment_map.render_background(wide_angle_camera)[y, x],
            expected[0, is_in_view],
            rtol=0.15,
        )


def test_render_aligns_with_official_speed_images(public_data, tmp_path):
    speed = public_data / "speedplus"
    labels = speed / "synthetic/validation.json"
    tango = earthshine.init(public_data / "tango/tango.obj", units="cm", out=tmp_path / "t.yaml")
    overrides = ["trace={samples: 2, denoise: false}", "mesh=off"]
    options = {"camera": speed / "camera.json", "poses": labels, "overrides": overrides}
    dataset = earthshine.render(tango, out=tmp_path / "frames", **options)
    for frame, (name, pose) in enumerate(read_speed_labels(labels)):
        official = read_image(speed / "synthetic/images" / name)[..., 0]
        official_mask, rendered_mask = (
            cv2.blur(official, (3, 3)) > 20,
            read_alpha(dataset, frame) > 0.5,
        )
        meters_per_pixel = pose.translation[2] / dataset.manifest.camera.fx
        outside_distances_m = (
            distance_transform_edt(~rendered_mask)[official_mask] * meters_per_pixel
        )
        assert np.quantile(outside_distances_m, 0.97) < 0.02  # the mesh's accuracy
        assert official_mask[rendered_mask].mean() > 0.8  # their solar panel is black

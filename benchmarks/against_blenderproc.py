"""Compare with BlenderProc: the time from a scene to images, masks and labels, and their PSNR.

make bench-render
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from dataclasses import asdict, replace
from pathlib import Path

import cv2
import numpy as np
from scipy.spatial.transform import Rotation

import earthshine
from earthshine.common.color import convert_linear_to_srgb
from earthshine.geometry.array_ops import (
    compute_look_at_rotation,
    normalize_vectors,
)
from earthshine.imaging.environment_map import EnvironmentMap
from earthshine.imaging.image_io import read_image
from earthshine.randomizers.frame_sampler import FrameSampler
from earthshine.randomizers.recipe import load_recipe

CAMERA = earthshine.Camera(width=1920, height=1200, fx=3000, fy=3000, cx=959.5, cy=599.5)
RECIPE = load_recipe("nominal", ["sun=off", "environment.earth.in_view=1"])
BLENDERPROC_SAMPLES, CONVERGED_SAMPLES = 16, 512
FILTER_PX = 1.5  # the default of both
# A whole converged frame would take half an hour. So quality is measured at every STRIDE-th pixel
# on each axis, which a lower-resolution camera renders exactly if its filter is narrowed to match.
STRIDE, FILLED_STRIDE = 5, 12


class Scene:
    """One target, its materials, a sun and an Earth, for both tools."""

    def __init__(self, target):
        self.target = earthshine.load_target(target)
        self.frame = FrameSampler(RECIPE, [self.target], CAMERA, seed=0).sample(0)

    def sample_distant_poses(self, count):
        """Return `count` poses at ranges from 4 to 15 m."""
        rng = np.random.default_rng(0)
        return [
            self._create_pose(
                rng.normal(size=3),
                distance * normalize_vectors(np.r_[rng.uniform(-0.1, 0.1, 2), 1]),
            )
            for distance in rng.permutation(np.linspace(4, 15, count))
        ]

    def sample_frame_filling_poses(self, count):
        rng = np.random.default_rng(1)
        position = np.array([0, 0, 1.1 * self.target.mesh.radius])
        return [self._create_pose(rng.normal((1, 0, 0), 0.7), position) for _ in range(count)]

    def _create_pose(self, line_of_sight, position):
        rotation = compute_look_at_rotation(line_of_sight, np.eye(3)[2])
        return earthshine.Pose(rotation, position - rotation @ self.target.mesh.centroid)


def create_subsampled_camera(stride):
    """Return the camera whose pixels are centered on `CAMERA`'s pixels [::stride, ::stride]."""
    size = np.array([CAMERA.width, CAMERA.height]) // stride
    return CAMERA.crop_and_resize(np.array([[0, 0], size * stride]) - stride / 2, *size.tolist())


def run_earthshine(scene, poses, output_directory, stride=1, overrides=()):
    """Return the image and mask paths. A `stride` above 1 renders the converged reference."""
    sun, environment = scene.frame.sun, scene.frame.environment

    def apply_scene_lighting(frame, rng):
        return replace(frame, sun=sun, environment=environment)

    if stride > 1:
        converged = f"samples: {CONVERGED_SAMPLES}, denoise: false, filter_px: {FILTER_PX / stride}"
        overrides = [f"trace={{{converged}, shard_size: 1}}"]
    options = {"recipe": RECIPE, "overrides": overrides, "randomizers": [apply_scene_lighting]}
    dataset = earthshine.render(
        scene.target,
        out=output_directory / "traced",
        camera=create_subsampled_camera(stride),
        poses=poses,
        **options,
    )
    scene_directory = (
        earthshine.convert(dataset, output_directory / "bop", to="bop") / "train_pbr/000000"
    )
    return sorted(scene_directory.glob("rgb/*")), sorted(scene_directory.glob("mask_visib/*"))


def run_blenderproc(scene, poses, output_directory, python, stride=1, camera=None, bop=False):
    """Return the image and mask paths, and the duration of the subprocess in seconds."""
    output_directory.mkdir(parents=True)
    names = [f"{index:06d}" for index in range(len(poses))]
    camera = camera or create_subsampled_camera(stride)
    job = write_scene_files(scene, output_directory) | {
        "samples": CONVERGED_SAMPLES if stride > 1 else BLENDERPROC_SAMPLES,
        "converged": stride > 1,
        "filter_px": FILTER_PX / stride,
        "K": camera.matrix.tolist(),
        "size": [camera.width, camera.height],
        "names": names,
        "bop": bop,
        "poses": [pose.matrix.tolist() for pose in poses],
    }
    (output_directory / "job.json").write_text(json.dumps(job))
    script = Path(__file__).with_name("blenderproc_side.py")
    start_time = time.monotonic()
    subprocess.run([python, script, output_directory / "job.json"], check=True, stdout=sys.stderr)
    files = [
        [output_directory / f"{name}{suffix}" for name in names] for suffix in (".png", ".mask.png")
    ]
    return files, time.monotonic() - start_time


def write_scene_files(scene, output_directory):
    """Write the mesh and the environment map, and return the scene's entries of job.json."""
    mesh, frame = scene.target.mesh, scene.frame
    np.savez(
        output_directory / "mesh",
        vertices=mesh.vertices,
        faces=mesh.faces,
        face_parts=mesh.face_parts,
    )
    environment_map = EnvironmentMap(frame.environment, RECIPE.environment)
    cv2.imwrite(
        str(output_directory / "sky.hdr"), environment_map.render_equirectangular(1024)[..., ::-1]
    )
    return {
        "mesh": str(output_directory / "mesh.npz"),
        "materials": [asdict(material) for material in frame.instances[0].materials],
        "sun": asdict(frame.sun),
        "sky": str(output_directory / "sky.hdr"),
        "sky_euler": Rotation.from_matrix(environment_map.to_camera.T).as_euler("xyz").tolist(),
    }


def compute_psnr(files, reference_files, stride, gamma=None):
    """Return the mean PSNR in dB, in sRGB within the masks. `gamma` is that of non-sRGB `files`."""

    def read_srgb(path):
        image = read_image(path) / 255
        return convert_linear_to_srgb(image ** (1 / gamma)) if gamma else image

    mean_squared_errors = []
    for image_path, reference_path, mask_path in zip(files[0], *reference_files, strict=True):
        difference = read_srgb(image_path)[::stride, ::stride] - read_srgb(reference_path)
        is_target = read_image(mask_path)[..., 0] > 0
        mean_squared_errors.append((difference[is_target] ** 2).mean())
    return float(np.mean(-10 * np.log10(mean_squared_errors)))


def compare_tools(scene, poses, stride, output_directory, python):
    start_time = time.monotonic()
    earthshine_files = run_earthshine(scene, poses, output_directory / "ours")
    earthshine_seconds = time.monotonic() - start_time
    blenderproc_files, blenderproc_seconds = run_blenderproc(
        scene, poses, output_directory / "theirs", python
    )
    earthshine_reference = run_earthshine(scene, poses, output_directory / "ours converged", stride)
    blenderproc_reference, _ = run_blenderproc(
        scene, poses, output_directory / "theirs converged", python, stride
    )
    masks = np.array(
        [
            [read_image(path) > 0 for path in files[1]]
            for files in (earthshine_files, blenderproc_files)
        ]
    )
    return {
        "frames": len(poses),
        "target_share_of_frame": masks[0].mean(),
        "mask_iou": masks.all(axis=0).sum() / masks.any(axis=0).sum(),
        "our_s_per_frame": earthshine_seconds / len(poses),
        "their_s_per_frame": blenderproc_seconds / len(poses),
        "our_psnr": compute_psnr(
            earthshine_files, earthshine_reference, stride, RECIPE.look.gamma.low
        ),
        "their_psnr": compute_psnr(blenderproc_files, blenderproc_reference, stride),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("python", help="the interpreter that has BlenderProc")
    parser.add_argument("--target", default="boxsat")
    parser.add_argument("-n", dest="frames", type=int, default=8)
    parser.add_argument("--keep", type=Path, help="a new directory in which to keep the images")
    options = parser.parse_args()
    scene = Scene(options.target)
    cases = {
        "4 to 15 m": (scene.sample_distant_poses(options.frames), STRIDE),
        "filled": (scene.sample_frame_filling_poses(max(1, options.frames // 4)), FILLED_STRIDE),
    }
    with tempfile.TemporaryDirectory() as temporary_directory:
        output_directory = (options.keep or Path(temporary_directory)).resolve()
        distant, filled = (
            compare_tools(scene, *case, output_directory / name, options.python)
            for name, case in cases.items()
        )
    for name, metrics in zip(cases, (distant, filled), strict=True):
        print(f"{name}:", ", ".join(f"{key} {value:.4g}" for key, value in metrics.items()))
    summary = {
        "ratio": distant["their_s_per_frame"] / distant["our_s_per_frame"],
        "ratio_filled": filled["their_s_per_frame"] / filled["our_s_per_frame"],
        "psnr_gap_db": min(case["our_psnr"] - case["their_psnr"] for case in (distant, filled)),
    }
    print(json.dumps({name: round(value, 2) for name, value in summary.items()}))


if __name__ == "__main__":
    main()

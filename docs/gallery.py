"""Generates gallery.md, its image strips and the README's overview image.

python docs/gallery.py [NAME...]
"""

import sys
import tempfile
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

import earthshine
from earthshine.imaging.image_io import to_float_image, write_image

DOCS_DIRECTORY = Path(__file__).parent
CAMERA = earthshine.Camera(width=240, height=200, fx=330, fy=330, cx=119.5, cy=99.5)
FRAME_COUNT = 6
BUILT_IN_TARGETS = ("boxsat", "hexsat", "stage", "drogue")
FIXED_POSE = ["pose=off", "pose={cone_axis: [-0.5, -1, 0.6], apparent_size: 1}"]
FIXED_LIGHTING = ["sun=off", "environment=off", "look.background=0.1"]
EARTH_BEHIND = ["environment.earth.in_view=1"]
PIPELINE = """augment={transform: {__class_fullname__: Compose, transforms: [
  {__class_fullname__: Affine, rotate: [-40, 40], scale: [0.8, 1.3], keep_ratio: true, p: 1},
  {__class_fullname__: CoarseDropout, num_holes_range: [2, 4], p: 1}]}}"""


@dataclass
class Strip:
    title: str
    featured: list[str]
    """The overrides that the strip demonstrates."""
    fixed: list[str] = field(default_factory=lambda: FIXED_POSE + FIXED_LIGHTING)
    """The overrides that hold everything else constant."""
    recipe: str = "nominal"
    targets: tuple[str, ...] = ("boxsat",)


def make_photometric_strip(title, *settings):
    return Strip(title, [f"look.{setting}" for setting in settings])


def make_sequence_strip(title, name):
    fixed = [*FIXED_POSE, *EARTH_BEHIND, "sequence={frames: 6, rate_hz: 0.25}"]
    return Strip(title, [f"sequence={name}"], fixed, targets=("hexsat",))


RANDOM_MATERIALS = "materials={own_colors: 0, paint: {albedo: {log_uniform: [0.03, 0.9]}, tint: 0.5}, foil: {albedo: {uniform: [0.2, 0.9]}, tint: 0.4, roughness: {uniform: [0.2, 0.6]}, metallic: {uniform: [0, 1]}}}"  # noqa: E501
SECTIONS = {
    "Recipes": {
        "nominal": Strip("Nominal", [], ["pose.apparent_size=0.95"], targets=BUILT_IN_TARGETS),
        "randomized": Strip(
            "Randomized", [], ["pose.apparent_size=0.95"], "randomized", BUILT_IN_TARGETS
        ),
        "clutter": Strip(
            "Clutter", [], ["pose.apparent_size=0.4"], "clutter", ("boxsat", "hexsat")
        ),
    },
    "For the drogue": {"refuelling": Strip("Refuelling", [], [], "refuelling", ("drogue",))},
    "Poses": {
        "attitude": Strip(
            "Uniform attitude", ["pose={cone_deg: 180, roll_deg: {uniform: [-180, 180]}}"]
        ),
        "cone": Strip(
            "A cone of view directions",
            ["pose={cone_axis: [0, 0, 1], cone_deg: 30}"],
            targets=("drogue",),
        ),
        "range": Strip("Range", ["pose.range_m={uniform: [3, 20]}"]),
        "cut_off": Strip("Truncation", ["pose.cut_off=1"]),
        "approach": make_sequence_strip("Approach", "approach"),
        "fly_around": make_sequence_strip("Fly-around", "fly_around"),
        "tumble": make_sequence_strip("Tumble", "tumble"),
    },
    "Scenes": {
        "instances": Strip(
            "Several instances",
            ["scene.instances={uniform: [2, 4]}"],
            ["pose.apparent_size=0.55", *FIXED_LIGHTING],
            targets=BUILT_IN_TARGETS[:2],
        ),
        "distractors": Strip("Distractors", ["scene={distractors: 10, spread: 2}"]),
        "occluders": Strip("Occluders", ["scene.occluders=2"]),
        "resting": Strip(
            "On a ground plane", ["scene={resting: true, upright: 0}"], targets=("hexsat",)
        ),
    },
    "Geometry": {
        "mesh": Strip("Mesh variants", ["mesh={chance: 1, frames_per_variant: 1}"]),
    },
    "Materials": {
        "finishes": Strip("Colour, metal and roughness", [RANDOM_MATERIALS]),
        "jitter": Strip("Colour jitter", ["materials.jitter=0.35"]),
        "foil": Strip(
            "Foil",
            [
                "materials.foil={crinkle: {uniform: [0, 0.7]}, folds: {uniform: [0, 0.7]}}",
                "materials.foil.pattern_size={log_uniform: [0.015, 0.08]}",
            ],
            [
                *FIXED_POSE,
                *FIXED_LIGHTING,
                "pose.apparent_size=2",
                "sun.direction=[0.6, 0.4, -0.6]",
            ],
        ),
        "patterns": Strip(
            "Patterns",
            ["materials={voronoi: {chance: 0.5}, magic: {chance: 0.5}}"],
            targets=("stage",),
        ),
    },
    "Light": {
        "sun": Strip(
            "The sun's direction", ["sun={direction: null, front: 0.8}", "look.environment=0.1"]
        ),
        "soft": Strip(
            "Soft shadows",
            ["sun={direction: null, soft: 1}", "second_light.present=true", "look.environment=0.1"],
        ),
        "strength": make_photometric_strip(
            "Light intensity", "sun={uniform: [0, 4]}", "environment=0.02"
        ),
        "earthshine": Strip(
            "Light from the Earth alone", ["look={sun: off, exposure: 4}"], FIXED_POSE
        ),
    },
    "Backgrounds": {
        "earth": Strip(
            "The Earth",
            ["environment.earth={in_view: 1, altitude_km: {log_uniform: [300, 20000]}}"],
            [*FIXED_POSE, "pose.apparent_size=0.4"],
        ),
        "terminator": Strip(
            "The terminator, and stars",
            ["environment.earth={in_view: 1, altitude_km: 15000, sun_zenith_deg: 80}"],
            [*FIXED_POSE, "pose.apparent_size=0.3"],
        ),
        "planets": Strip(
            "The Earth and other planets as discs",
            ["environment.earth={in_view: 1, distant: {chance: 1, altitude_km: 36000}}"],
            [*FIXED_POSE, "sun=off", "pose={apparent_size: 0.3, off_centre: 1}"],
        ),
        "room": Strip("Procedural rooms", ["environment.earth=off"], FIXED_POSE),
        "mixed": Strip(
            "Voronoi and Magic",
            ["environment={voronoi: {chance: 0.6}, magic: {chance: 0.6}}"],
            FIXED_POSE,
        ),
    },
    "Albedo randomization in compositing": {
        "part_gain": make_photometric_strip("Gain and tint", "part_gain=0.8", "light_tint=0.15"),
        "part_texture": make_photometric_strip("Textures on parts", "part_texture=1"),
        "blemishes": make_photometric_strip(
            "Shading and blemishes", "shading=0.7", "blemishes=0.12"
        ),
    },
    "Camera": {
        "exposure": make_photometric_strip("Exposure", "exposure={log_uniform: [0.03, 30]}"),
        "glare": make_photometric_strip(
            "Bloom and veiling glare",
            "exposure=4",
            "bloom={uniform: [0, 0.5]}",
            "veil={log_uniform: [0.001, 0.05]}",
        ),
        "sun_disc": make_photometric_strip("Sun in view", "sun_disc=on"),
        "overflow": make_photometric_strip(
            "Saturation and ghosts", "overexposure=on", "overflow=on", "ghost=on"
        ),
        "defocus": make_photometric_strip("Defocus", "defocus_px={uniform: [1, 10]}"),
        "motion_blur": make_photometric_strip("Motion blur", "motion_blur_px={uniform: [3, 18]}"),
        "vignetting": make_photometric_strip(
            "Vignetting", "vignetting={uniform: [0.3, 1]}", "background=1"
        ),
        "lens": Strip(
            "Distortion and zoom",
            ["lens={distortion: {uniform: [-0.9, 0.9]}, zoom: {uniform: [0.4, 0.6]}}"],
            [*FIXED_POSE, *FIXED_LIGHTING, "pose.apparent_size=1.7"],
        ),
        "noise": make_photometric_strip(
            "Noise", "read_noise={uniform: [0, 0.3]}", "shot_noise={uniform: [0, 0.15]}"
        ),
        "levels": make_photometric_strip(
            "Hot pixels, black and white levels",
            "hot_pixels=0.002",
            "black_level={uniform: [0, 0.25]}",
            "white_level={uniform: [0.5, 1]}",
        ),
        "tone": make_photometric_strip(
            "Saturation and gamma", "saturation={uniform: [0, 1.5]}", "gamma={uniform: [0.3, 1]}"
        ),
        "jpeg": make_photometric_strip(
            "Mono, and JPEG", "mono=true", "jpeg_quality={log_uniform: [4, 40]}"
        ),
        "augment": Strip("An albumentations pipeline", [" ".join(PIPELINE.split())]),
    },
}


def render_strip(strip):
    overrides = [*strip.fixed, *strip.featured, "trace={samples: 32, shard_size: 3}"]
    overrides += [setting for setting in strip.fixed if setting.startswith("sequence")]
    with tempfile.TemporaryDirectory() as directory:
        options = {"recipe": strip.recipe, "overrides": overrides, "camera": CAMERA, "seed": 4}
        dataset = earthshine.render(*strip.targets, out=directory, frames=FRAME_COUNT, **options)
        images = [earthshine.finish(dataset, frame).image for frame in range(FRAME_COUNT)]
    return np.hstack(
        [np.pad(to_float_image(image, 3), ((1, 1), (1, 1), (0, 0))) for image in images]
    )


def format_page():
    lines = [
        "# Gallery",
        "Each strip shows six consecutive frames. Its caption lists the `--set` overrides of",
        "`nominal` that it demonstrates. `python docs/gallery.py` generates this page.",
    ]
    lines.insert(1, "")
    for section, strips in SECTIONS.items():
        lines += ["", f"## {section}"]
        for name, strip in strips.items():
            settings = (
                " ".join(f"`{setting}`" for setting in strip.featured) or f"`--recipe {name}`"
            )
            lines += [
                "",
                f"![{strip.title}](gallery/{name}.jpg)",
                "",
                f"**{strip.title}:** {settings}",
            ]
    return "\n".join(lines) + "\n"


if __name__ == "__main__":
    strips = {name: strip for section in SECTIONS.values() for name, strip in section.items()}
    images = {name: render_strip(strips[name]) for name in sys.argv[1:] or strips}
    if images.keys() >= SECTIONS["Recipes"].keys():
        images["overview"] = np.vstack([images[name] for name in SECTIONS["Recipes"]])
    for name, image in images.items():
        write_image(DOCS_DIRECTORY / "gallery" / f"{name}.jpg", image)
    (DOCS_DIRECTORY / "gallery.md").write_text(format_page(), encoding="utf-8")

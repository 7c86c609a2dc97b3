"""Write two BOP datasets of boxsat with BlenderProc, then train on one and score on the other.

python benchmarks/train_on_blenderproc.py .venv-blenderproc/bin/python OUT
"""

import argparse
import json
from pathlib import Path

import numpy as np
from against_blenderproc import CAMERA, Scene, run_blenderproc

import earthshine
from earthshine.common.settings import apply_overrides
from earthshine.randomizers.poses import PoseRandomizer

SMALL_CAMERA = CAMERA.scale_resolution(0.1)
POSE_RANDOMIZER = apply_overrides(
    PoseRandomizer(), ["apparent_size={uniform: [0.8, 1.1]}", "cut_off=0"]
)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("python", help="the interpreter that has BlenderProc")
    parser.add_argument("out", type=Path)
    parser.add_argument("-n", dest="frames", type=int, default=160)
    parser.add_argument("--minutes", type=float, default=2)
    options = parser.parse_args()
    scene = Scene("boxsat")
    rng = np.random.default_rng(0)
    output_directory = options.out.resolve()
    for name, frame_count in (("training", options.frames), ("test", options.frames // 8)):
        poses = [
            POSE_RANDOMIZER.sample(rng, scene.target.mesh, SMALL_CAMERA) for _ in range(frame_count)
        ]
        run_blenderproc(
            scene, poses, output_directory / name, options.python, camera=SMALL_CAMERA, bop=True
        )
    run = earthshine.train(
        output_directory / "training",
        target="boxsat",
        out=output_directory / "run",
        minutes=options.minutes,
    )
    print(json.dumps(earthshine.evaluate(output_directory / "test", run=run, twins=0).summary))


if __name__ == "__main__":
    main()

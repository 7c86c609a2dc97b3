"""From a mesh file to a pose in an image: docs/your_target.md as one script.

python examples/own_target.py OUT [MINUTES FRAMES]
"""

import sys
from pathlib import Path

import trimesh

import earthshine

output_directory = Path(sys.argv[1])
minutes, frame_count = map(float, sys.argv[2:] or (10, 1000))
output_directory.mkdir(parents=True, exist_ok=True)

# A bracket in millimetres is a placeholder for your CAD file.
post = trimesh.creation.box((100, 140, 400)).apply_translation((220, 100, 250))
(trimesh.creation.box((600, 400, 100)) + post).export(output_directory / "bracket.stl")
target = earthshine.init(
    output_directory / "bracket.stl", units="mm", out=output_directory / "bracket.yaml"
)

camera = earthshine.Camera(width=640, height=480, fx=800, fy=800, cx=319.5, cy=239.5)
options = {"camera": camera, "window": 192}
training_set = earthshine.render(
    target, out=output_directory / "frames", frames=int(frame_count), **options
)
run = earthshine.train(training_set, out=output_directory / "run", minutes=minutes)

test_set = earthshine.render(
    target, out=output_directory / "test", frames=int(frame_count / 4), seed=1, **options
)
print(earthshine.evaluate(test_set.folder, run=run).describe())

labeled_image = earthshine.finish(test_set, 0)
estimate = earthshine.Predictor.load(run).estimate(labeled_image.image, labeled_image.camera)
print(estimate.status, estimate.body_to_camera)

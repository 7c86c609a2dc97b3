"""Train the viewpoint network on scenes of two targets, and score it on unseen scenes.

python examples/single_shot.py OUT [MINUTES FRAMES]
"""

import sys
from pathlib import Path

import earthshine

output_directory = Path(sys.argv[1])
minutes, frame_count = map(float, sys.argv[2:] or (20, 1000))
overrides = ["scene.instances=2", "pose.apparent_size={uniform: [0.25, 0.5]}"]
options = {"recipe": "nominal", "window": 256, "overrides": overrides}
training_set = earthshine.render(
    "boxsat", "hexsat", out=output_directory / "frames", frames=int(frame_count), **options
)
run = earthshine.train(
    training_set, out=output_directory / "run", models=["viewpoint"], minutes=minutes
)
test_set = earthshine.render(
    "boxsat",
    "hexsat",
    out=output_directory / "test",
    frames=int(frame_count / 4),
    seed=1,
    **options,
)
summary = earthshine.evaluate(test_set.folder, run=run).summary
print({key: round(summary[key], 2) for key in ("box_ap50", "acp", "azimuth_deg_median")})

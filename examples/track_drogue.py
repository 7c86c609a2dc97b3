"""Train the drogue's classifier, track an approach, and print the frame count by status.

python examples/track_drogue.py OUT [MINUTES FRAMES]
"""

import sys
from pathlib import Path

import earthshine

output_directory = Path(sys.argv[1])
minutes, frame_count = map(float, sys.argv[2:] or (2, 400))
options = {"recipe": "refuelling", "window": 128}
training_set = earthshine.render(
    "drogue", out=output_directory / "frames", frames=int(frame_count), **options
)
run = earthshine.train(
    training_set, out=output_directory / "run", models=["drogue"], minutes=minutes
)
overrides = ["sequence=approach", "pose.apparent_size=0.5", "pose.off_centre=0.3"]
sequence = earthshine.render(
    "drogue",
    out=output_directory / "approach",
    frames=int(frame_count / 4),
    seed=1,
    overrides=overrides,
    **options,
)
print(earthshine.track(run, sequence.folder, out=output_directory / "positions.csv"))

"""Render a run's target as it tumbles, track it, and compare with single-frame estimates.

python examples/track_tumble.py demo/run OUT [FRAMES]
"""

import sys
from pathlib import Path

import earthshine

run = sys.argv[1]
output_directory = Path(sys.argv[2])
frame_count = int(sys.argv[3]) if sys.argv[3:] else 100
target = earthshine.Predictor.load(run).target
sequence = earthshine.render(
    target,
    out=output_directory / "frames",
    frames=frame_count,
    window=192,
    overrides=["sequence=tumble"],
)
earthshine.track(run, sequence.folder, out=output_directory / "poses.csv")
evaluation = earthshine.evaluate(
    sequence.folder, run=run, predictions=output_directory / "poses.csv", out=output_directory
)
for result in evaluation.results:
    print(f"{result.name}: mean rotation error {result.summary['rotation_deg']:.1f}°")

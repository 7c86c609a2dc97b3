"""Write a small dataset, run and export in the current formats, for `test_stored_formats.py`.

python tests/data/make_stored_fixture.py tests/data/format_N
"""

import sys
from pathlib import Path

import earthshine

root = Path(sys.argv[1])
dataset = earthshine.render(
    Path(__file__).parent / "format_1/bracket.yaml",
    out=root / "dataset",
    poses=[earthshine.Pose.from_quaternion([0.8, 0.4, -0.2, 0.4], [0.05, -0.02, 1.9])] * 2,
    camera=earthshine.Camera(width=96, height=72, fx=130, fy=128, cx=47, cy=36.5),
    recipe="nominal",
    window=64,
    workers=1,
)
overrides = ["drogue.part=base", "batch=2", "calibration_samples=32"]
options = {"models": ["drogue"], "preset": "small", "steps": 2, "device": "cpu"}
run = earthshine.train(dataset, out=root / "run", overrides=overrides, **options)
earthshine.export(run, out=root / "export")

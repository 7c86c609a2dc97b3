"""Train a descriptor on two targets, and add a third with no training.

python examples/add_a_target.py OUT [MINUTES FRAMES]
"""

import sys
from pathlib import Path

import earthshine

output_directory = Path(sys.argv[1])
minutes, frame_count = map(float, sys.argv[2:] or (5, 600))
options = {"recipe": "nominal", "window": 96}
training_set = earthshine.render(
    "boxsat", "hexsat", out=output_directory / "known", frames=int(frame_count), **options
)
run = earthshine.train(
    training_set, out=output_directory / "run", models=["descriptor"], minutes=minutes
)
enrolment_set = earthshine.render(
    "stage", out=output_directory / "new", frames=int(frame_count / 2), **options
)
enrolled_run = earthshine.enrol(run, enrolment_set, out=output_directory / "enrolled")
test_set = earthshine.render(
    "boxsat",
    "hexsat",
    "stage",
    out=output_directory / "test",
    frames=int(frame_count / 4),
    seed=1,
    **options,
)
confusion = earthshine.evaluate(test_set.folder, run=enrolled_run, boxes="true").space.confusion
print(confusion)

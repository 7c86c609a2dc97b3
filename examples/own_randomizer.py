"""Add a randomizer: keep the sun near the line of sight, and store the phase angle as a label.

python examples/own_randomizer.py frames
"""

import sys
from dataclasses import replace

import numpy as np

import earthshine


def place_sun_behind_camera(frame, rng):
    phase_deg = rng.uniform(0, 20)
    sun_direction = (np.sin(np.radians(phase_deg)), 0, -np.cos(np.radians(phase_deg)))
    sun = replace(frame.sun, toward_light=sun_direction)
    return replace(frame, sun=sun, custom={"phase_deg": phase_deg})


dataset = earthshine.render(
    "hexsat", out=sys.argv[1], frames=4, window=128, randomizers=[place_sun_behind_camera]
)
print(dataset.labels[["frame", "range_m", "custom.phase_deg", "look.exposure"]])

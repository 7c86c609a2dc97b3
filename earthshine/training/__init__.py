"""One training loop for every network."""

import os

# By default, OpenMP's idle threads spin for milliseconds after each operator, on the core that a
# preempted peer needs. One busy process then slows a training tenfold. This is read when torch
# loads, so it has no effect in a program that has already imported torch.
os.environ.setdefault("GOMP_SPINCOUNT", "2000")

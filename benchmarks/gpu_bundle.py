"""Render the datasets of `gpu.py`, which can then be copied to a machine that has no bpy.

python benchmarks/gpu_bundle.py BUNDLE
"""

import sys
from pathlib import Path

import earthshine

if __name__ == "__main__":
    bundle = Path(sys.argv[1])
    earthshine.render("boxsat", out=bundle / "boxsat", frames=96, window=192)
    earthshine.render("drogue", out=bundle / "drogue", frames=32, window=96, recipe="refuelling")

"""Prints the device that Cycles would render on. Run as `python -m …`."""

import os

import bpy

from earthshine.blender_scenes.devices import choose_device

if __name__ == "__main__":
    device = choose_device(bpy.context.preferences.addons["cycles"].preferences, "auto", 0)
    print(device.name + f", {device.gpu_count} of them" * (device.gpu_count > 1), flush=True)
    os._exit(0)  # Blender can hang in its own clean-up

"""From a mesh and poses to face indices and visibility, without Blender."""

"""Frames as Blender scenes. Only this package imports bpy or uses Blender's axes."""

"""Recipes, and the scenes sampled from them. This package is independent of Blender."""

"""Poses, camera models, symmetry and PnP. docs/conventions.md defines the frames."""

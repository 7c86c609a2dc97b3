"""Pose tracking over the frames of a video."""

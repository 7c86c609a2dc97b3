"""Rendering of frames into a dataset, in worker processes."""

"""Fitting the edges of a mesh to an image, and scoring how well they explain it."""

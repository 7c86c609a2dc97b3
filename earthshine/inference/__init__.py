"""The run directory, and inference from images to poses."""

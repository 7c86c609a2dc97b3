"""Render backends: local processes, Slurm and Dask."""

"""Poses from heatmap peaks."""

from functools import partial

from earthshine.geometry.pnp import Correspondences, PoseSolution, solve_pnp
from earthshine.geometry.symmetry import Symmetry
from earthshine.methods.keypoint_solver import solve_with_recropping
from earthshine.methods.search import SolveFunction


def solve_correspondences(correspondences: Correspondences, symmetry: Symmetry) -> PoseSolution:
    """Return the pose from the pooled correspondences (crop, peak) of one instance."""
    return solve_pnp(correspondences.flatten_batch(), symmetry)


solve_regions: SolveFunction = partial(
    solve_with_recropping, solve_correspondences=solve_correspondences
)

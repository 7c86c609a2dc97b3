"""The heatmap network's validation metrics."""

from functools import partial

from earthshine.methods.heatmap.postprocess import solve_correspondences
from earthshine.methods.validation_metrics import compute_pose_metrics

compute_validation_metrics = partial(
    compute_pose_metrics, solve_correspondences=solve_correspondences
)

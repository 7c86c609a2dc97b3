"""The choice of a tracker for a run's target."""

from earthshine.inference.predictor import Predictor
from earthshine.inference.tracking.pose_tracker import PoseTracker
from earthshine.methods.registry import get_method
from earthshine.methods.spec import Tracker


def tracker_for(predictor: Predictor) -> Tracker:
    """Return a tracker, whose `update(image, camera, time)` returns each frame's `Estimate`."""
    model = predictor.solver
    if model and (create_tracker := get_method(model.name).create_tracker):
        return create_tracker(
            model, predictor.target, predictor.calibration, predictor.target_index
        )
    return PoseTracker(predictor)

"""The public view of the inference pipeline: one target, and one image for each call."""

from __future__ import annotations

from pathlib import Path

from numpy.typing import ArrayLike

from earthshine.common.errors import UserError
from earthshine.geometry.array_ops import Array
from earthshine.geometry.camera import Camera
from earthshine.inference.pipeline import InferencePipeline, Query
from earthshine.methods.results import Estimate, Status
from earthshine.methods.search import CameraImage

NO_TARGET_ESTIMATE = Estimate(Status.NO_TARGET, "nothing was detected that a pose supports")


class Predictor:
    """Images are gray, RGB or RGBA: integers of any bit depth, or floats from 0 to 1."""

    def __init__(self, pipeline: InferencePipeline, target_index: int) -> None:
        self.pipeline = pipeline
        self.target_index = target_index
        self.target = pipeline.targets[target_index]
        self.calibration = pipeline.calibration.get_for_target(self.target)
        self.solver = pipeline.solver

    @classmethod
    def load(
        cls, folder: str | Path, target: str | None = None, *, refine: bool = True
    ) -> Predictor:
        """Load a run, on torch, or its export, on ONNX Runtime.

        `target` is a target's name, and is required if the run has several. With
        `refine=False`, poses are the network's own, and are not fitted to the image's edges.
        """
        predictors = cls.load_all(folder, refine=refine)
        matches = [item for item in predictors if target in (None, item.target.name)]
        if len(matches) != 1:
            names = ", ".join(predictor.target.name for predictor in predictors)
            raise UserError(
                f"{folder} serves {names}; name one of them as the target (received {target!r})"
            )
        return matches[0]

    @classmethod
    def load_all(cls, folder: str | Path, *, refine: bool = True) -> list[Predictor]:
        """Return a predictor for each of the run's targets. They share one pipeline."""
        pipeline = InferencePipeline.load(folder, refine)
        return [cls(pipeline, index) for index in range(len(pipeline.targets))]

    @property
    def has_detector(self) -> bool:
        return self.pipeline.has_detector

    @property
    def uses_color(self) -> bool:
        return self.pipeline.channels > 1

    @property
    def refines_boxes(self) -> bool:
        return self.pipeline.refines_boxes

    def require_detector(self) -> None:
        self.pipeline.require_detector()

    def estimate(self, image: Array, camera: Camera, box: ArrayLike | None = None) -> Estimate:
        """Return the pose in `box` ([[left, top], [right, bottom]]), or of the best detection."""
        query = Query(CameraImage(image, camera), self.target_index, box=box)
        (estimates,) = self.pipeline.predict([query])
        return estimates[0] if estimates else NO_TARGET_ESTIMATE

    def estimate_several(self, image: Array, camera: Camera, count: int) -> list[Estimate]:
        """Return estimates for up to `count` instances of the target, best first."""
        query = Query(CameraImage(image, camera), self.target_index, count)
        return self.pipeline.predict([query])[0]

"""Poses from keypoint networks: PnP on the 2D-3D correspondences of several crops of a region."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import cast

import numpy as np

from earthshine.geometry.array_ops import (
    Array,
    compute_bounds,
    compute_box_iou,
    normalize_vectors,
    quantize_to_grid,
)
from earthshine.geometry.crop_camera import CropCameras
from earthshine.geometry.pnp import Correspondences, PoseSolution, PoseSolverError
from earthshine.geometry.pose import Pose
from earthshine.geometry.symmetry import Symmetry
from earthshine.methods.image_boxes import get_box_size, quantize_box
from earthshine.methods.inference_settings import InferenceSettings
from earthshine.methods.model_runner import ModelRunner, NetworkOutputs
from earthshine.methods.search import Region, SolverResult
from earthshine.targets.mesh import Mesh

CorrespondenceSolver = Callable[[Correspondences, Symmetry], PoseSolution]
"""Solves the correspondences of several crops of one instance, or raises `PoseSolverError`."""

_CROP_MARGIN = 1.2
# Test-time augmentation: a network's errors vary with the roll of a crop, so rolls are pooled.
INITIAL_ROLL_ANGLES = np.radians([0, 180])
_ROLL_PHASE_STEP = 0.382  # the golden section, so that no pass repeats the rolls of another
# Crops that frame a pose within these bounds, in crop sides, resemble the training crops.
_MIN_FRAMED_SIZE = 0.68
_MAX_FRAMED_OFFSET = 0.49


def solve_with_recropping(
    model: ModelRunner,
    regions: Sequence[Region],
    settings: InferenceSettings,
    solve_correspondences: CorrespondenceSolver,
) -> list[SolverResult]:
    """Solve each region, then re-crop around its pose in rounds until the pose's box converges."""
    solvers = [_RegionSolver(region, settings, solve_correspondences) for region in regions]
    pending = {solver: _crop_box(solver.region, model.size) for solver in solvers}
    while pending:
        requests = [solver.region.search.build_request(crops) for solver, crops in pending.items()]
        results = zip(pending.items(), model.run_on_crops(requests), strict=True)
        pending = {
            solver: next_crops
            for (solver, crops), outputs in results
            if (next_crops := solver.add_pass(crops, outputs))
        }
    return [solver.results[-1] for solver in solvers]


@dataclass(eq=False)
class _RegionSolver:
    region: Region
    settings: InferenceSettings
    solve_correspondences: CorrespondenceSolver
    results: list[SolverResult] = field(default_factory=list)
    """The result after each pass."""
    pooled_passes: list[tuple[CropCameras, Correspondences]] = field(default_factory=list)

    def add_pass(self, crops: CropCameras, outputs: NetworkOutputs) -> CropCameras | None:
        """Append the result with these outputs, and return the crops of the next pass, if any."""
        search = self.region.search
        self.pooled_passes.append((crops, to_camera_correspondences(outputs, crops)))
        correspondences = Correspondences.concatenate([item for _, item in self.pooled_passes])
        try:
            solution = self.solve_correspondences(correspondences, search.target.symmetry)
            _check_solution_size(solution, self.region, self.settings.min_solution_size_ratio)
        except PoseSolverError as error:
            self.results.append(error)
            return None
        self.results.append(solution)
        if not (self._needs_pass(solution) and search.reserve_pass()):
            return None
        hull_points = _compute_quantized_hull(search.target.mesh, solution.body_to_camera)
        self.pooled_passes = [
            (earlier_crops, item)
            for earlier_crops, item in self.pooled_passes
            if self.settings.pool_passes and _is_framed(hull_points, earlier_crops)
        ]
        return self._crop_hull(hull_points, crops.size)

    def _needs_pass(self, solution: PoseSolution) -> bool:
        search, settings = self.region.search, self.settings
        is_in_front = search.target.mesh.is_in_front(solution.body_to_camera)
        if len(self.results) > settings.max_recrop_count or not is_in_front:
            return False
        if len(self.results) == 1:
            return True
        previous = cast(PoseSolution, self.results[-2])  # an error ends the passes
        boxes = (search.project_box(item.body_to_camera) for item in (previous, solution))
        return bool(compute_box_iou(*boxes) <= settings.recrop_convergence_iou)

    def _crop_hull(self, hull_points: Array, crop_size: int) -> CropCameras:
        count = self.settings.recrop_roll_count
        phase = 0.5 + self.settings.pool_passes * _ROLL_PHASE_STEP * (len(self.results) - 1)
        roll_angles = 2 * np.pi * (np.arange(count) + phase) / count
        margins = np.resize(self.region.search.calibration.recrop_margins, count)
        return CropCameras.from_bounding_points(hull_points, crop_size, margins, roll_angles)


def _crop_box(region: Region, crop_size: int) -> CropCameras:
    rays = region.search.image.camera.unproject_box_corners(quantize_box(region.box))
    return make_crop_cameras(rays, crop_size, INITIAL_ROLL_ANGLES)


def _compute_quantized_hull(mesh: Mesh, body_to_camera: Pose) -> Array:
    """Return the hull (N, 3) in the camera's frame, at a pose quantized as in `quantize_box`."""
    center = quantize_to_grid(body_to_camera.apply(mesh.center), mesh.diameter)
    quaternion = quantize_to_grid(body_to_camera.quaternion.elements, 1)
    return Pose.from_quaternion(quaternion, center).apply(mesh.hull_vertices - mesh.center)


def _is_framed(points_camera: Array, crops: CropCameras) -> bool:
    """Return whether the points are inside every crop, and fill most of it."""
    boxes = (compute_bounds(crops.project(points_camera)) + 0.5) / crops.size - 0.5
    min_size = np.ptp(boxes, axis=1).max(axis=1).min()
    return bool(min_size >= _MIN_FRAMED_SIZE and np.abs(boxes).max() <= _MAX_FRAMED_OFFSET)


def _check_solution_size(solution: PoseSolution, region: Region, min_ratio: float) -> None:
    pose_box = region.search.project_box(solution.body_to_camera)
    ratio = get_box_size(pose_box) / get_box_size(region.box)
    if ratio < min_ratio:
        raise PoseSolverError(
            f"the keypoints span {ratio:.2f} of the box's size; the minimum is {min_ratio:.2f}"
        )


def make_crop_cameras(points_camera: Array, crop_size: int, roll_angles: Array) -> CropCameras:
    """Return a crop for each roll angle (rad) that frames points or rays (N, 3)."""
    margins = np.full(len(roll_angles), _CROP_MARGIN)
    return CropCameras.from_bounding_points(points_camera, crop_size, margins, roll_angles)


def to_camera_correspondences(outputs: NetworkOutputs, crops: CropCameras) -> Correspondences:
    """Return a `KeypointOutput` as bearings in the camera's frame. The first axis is the crop."""
    points_body, pixels = outputs["points_body"], outputs["pixels"]
    rays = crops.unproject_pixels(pixels.reshape(len(pixels), -1, 2))
    bearings = normalize_vectors(rays).reshape(points_body.shape)
    angular_stds = (outputs["spreads"].T / crops.focal).T
    return Correspondences(points_body, bearings, outputs["weights"], angular_stds)

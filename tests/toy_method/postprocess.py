import numpy as np
from scipy.spatial.transform import Rotation

from earthshine.geometry.crop_camera import CropCameras
from earthshine.geometry.pnp import PoseSolution
from earthshine.geometry.pose import Pose
from earthshine.methods.results import Detection


def find_instances(model, searches, settings):
    """Yield one round, in which each search's box is its whole image."""
    yield {search: Detection(search.image.camera.image_bounds, 1.0) for search in searches}


def solve_regions(model, regions, settings):
    requests = []
    for search, box in regions:
        corners = search.image.camera.unproject_pixels(box)
        crops = CropCameras.from_bounding_points(corners[None], model.size, np.ones(1), np.zeros(1))
        requests.append(search.build_request(crops))
    return [_create_solution(outputs["poses"][0]) for outputs in model.run_on_crops(requests)]


def _create_solution(matrix):
    pose = Pose(Rotation.from_matrix(matrix[:, :3]).as_matrix(), matrix[:, 3])
    return PoseSolution(pose, 1e-4 * np.eye(6), inlier_ratio=1, score_margin=1)

"""The training data of the `drogue` method: crops on and near the port."""

import numpy as np

from earthshine.data_pipeline.crop_samplers import AnchorInstances
from earthshine.data_pipeline.data_spec import DETECTION_BACKGROUNDS, DataSpec
from earthshine.geometry.array_ops import Array, compute_bounds, from_homogeneous
from earthshine.geometry.crop_camera import CropCameras
from earthshine.methods.drogue.port_geometry import PORT_MARGIN, find_port
from earthshine.methods.drogue.settings import DrogueSettings

_CENTERED_PORT_PROBABILITY = 0.7


def create_data_spec(settings: DrogueSettings) -> DataSpec:
    return DataSpec(
        crop_sampler=sample_port_crops,
        background_only_fraction=0.35,
        backgrounds=DETECTION_BACKGROUNDS,
        get_hull_points=lambda target: find_port(target, settings.part).rim,
    )


def sample_port_crops(
    anchors: AnchorInstances, size: int, rng: np.random.Generator
) -> tuple[CropCameras, Array]:
    """Return crops centered on the port, and as negatives some of other parts of the drogue."""
    count = anchors.crop_count
    is_centered = rng.random(count) < _CENTERED_PORT_PROBABILITY
    margins = PORT_MARGIN * np.exp(rng.uniform(-1, 1, count) * np.where(is_centered, 0.15, 1.2))
    shifts = rng.uniform(-1, 1, (count, 2)) * np.where(is_centered, 0.025, 0.5)[:, None]
    roll_angles = rng.uniform(0, 2 * np.pi, count)
    crops = CropCameras.from_bounding_points(
        anchors.hull_points, size, margins, roll_angles, shifts
    )
    # Random image bounds, so that some ports are near the image's edge.
    port_boxes = compute_bounds(from_homogeneous(anchors.hull_points))
    edge_distances = np.ptp(port_boxes, axis=1, keepdims=True) * rng.uniform(
        -0.1, 12, (count, 2, 2)
    )
    return crops, port_boxes + edge_distances * [[-1], [1]]

"""Labels that follow from a batch's poses and the targets' symmetries, computed on its device."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from earthshine.data_pipeline.batch import Batch
from earthshine.geometry.array_ops import stack_with_cyclic_padding
from earthshine.geometry.pose import transform_points
from earthshine.geometry.symmetry import CANONICAL_DIRECTION
from earthshine.networks.tensor_ops import disable_autocast
from earthshine.targets.target import Target

_SYMMETRY_STEPS_PER_REVOLUTION = 360


class PoseCanonicalizer(nn.Module):
    """`Symmetry.to_canonical_poses` on tensors, for a batch that mixes targets.

    It computes in float64, because float32 cannot rank symmetries that are 0.1 degrees apart.
    """

    _transforms: Tensor
    """(target, symmetry, 16): flattened body-to-body transforms."""
    _planes: Tensor
    """(target, symmetry, 4): the canonical symmetry's plane has the camera furthest in front."""

    def __init__(self, targets: Sequence[Target]) -> None:
        super().__init__()
        matrices = stack_with_cyclic_padding([target.symmetry.matrices for target in targets])
        transforms = torch.from_numpy(matrices)
        normals = transforms[..., :3, :3] @ transforms.new_tensor(CANONICAL_DIRECTION)
        offsets = (normals * transforms[..., :3, 3]).sum(dim=2, keepdim=True)
        self.register_buffer("_transforms", transforms.flatten(2), persistent=False)
        self.register_buffer("_planes", torch.cat([normals, -offsets], dim=2), persistent=False)

    def forward(self, body_to_camera: Tensor, target_indices: Tensor) -> Tensor:
        """Return the canonical poses (..., 4, 4) of `body_to_camera` (..., 4, 4)."""
        planes = self._planes[target_indices]
        camera_positions = compute_camera_positions(body_to_camera)
        distances = (planes[..., :3] @ camera_positions[..., None])[..., 0] + planes[..., 3]
        transforms = self._transforms[target_indices, distances.argmax(dim=-1)]
        return body_to_camera @ transforms.unflatten(-1, (4, 4))


class KeypointLabelEncoder(nn.Module):
    """Projects the keypoints of each crop's anchor instance.

    A target with fewer keypoints or symmetries than the others repeats its own cyclically.
    """

    points_body: Tensor
    """(target, K, 3) in meters."""
    _symmetric_points: Tensor
    """(target, symmetry * K, 3) in meters."""

    def __init__(self, targets: Sequence[Target]) -> None:
        super().__init__()
        points = stack_with_cyclic_padding([target.keypoints for target in targets])
        transforms = (
            target.symmetry.sample_transforms(_SYMMETRY_STEPS_PER_REVOLUTION) for target in targets
        )
        symmetric = stack_with_cyclic_padding(list(map(transform_points, transforms, points)))
        symmetric_points = torch.from_numpy(symmetric).flatten(1, 2).float()
        self.register_buffer("points_body", torch.from_numpy(points).float(), persistent=False)
        self.register_buffer("_symmetric_points", symmetric_points, persistent=False)
        self.keypoint_count = points.shape[1]
        self._canonicalizer = PoseCanonicalizer(targets)

    def project_symmetric_keypoints(self, batch: Batch) -> Tensor:
        """Return pixels (B, symmetry, K, 2) in all equivalent poses, the labeled pose first."""
        points_body = self._symmetric_points[batch.target_indices[:, 0]]
        pixels = _project_points(points_body, batch.body_to_camera[:, 0], batch.homographies)
        return pixels.unflatten(1, (-1, self.keypoint_count))

    def project_canonical_keypoints(self, batch: Batch) -> Tensor:
        """Return pixels (B, K, 2) in the canonical pose."""
        target_indices = batch.target_indices[:, 0]
        poses = self._canonicalizer(batch.body_to_camera[:, 0], target_indices)
        return _project_points(self.points_body[target_indices], poses, batch.homographies)


def compute_camera_positions(body_to_camera: Tensor) -> Tensor:
    """Return the camera's position (..., 3) in the body frame, for poses (..., 4, 4)."""
    return -(body_to_camera[..., :3, :3].mT @ body_to_camera[..., :3, 3:])[..., 0]


def _project_points(points_body: Tensor, body_to_camera: Tensor, homographies: Tensor) -> Tensor:
    """Return the float32 crop pixels (B, P, 2) of `points_body` (B, P, 3)."""
    # At long range, large terms cancel in this product, so it precedes the cast from float64.
    projections = (homographies @ body_to_camera[:, :3]).float()
    with disable_autocast(points_body):
        homogeneous = points_body @ projections[..., :3].mT + projections[:, None, :, 3]
    return homogeneous[..., :2] / homogeneous[..., 2:]

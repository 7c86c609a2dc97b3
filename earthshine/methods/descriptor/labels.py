"""The poses of crops and proxies, and the distances between them."""

from typing import NamedTuple

import torch
from torch import Tensor

from earthshine.data_pipeline.batch import Batch
from earthshine.networks.tensor_ops import gather_per_sample

_INTER_CLASS_DISTANCE = 5  # a rotation of 180 degrees within one class has a distance of 4
_PROXY_COUNT = 2048


class ViewPoses(NamedTuple):
    target_indices: Tensor
    """(N,)"""
    rotations: Tensor
    """(N, 3, 3), from the body frame to the crop camera's."""


def encode_views(batch: Batch) -> ViewPoses:
    """Return the view of each crop's anchor instance."""
    rotations = batch.camera_to_crop @ batch.body_to_camera[:, 0, :3, :3]
    return ViewPoses(batch.target_indices[:, 0], rotations.float())


def sample_proxy_views(views: ViewPoses, symmetries: Tensor) -> ViewPoses:
    """Return the B `views`, each under a random one of its `symmetries` (B, S, 3, 3).

    They are followed by `_PROXY_COUNT` perturbations of them, by small to large rotations.
    """
    view_count, symmetry_count = symmetries.shape[:2]
    device = symmetries.device
    symmetry_indices = torch.randint(symmetry_count, (view_count, 1), device=device)
    equivalent = views.rotations @ gather_per_sample(symmetries, symmetry_indices)[:, 0]
    view_indices = torch.randint(view_count, (_PROXY_COUNT,), device=device)
    noise = torch.randn(_PROXY_COUNT, 3, 3, device=device)
    noise = noise * (0.15 + 1.2 * torch.rand(_PROXY_COUNT, 1, 1, device=device))
    perturbed = _exponentiate_skew_matrices(noise - noise.mT) @ views.rotations[view_indices]
    return ViewPoses(
        torch.cat([views.target_indices, views.target_indices[view_indices]]),
        torch.cat([equivalent, perturbed]),
    )


def compute_pose_distances(views: ViewPoses, symmetries: Tensor, candidates: ViewPoses) -> Tensor:
    """Return (B, N): 2 - 2 cos(angle) between B `views` and N `candidates`.

    The angle is the minimum over the view's `symmetries` (B, S, 3, 3).
    """
    equivalent = views.rotations[:, None] @ symmetries
    traces = (equivalent.flatten(2) @ candidates.rotations.flatten(1).T).amax(dim=1)
    is_same_target = views.target_indices[:, None] == candidates.target_indices
    return torch.where(is_same_target, (3 - traces).clamp(min=0), _INTER_CLASS_DISTANCE)


def _exponentiate_skew_matrices(skew: Tensor) -> Tensor:
    """Return rotations (N, 3, 3) by Rodrigues' formula, which is quicker than `matrix_exp`."""
    angles = torch.linalg.matrix_norm(skew, keepdim=True) / 2**0.5
    first_order = torch.sinc(angles / torch.pi) * skew
    second_order = torch.sinc(angles / (2 * torch.pi)).square() / 2 * (skew @ skew)
    return torch.eye(3, device=skew.device) + first_order + second_order

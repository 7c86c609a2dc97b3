"""A new label plane needs only its declaration, as these two show."""

import numpy as np
import torch
from helpers import FORMAT_1
from pipeline_helpers import build_cyclic_batch, load_builder

from earthshine.data_pipeline.data_spec import DataSpec
from earthshine.data_pipeline.planes import INSTANCE_IDS, Plane
from earthshine.geometry.crop_camera import compute_cell_centers
from earthshine.rasterizer.numpy_backend import rasterize_face_ids

CROP_SIZE = 64


def rasterize_part_ids(region):
    (instance,), camera = region.instances, region.camera
    mesh = region.targets[instance.target_index].mesh
    face_ids = rasterize_face_ids(
        mesh, instance.body_to_camera, camera.matrix, camera.width, camera.height
    )
    return np.where(face_ids >= 0, 1 + mesh.face_parts[face_ids], 0)[None]


PART_IDS = Plane(
    "part_ids", "uint8", "nearest", lambda passes, _: [passes.parts], rasterize_part_ids
)
DEPTH = Plane("depth", "float32", "nearest", lambda passes, _: [passes.depth], None)


def build_batch(relight):
    data_spec = DataSpec(label_planes=(DEPTH, PART_IDS, INSTANCE_IDS))
    builder = load_builder(FORMAT_1 / "whole", data_spec, CROP_SIZE, relight)
    return build_cyclic_batch(builder, 4, CROP_SIZE), builder.targets[0].mesh


def test_depth_plane_unprojects_onto_mesh():
    batch, mesh = build_batch(relight=True)
    assert batch.planes["depth"].shape == (4, 1, CROP_SIZE, CROP_SIZE)
    assert batch.planes["depth"].dtype == torch.float32
    pixels = torch.from_numpy(np.c_[compute_cell_centers(CROP_SIZE), np.ones(CROP_SIZE**2)])
    rays = pixels @ batch.homographies.inverse().mT
    points_camera = rays / rays[..., 2:] * batch.planes["depth"].flatten(1)[..., None]
    poses = batch.body_to_camera[:, 0]
    points_body = (points_camera - poses[:, None, :3, 3]) @ poses[:, :3, :3]
    points_body = points_body[batch.planes["instance_ids"].flatten(1) == 1].numpy()
    low, high = mesh.bounding_box
    distances = np.linalg.norm(points_body - points_body.clip(low, high), axis=1)
    assert len(distances) > 1000 and np.quantile(distances, 0.95) < 0.02 * mesh.diameter


def test_part_plane_agrees_between_render_passes_and_images():
    rendered, composited = (build_batch(relight)[0].planes for relight in (True, False))
    is_target = (rendered["instance_ids"] == 1) & (composited["instance_ids"] == 1)
    expected = rendered["part_ids"][is_target]
    assert expected.dtype == torch.uint8 and len(expected.unique()) > 1
    assert (composited["part_ids"][is_target] == expected).float().mean() > 0.9
    assert not composited["depth"].any()  # it has no reader for images

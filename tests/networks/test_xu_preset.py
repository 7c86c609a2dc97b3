"""The preset after Xu et al., and the parts that only it uses."""

import numpy as np
import pytest
import torch

from earthshine import load_target
from earthshine.data_pipeline.sources import open_readers, read_sources
from earthshine.geometry.array_ops import compute_box_iou
from earthshine.methods.faster_rcnn import network as faster_rcnn
from earthshine.methods.heatmap.loss import compute_heatmap_losses
from earthshine.methods.heatmap.settings import HeatmapSettings
from earthshine.methods.registry import get_method
from earthshine.networks.box_labels import compute_truncation_weight
from earthshine.networks.pose_labels import KeypointLabelEncoder
from earthshine.randomizers.recipe import load_recipe
from earthshine.training.data_loading import create_training_data
from earthshine.training.distributed import DistributedContext
from earthshine.training.presets import resolve_train_settings


def resolve_preset(preset, *overrides, device="cpu"):
    targets = [load_target("boxsat")]
    recipe = load_recipe("nominal", [])
    return resolve_train_settings(
        [], preset, None, targets, recipe, overrides, torch.device(device)
    )


def overfit_network(model, dataset, boxsat, step_count):
    """Train the preset's network at 64 px on four fixed crops. Return its outputs and the batch."""
    resolved = resolve_preset("xu", f"{model}.crop=64")
    method = get_method(model)
    torch.manual_seed(0)
    network = method.import_network_type()([boxsat], resolved.networks[model], "hub")
    data = create_training_data(
        read_sources(open_readers([dataset]), [boxsat], None),
        network,
        method.create_data_spec(network.settings),
        resolved.settings,
        DistributedContext(),
    )
    batches = (
        data.training.build_batch(np.arange(4) % 3, 64, np.random.default_rng(seed))
        for seed in range(99)
    )
    batch = next(
        batch
        for batch in batches
        if (compute_truncation_weight(batch.boxes, 64) * batch.is_valid).min() == 1
    )
    optimizer = torch.optim.Adam(network.parameters(), resolved.settings.learning_rate, fused=True)
    # Without decay, the noise of the last step would decide the result.
    scheduler = torch.optim.lr_scheduler.LambdaLR(
        optimizer, lambda step: min(1, (step_count - step) / 40)
    )
    losses = []
    for _ in range(step_count):
        optimizer.zero_grad()
        losses.append(sum(network.compute_loss(batch).values()))
        losses[-1].backward()
        optimizer.step()
        scheduler.step()
    assert losses[-1] < 0.3 * losses[0]
    with torch.no_grad():
        return network.eval()(batch.images, batch.target_indices[:, 0]), batch


def test_xu_keypoint_network_overfits_four_crops(dataset, boxsat):
    output, batch = overfit_network("heatmap", dataset, boxsat, step_count=80)
    expected = KeypointLabelEncoder([boxsat]).project_canonical_keypoints(batch)
    assert (output.pixels[:, ::3] - expected).norm(dim=2).median() < 2


def test_xu_detector_overfits_four_crops(dataset, boxsat, monkeypatch):
    monkeypatch.setattr(faster_rcnn, "_NECK_WIDTH", 64)  # the full width takes minutes
    output, batch = overfit_network("faster_rcnn", dataset, boxsat, step_count=80)
    expected = batch.boxes[:, 0].clamp(-0.5, 63.5)
    assert compute_box_iou(output.boxes[:, 0, 0].numpy(), expected.numpy()).mean() > 0.6


def test_presets_match_paper_and_default_follows_device():
    heatmap = resolve_preset("xu").networks["heatmap"]
    assert (heatmap.crop, heatmap.sigma, heatmap.hard_keypoints, heatmap.dilation) == (768, 2, 8, 2)
    on_cpu, on_gpu = (resolve_preset(None, device=device).networks for device in ("cpu", "cuda"))
    assert list(on_cpu) == list(on_gpu) == ["heatmap", "detector"]
    assert on_cpu["heatmap"].crop < on_gpu["heatmap"].crop


def test_heatmap_loss_with_mining_uses_only_hardest_keypoints():
    heatmaps = torch.arange(1.0, 12).view(1, 11, 1, 1).requires_grad_()
    settings = HeatmapSettings(loss="squared", hard_keypoints=8)
    (loss,) = compute_heatmap_losses(heatmaps, torch.zeros_like(heatmaps), settings)
    loss.backward()
    assert loss.item() == pytest.approx(np.mean(np.arange(4, 12) ** 2))
    assert (heatmaps.grad.flatten() > 0).tolist() == [False] * 3 + [True] * 8


def test_pooled_pyramid_connects_every_level_to_every_branch():
    maps = {str(n): torch.rand(1, 2, 16 >> n, 16 >> n, requires_grad=True) for n in range(4)}
    for name, level in faster_rcnn.PooledPyramid([2] * 4, 8)(maps).items():
        assert level.shape[2:] == maps[name].shape[2:]
        gradients = torch.autograd.grad(level.sum(), list(maps.values()), retain_graph=True)
        assert all(gradient.any() for gradient in gradients)

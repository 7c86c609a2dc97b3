"""What every method's loss has in common: named terms, sample weights and validity masks."""

from dataclasses import replace

import pytest
import torch
from synthetic_batches import create_small_network, sample_batch, select_crops

from earthshine.methods.faster_rcnn import network as faster_rcnn

LOSS_TERMS = {
    "heatmap": {"heatmap"},
    "segmentation": {"class", "offset", "heatmap", "confidence"},
    "detector": {"score", "box"},
    "faster_rcnn": {"objectness", "rpn_box_reg", "classifier", "box_reg"},
    "descriptor": {"triplet", "pair", "proxy_triplet", "proxy_pair"},
    "viewpoint": {"objectness", "class", "box", "viewpoint"},
    "drogue": {"hinge"},
}


@pytest.fixture(autouse=True)
def narrow_faster_rcnn_neck(monkeypatch):
    monkeypatch.setattr(faster_rcnn, "_NECK_WIDTH", 8)


def compute_loss_values(network, batch):
    torch.manual_seed(0)
    with torch.no_grad():
        return {name: term.item() for name, term in network.compute_loss(batch).items()}


@pytest.mark.parametrize("model", LOSS_TERMS)
def test_compute_loss_gives_no_gradient_to_crops_of_zero_weight(model):
    network = create_small_network(model)
    for layer in network.modules():
        if isinstance(layer, torch.nn.modules.batchnorm._BatchNorm):
            layer.eval()  # batch statistics would couple the crops
    # The SVM's crops are negatives, and the descriptor's crops 0 and 2 are each other's positives.
    batch = sample_batch(network.targets[0], 4, margin=1 if model == "drogue" else 1.3)
    batch = replace(batch, sample_weights=torch.tensor([2.0, 0, 1, 0]))
    terms = network.compute_loss(replace(batch, images=batch.images.requires_grad_()))
    assert set(terms) == LOSS_TERMS[model]
    assert all(term.shape == () and term.isfinite() for term in terms.values())
    terms.pop("triplet", None)  # every crop is a negative of the others
    (gradient,) = torch.autograd.grad(sum(terms.values()), batch.images)
    assert gradient.flatten(1).any(dim=1).tolist() == [True, False, True, False]


@pytest.mark.parametrize("model", ["heatmap", "detector", "viewpoint"])
def test_compute_loss_counts_weight_two_as_repeated_crop(model):
    network = create_small_network(model).eval()
    batch = sample_batch(network.targets[0], 2)
    weighted = replace(batch, sample_weights=torch.tensor([2.0, 1]))
    expected = compute_loss_values(network, select_crops(batch, [0, 0, 1]))
    assert compute_loss_values(network, weighted) == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize("model", ["detector", "faster_rcnn", "viewpoint", "drogue"])
def test_compute_loss_treats_invalid_instance_as_outside_crop(model):
    network = create_small_network(model)
    batch = sample_batch(network.targets[0], 2, margin=4 if model == "drogue" else 1.3)
    invalid = compute_loss_values(network, replace(batch, is_valid=~batch.is_valid))
    outside = compute_loss_values(network, replace(batch, boxes=batch.boxes + 1000))
    assert invalid == pytest.approx(outside)
    assert invalid != pytest.approx(compute_loss_values(network, batch))

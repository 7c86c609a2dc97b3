"""The timm backbones, their weights and their input channels."""

import pytest
import timm
import torch
from safetensors.torch import save_file

from earthshine import UserError
from earthshine.imaging.resample import OUT_OF_BOUNDS_VALUE
from earthshine.networks import pretrained
from earthshine.networks.backbones import Backbone
from earthshine.networks.input_normalization import normalize_crops
from earthshine.networks.settings import NetworkSettings


@pytest.mark.slow
def test_dilate_fusions_changes_only_downward_fusions():
    backbone = Backbone(NetworkSettings(backbone="hrnet_w18.ms_aug_in1k"))
    backbone.dilate_fusions(2)
    dilated = [layer for layer in backbone.modules() if getattr(layer, "dilation", 0) == (2, 2)]
    # One module of 2 branches, four of 3 and three of 4; a drop of n levels takes n convolutions.
    assert len(dilated) == 1 + 4 * (1 + 1 + 2) + 3 * (1 + 1 + 1 + 2 + 2 + 3)
    shapes = {(layer.kernel_size, layer.stride, layer.padding) for layer in dilated}
    assert shapes == {((3, 3), (2, 2), (2, 2))}
    assert backbone.channels == [18, 36, 72, 144]
    with pytest.raises(UserError, match="dilation=2 needs an HRNet"):
        Backbone(NetworkSettings()).dilate_fusions(2)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["resnet50", "convnext_tiny", "vit_small_patch14_dinov2"])
def test_backbone_returns_maps_at_four_strides(name):
    backbone = Backbone(NetworkSettings(backbone=name))
    shapes = [tuple(maps.shape[1:]) for maps in backbone(torch.rand(2, 1, 64, 64))]
    assert shapes == [(width, 16 >> n, 16 >> n) for n, width in enumerate(backbone.channels)]


@pytest.mark.parametrize("source", ["file", "hub"])
def test_backbone_loads_weights_from_file_or_hub(source, tmp_path, monkeypatch):
    name = "mobilenetv3_small_050.lamb_in1k"
    expected = timm.create_model(name).state_dict()
    path = tmp_path / "model.safetensors"
    save_file(expected, path)
    hub_files = {(f"timm/{name}", "model.safetensors"): path} if source == "hub" else {}
    monkeypatch.setattr(pretrained, "try_to_load_from_cache", lambda *_: None)
    monkeypatch.setattr(pretrained, "hf_hub_download", lambda *address: hub_files[address])
    backbone = Backbone(NetworkSettings(backbone=name), "hub" if source == "hub" else str(path))
    loaded = backbone.model.state_dict()
    assert len(loaded) > 200 and all(torch.equal(loaded[key], expected[key]) for key in loaded)


def test_normalize_crops_is_invariant_to_gain_and_black_level():
    crop = torch.rand(1, 1, 64, 64, generator=torch.Generator().manual_seed(0)) ** 4
    assert torch.allclose(normalize_crops(crop), normalize_crops(0.05 * crop + 0.1), atol=0.01)
    for value in (0.0, 1.0, OUT_OF_BOUNDS_VALUE):
        assert normalize_crops(torch.full_like(crop, value)).isfinite().all()

import pytest
import timm
import torch
from safetensors.torch import save_file
from torch.nn import functional as F

from braidseg import UserError
from braidseg.models import AsppResNet, BiSeNetV2
from braidseg.models.cost import count_cost
from braidseg.models.layers import PooledNorm, upsample, warp
from braidseg.models.multipath import AlignedFusion


def test_baseline_has_the_published_size():
    params, gmacs = count_cost(BiSeNetV2(19), (512, 1024))
    assert params == 3_358_627
    assert gmacs == pytest.approx(24.6, abs=0.15)


def test_zero_offsets_are_bilinear_resizing():
    feature = torch.randn(2, 3, 5, 7)
    expected = F.interpolate(feature, (20, 28), mode="bilinear")
    torch.testing.assert_close(warp(feature, torch.zeros(2, 2, 20, 28), 4), expected)
    cut = torch.zeros(2, 2, 17, 26)
    torch.testing.assert_close(warp(feature, cut, 4), expected[..., :17, :26])
    torch.testing.assert_close(upsample(feature, 4, cut), expected[..., :17, :26])


def test_offsets_are_pixels_of_their_own_grid_even_in_bfloat16():
    feature, offsets = torch.randn(1, 1, 4, 200), torch.zeros(1, 2, 16, 800)
    plain = warp(feature, offsets, 4)
    offsets[:, 0] = 1
    with torch.autocast("cpu", torch.bfloat16):
        shifted = warp(feature, offsets.bfloat16(), 4)
    torch.testing.assert_close(shifted[..., :-1], plain[..., 1:], atol=1e-3, rtol=0)


@pytest.mark.parametrize("literal", [False, True])
def test_only_the_literal_fusion_starts_blind_to_detail(literal):
    fusion, semantic = AlignedFusion(4, 4, literal).eval(), torch.randn(1, 4, 2, 2)
    one, other = (fusion(torch.randn(1, 4, 8, 8), torch.randn(1, 4, 2, 2), semantic) for _ in "ab")
    assert torch.equal(one, other) == literal


def test_pooled_norm_keeps_magnitudes_in_a_batch_of_two():
    x = torch.tensor([3.0, 5.0]).view(2, 1, 1, 1)
    torch.testing.assert_close(PooledNorm(1).train()(x), x, atol=1e-3, rtol=0)


def test_backbone_weights_come_from_a_file(tmp_path):
    source = timm.create_model("resnet18")
    save_file(source.state_dict(), tmp_path / "resnet.safetensors")
    network = AsppResNet(3, "resnet18.a1_in1k", str(tmp_path / "resnet.safetensors"))
    assert torch.equal(network.backbone.layer4[1].conv2.weight, source.layer4[1].conv2.weight)
    assert network.backbone.layer4[1].conv2.dilation == (4, 4)


def test_a_failed_download_is_an_error(monkeypatch):
    def unreachable(*args, **kwargs):
        raise OSError("no route")

    monkeypatch.setattr("timm.models._hub.hf_hub_download", unreachable)
    with pytest.raises(UserError, match=r"(?s)resnet50.a1_in1k.*pretrained=FILE"):
        AsppResNet(3, "resnet50.a1_in1k", pretrained=True)


def test_a_misspelt_backbone_gets_the_nearest_name():
    with pytest.raises(UserError, match=r"Did you mean resnet18.a1_in1k"):
        AsppResNet(3, "resnt18.a1_in1k")

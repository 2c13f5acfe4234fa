import copy

import numpy as np
import pytest
import timm
import torch
from safetensors.torch import load_file, save_file
from support import QUICK, photo, train

from braidseg import UserError
from braidseg.inference.convert import to_onnx
from braidseg.inference.loading import from_onnx
from braidseg.inference.torch_backend import TorchBackend
from braidseg.labels import LabelSet
from braidseg.models import Braid
from braidseg.models.encoders import create_encoder
from braidseg.scaling import InputSize
from braidseg.spec import ModelSpec
from braidseg.training.sync_batch_norm import SyncBatchNorms

SMALL = "mobilenetv4_conv_small"


@pytest.mark.parametrize(
    "name", ["test_vit3", "vit_small_patch14_dinov2", "vit_small_patch14_reg4_dinov2"]
)
def test_tokens_are_timms_own_at_its_own_size(name):
    options = {"depth": 4, "img_size": 112}
    with pytest.MonkeyPatch.context() as patch:
        create = timm.create_model
        patch.setattr(timm, "create_model", lambda *a, **k: create(*a, **k, **options))
        encoder = create_encoder(name, False).eval()
    images = torch.randn(2, 3, 112, 112)
    with torch.no_grad():
        taps = encoder.transformer.forward_intermediates(images, intermediates_only=True)
        (tokens,) = encoder(images)
    normed = [torch.layer_norm(tap.movedim(1, 3), tap.shape[1:2]) for tap in taps]
    torch.testing.assert_close(tokens, torch.cat(normed, 3).movedim(3, 1), atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("name", ["test_resnet", "test_convnext", "test_efficientnet"])
def test_other_encoders_take_any_size_and_export(name):
    network = Braid(3, name).eval()
    spec = ModelSpec(name, {}, LabelSet.named("abc"), InputSize(64, 96))
    exported = from_onnx(to_onnx(network, spec), "onnxruntime").backend
    for size in [(17, 33), (72, 40)]:
        logits = TorchBackend(network, "cpu").run(photo(0, size))
        assert logits.shape == (-(-size[0] // 4), -(-size[1] // 4), 3)
        np.testing.assert_allclose(exported.run(photo(0, size)), logits, atol=1e-4)


@pytest.mark.parametrize("name", ["swin_tiny_patch4_window7_224", "mixer_s32_224"])
def test_an_encoder_that_does_not_fit_is_refused(name):
    with pytest.raises(UserError, match="does not suit"):
        Braid(3, name)


def test_training_leaves_the_first_levels_of_a_pretrained_encoder_alone(tmp_path, small):
    before = timm.create_model(SMALL).state_dict()
    save_file(before, tmp_path / "encoder.safetensors")

    def changed(out, pretrained):
        run = train(tmp_path / out, *small, *QUICK, f"pretrained={pretrained}")
        after = torch.load(run / "last.ckpt")["weights"]
        counters = [key for key in before if key.startswith("blocks") and "tracked" in key]
        return {key.split(".")[1] for key in counters if after[f"backbone.stages.{key}"]}, run

    blocks, run = changed("pretrained", tmp_path / "encoder.safetensors")
    assert blocks == set("234")
    after = load_file(run / "model.safetensors")
    for key in ("conv_stem.weight", "bn1.running_mean", "blocks.1.1.conv.weight"):
        assert after[f"backbone.stages.{key}"].equal(before[key])
    assert changed("random", "false")[0] == set("01234")


def test_synchronised_batch_norm_computes_the_same():
    network, images = Braid(3, SMALL).eval(), torch.randn(1, 3, 64, 64)
    converted = SyncBatchNorms().apply(copy.deepcopy(network))
    assert any(isinstance(layer, torch.nn.SyncBatchNorm) for layer in converted.modules())
    torch.testing.assert_close(converted(images).logits, network(images).logits)

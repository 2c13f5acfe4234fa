"""A network's encoder, classifiers and normalisation, as training and the saved model use them."""

import numpy as np
import pytest
import timm
import torch
from safetensors.torch import load_file, save_file
from support import QUICK, SMALLER, blocks, make_folders, photo, train

import braidseg
from braidseg.models import parts
from braidseg.models.layers import MIN_POOLED_BATCH, PooledNorm
from braidseg.models.weights import load_network, start_from
from braidseg.runs.catalogue import model_names, named_architecture
from braidseg.spec import IMAGENET, read_spec
from braidseg.training.sync_batch_norm import SyncBatchNorms

HALVES = "test_efficientnet_gn.r160_in1k"  # timm gives it a mean and a deviation of 0.5


def weights_file(folder, name):
    save_file(timm.create_model(name).state_dict(), folder / "encoder.safetensors")
    return folder / "encoder.safetensors"


def test_a_model_normalises_as_its_encoder_was_pretrained(tmp_path, small):
    words = [*small, *QUICK, "model=braid_s", f"backbone={HALVES}", "trainer.precision=32"]
    run = train(tmp_path / "runs", *words, f"pretrained={weights_file(tmp_path, HALVES)}")
    config = timm.get_pretrained_cfg(HALVES)
    network, spec = load_network(run / "model.safetensors", trust_code=False)
    assert tuple(spec.normalisation) == (config.mean, config.std) != tuple(IMAGENET)

    rgb = photo(0, (spec.input_size.height, spec.input_size.width))
    image = (torch.from_numpy(rgb) / 255 - torch.tensor(config.mean)) / torch.tensor(config.std)
    with torch.no_grad():
        expected = network(image.permute(2, 0, 1)[None]).logits[0].permute(1, 2, 0)
    for backend in ("torch", "onnxruntime"):
        logits = braidseg.load(run, backend=backend).logits(rgb)
        np.testing.assert_allclose(logits, expected, atol=1e-3 * float(expected.abs().max()))

    tuned = train(tmp_path / "tuned", *small, *QUICK, f"init={run}")
    assert read_spec(tuned / "model.safetensors").normalisation == spec.normalisation


@pytest.mark.parametrize("name", model_names())
def test_each_encoder_has_pretrained_weights(name):
    architecture = named_architecture(name, None)
    for encoder in filter(None, map(architecture.get, ("backbone", "slow"))):
        assert encoder in timm.list_pretrained()


@pytest.mark.parametrize("name", model_names())
def test_the_declared_classifiers_are_the_layers_that_give_logits(name):
    network = braidseg.create_model(name, 5, pretrained=False, **SMALLER.get(name, {}))
    declared = parts.classifiers_of(network, 5)
    traced = parts.classifiers_of(torch.nn.Sequential(network), 5)  # which declares nothing
    assert declared and set(declared) == set(traced)


def test_init_between_sets_of_as_many_classes_as_an_encoder_layer_has_channels(tmp_path):
    root = make_folders(tmp_path / "set", [blocks(range(24), (48, 96))] * 3)
    words = ["data=custom", f"data.root={root}", *QUICK, "recipe.steps=2", "model=braid_s"]
    backbone = "mobilenetv3_small_100"  # a squeeze-and-excitation layer gives 24, with a bias
    run = train(tmp_path / "runs", *words, f"backbone={backbone}", "pretrained=false")
    network = braidseg.create_model("braid_s", 24, backbone=backbone, pretrained=False)
    start_from(network, tuple(f"new_{n}" for n in range(24)), run / "model.safetensors", (32, 32))
    earlier = load_file(run / "model.safetensors")
    fresh = {key for key, tensor in network.state_dict().items() if not tensor.equal(earlier[key])}
    classifiers = {name for name, layer in network.named_modules() if layer in network.classifiers}
    assert {key.rpartition(".")[0] for key in fresh} == classifiers


@pytest.mark.parametrize(
    ("model", "options", "stem", "deep"),
    [
        (
            "smp",
            {"backbone": "resnet18", "pretrained": False},
            "model.conv1",
            "model.layer3.0.conv1",
        ),
        ("segmentation_models_pytorch.Unet", {"encoder_weights": None}, "conv1", "layer3.0.conv1"),
        (
            "torchvision.models.segmentation.fcn_resnet50",
            {"weights_backbone": None},
            "conv1",
            "layer3.2.conv1",
        ),
    ],
)
def test_peers_get_the_encoders_rate_and_freezing(model, options, stem, deep):
    network = braidseg.create_model(model, 2, **options)
    module = braidseg.SegmentationModule(network, "ab", lr=1, encoder_lr=0.25, frozen_levels=2)
    rates = {
        p: group["lr"] for group in module.build_optimiser().param_groups for p in group["params"]
    }
    encoder = parts.encoder_of(network)
    assert not encoder.get_submodule(stem).weight.requires_grad
    assert encoder.get_submodule(deep).weight.requires_grad
    assert {rates[p] for p in encoder.parameters()} == {0.25}
    assert {rates[p] for p in set(network.parameters()) - set(encoder.parameters())} == {1}


def test_synchronised_batch_norm_keeps_the_rule_for_pooled_features():
    network, pooled = torch.nn.Sequential(PooledNorm(4)), torch.randn(MIN_POOLED_BATCH - 1, 4, 1, 1)
    expected = network(pooled)
    network[0].reset_running_stats()
    synchronised = SyncBatchNorms().apply(network)
    assert isinstance(synchronised[0], torch.nn.SyncBatchNorm)
    torch.testing.assert_close(synchronised(pooled), expected)

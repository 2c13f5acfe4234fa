"""What every network must do."""

import math

import numpy as np
import pytest
import torch
from support import SMALLER, photo

from braidseg.inference.convert import to_onnx
from braidseg.inference.gpu_backend import GpuBackend
from braidseg.inference.loading import from_onnx
from braidseg.inference.segmenter import Segmenter
from braidseg.inference.torch_backend import TorchBackend
from braidseg.labels import LabelSet
from braidseg.models.build import build_network
from braidseg.models.parts import normalisation_of
from braidseg.models.weights import load_network, save_weights
from braidseg.runs.catalogue import architecture_for, model_names
from braidseg.scaling import InputSize
from braidseg.spec import ModelSpec


@pytest.fixture(params=model_names())
def model(request):
    architecture = architecture_for(
        request.param, SMALLER.get(request.param, {}) | {"pretrained": False}
    )
    torch.manual_seed(0)
    network = build_network(architecture, 5, trust_code=False)
    for name, parameter in network.named_parameters():
        if not parameter.any():  # offsets and residual gains start at zero, which would hide faults
            torch.nn.init.normal_(parameter, std=0.5 if "offsets.bias" in name else 0.05)
    for layer in network.modules():  # likewise for folding
        if isinstance(layer, torch.nn.BatchNorm2d):
            layer.running_mean.normal_(0, 0.1)
            layer.running_var.uniform_(0.8, 1.5)
    labels, moments = LabelSet.named("abcde"), normalisation_of(network)
    return network, ModelSpec(request.param, architecture, labels, InputSize(64, 96), {}, moments)


def test_any_size_gives_labels_of_that_size(model):
    backend = TorchBackend(model[0], "cpu")
    for size in [(513, 513), (427, 640), (17, 33)]:
        logits = backend.run(photo(0, size))
        assert backend.to_labels(logits, size).shape == size
        seen = size
        if zoom := getattr(model[0], "zoom", None):
            seen = [16 * math.ceil(side * zoom / 16) for side in size]
        assert logits.shape in [(-(-seen[0] // s), -(-seen[1] // s), 5) for s in (1, 4, 8)]


@pytest.mark.parametrize("batch", [1, 2, 4])
def test_every_parameter_gets_a_gradient(model, batch):
    network = model[0].train()
    output = network(torch.randn(batch, 3, 65, 49))
    sum(logits.square().mean() for logits in (output.logits, *output.boosters)).backward()
    for name, parameter in network.named_parameters():
        if name.startswith("slow."):
            assert parameter.grad is None, name
        else:
            assert parameter.grad.isfinite().all() and parameter.grad.any(), name


def test_it_trains_under_autocast(model):
    with torch.autocast("cpu", torch.bfloat16):
        logits = model[0].train()(torch.randn(2, 3, 33, 33)).logits
    assert logits.dtype == torch.bfloat16 and logits.isfinite().all()


def test_saved_folded_and_exported_it_computes_the_same(model, tmp_path):
    network, spec = model
    save_weights(network.state_dict(), spec, tmp_path / "model.safetensors")
    loaded, loaded_spec = load_network(tmp_path / "model.safetensors", trust_code=False)
    assert loaded_spec == spec
    file = to_onnx(loaded, spec)
    others = [from_onnx(file, backend) for backend in ("onnxruntime", "openvino")]
    others.append(Segmenter(GpuBackend(loaded, (64, 96), "cpu"), spec))
    left = [
        name for name, layer in loaded.named_modules() if "BatchNorm" in repr(type(layer).mro())
    ]
    assert all(name.startswith("boosters.") for name in left), left
    for size in [(64, 96), (110, 50)]:
        expected = Segmenter(TorchBackend(network, "cpu"), spec).logits(photo(1, size))
        for other in others:
            tolerance = 1e-3 if other.backend.precision == "float32" else 0.15
            error = np.abs(other.logits(photo(1, size)) - expected).max()
            assert error < tolerance * np.abs(expected).max(), other.backend.name

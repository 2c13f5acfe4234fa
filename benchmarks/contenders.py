"""A network with random weights, deployed at 512x1024 with 19 classes."""

import numpy as np
import torch
from torch import nn

from braidseg.export.int8 import quantise
from braidseg.inference.benchmark import PAPER_SIZE, Contender, made_up_frame
from braidseg.inference.convert import to_onnx
from braidseg.inference.loading import from_onnx
from braidseg.inference.onnx_file import OnnxFile
from braidseg.inference.torch_backend import FromBytes
from braidseg.labels import LabelSet
from braidseg.models.build import build_network
from braidseg.runs.catalogue import named_architecture
from braidseg.scaling import InputSize
from braidseg.spec import ModelSpec

CLASSES = 19
FRAME = made_up_frame(PAPER_SIZE)


def ours(name: str) -> nn.Module:
    torch.manual_seed(0)
    return build_network(named_architecture(name, None), CLASSES, trust_code=False)


def settle_batch_norm(network: nn.Module) -> None:
    """With its starting statistics, a deep network's features fade to one class everywhere."""
    for layer in network.modules():
        if isinstance(layer, nn.BatchNorm2d):
            layer.momentum = 1
    with torch.no_grad():
        FromBytes(network).train()(torch.tensor(np.stack([FRAME[::2, ::2], FRAME[::-2, ::-2]])))


def in_both_precisions(name: str, network: nn.Module) -> list[OnnxFile]:
    settle_batch_norm(network)
    labels = LabelSet.named([str(i) for i in range(CLASSES)])
    file = to_onnx(network, ModelSpec(name, {}, labels, InputSize(*PAPER_SIZE, exact=True)))
    return [file, quantise(file, [FRAME])]


def deployed(file: OnnxFile) -> Contender:
    return Contender(file.spec.name, from_onnx(file, None), FRAME, file.params, file.gmacs)

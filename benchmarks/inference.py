"""Our networks, two peers and eager PyTorch, from bytes to labels, taking turns in one run.

512x1024, 19 classes, random weights. The peers' own last upsampling is cut off, so that they
get the same quick labels as ours.
"""

import braidseg  # noqa: F401  (switches off the libraries' calls home)

# isort: split
from dataclasses import replace

import numpy as np
import segmentation_models_pytorch as smp
import torch
from eager import EagerBackend
from torch import Tensor, nn
from torchvision.models.segmentation import lraspp_mobilenet_v3_large

from braidseg.cli import printing
from braidseg.inference.benchmark import PAPER_SIZE, Contender, made_up_frame, time_side_by_side
from braidseg.inference.convert import quantise, to_onnx
from braidseg.inference.loading import from_onnx
from braidseg.inference.segmenter import Segmenter
from braidseg.inference.torch_backend import FromBytes
from braidseg.labels import LabelSet
from braidseg.models.build import build_network
from braidseg.scaling import InputSize
from braidseg.spec import ModelSpec
from braidseg.training.sweep import named_architecture

CLASSES = 19


class LrAspp(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.whole = lraspp_mobilenet_v3_large(weights_backbone=None, num_classes=CLASSES)

    def forward(self, images: Tensor) -> Tensor:
        return self.whole.classifier(self.whole.backbone(images))


def networks() -> dict[str, nn.Module]:
    torch.manual_seed(0)
    ours = {
        name: build_network(named_architecture(name, None), CLASSES, trust_code=False)
        for name in ("baseline", "full", "braid_n")
    }
    deeplab = smp.DeepLabV3Plus("resnet18", encoder_weights=None, classes=CLASSES, upsampling=1)
    return ours | {"LR-ASPP (MobileNetV3)": LrAspp(), "DeepLabV3+ (ResNet-18)": deeplab}


def settle_batch_norm(network: nn.Module, frame: np.ndarray) -> None:
    """With its starting statistics, a deep network's features fade to one class everywhere."""
    for layer in network.modules():
        if isinstance(layer, nn.BatchNorm2d):
            layer.momentum = 1
    with torch.no_grad():
        FromBytes(network).train()(torch.tensor(np.stack([frame[::2, ::2], frame[::-2, ::-2]])))


def main() -> None:
    frame = made_up_frame(PAPER_SIZE)
    labels = LabelSet.named([str(i) for i in range(CLASSES)])
    contenders = []
    for name, network in networks().items():
        settle_batch_norm(network, frame)
        spec = ModelSpec(name, {}, labels, InputSize(*PAPER_SIZE, exact=True))
        file = to_onnx(network, spec)
        deployed = Contender(name, from_onnx(file, None), frame, file.params, file.gmacs)
        if name == "full":
            eager = Segmenter(EagerBackend(network), spec)
            contenders.insert(0, replace(deployed, segmenter=eager))
        int8 = from_onnx(quantise(file, [frame]), None)
        contenders += [deployed, replace(deployed, segmenter=int8)]

    results = time_side_by_side(contenders, seconds=4)
    printing.speeds(results, as_json=False)
    for result in results[1:]:
        if result["model"] == "full":
            ratio = results[0]["median_ms"] / result["median_ms"]
            print(f"full in {result['precision']} is {ratio:.1f} times as fast as eager PyTorch.")


if __name__ == "__main__":
    main()

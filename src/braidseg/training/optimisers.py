"""The optimisers, their parameter groups, and the learning-rate schedule."""

from collections import defaultdict
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from braidseg.inference.hardware import has_bf16
from braidseg.models.multipath import OffsetField
from braidseg.models.weights import is_classifier

DECAY_POWER = 0.9
MOMENTUM = 0.9
NARROW = 8  # a first convolution or an offset field: too few directions to orthogonalise
BLOCK = 128
# Muon leaves offset fields to AdamW, whose steps at the whole rate throw them off the image.
OFFSET_LR = 0.02

OptimiserFactory = Callable[[nn.Module], torch.optim.Optimizer]


def schedule(step: int, steps: int, warmup: int) -> float:
    """The share of the learning rate at a step: a linear rise, then polynomial decay."""
    if step < warmup:
        return (step + 1) / warmup
    return (1 - (step - warmup) / (steps - warmup)) ** DECAY_POWER


def build_optimiser(
    network: nn.Module,
    num_classes: int,
    name: str,
    lr: float,
    weight_decay: float,
    backbone_lr: float,
) -> torch.optim.Optimizer:
    members = defaultdict(list)
    for layer_name, layer in network.named_modules():
        share = backbone_lr if layer_name.startswith("backbone") else 1
        if name == "muon" and isinstance(layer, OffsetField):
            share = OFFSET_LR
        for parameter in layer.parameters(recurse=False):
            is_matrix = parameter.ndim > 1
            # Left to choose by shape, timm would also give Muon the classifier.
            fallback = not is_matrix or min(parameter.shape[:2]) < NARROW
            fallback |= is_classifier(layer, num_classes)
            members[share, is_matrix, fallback].append(parameter)
    groups: list[dict[str, Any]] = [
        {
            "params": parameters,
            "peak_lr": lr * share,
            "weight_decay": weight_decay * is_matrix,
            "use_fallback": fallback,
        }
        for (share, is_matrix, fallback), parameters in members.items()
    ]
    if name == "muon":
        return _muon(groups, lr)
    if name == "sgd":
        return torch.optim.SGD(groups, lr, momentum=MOMENTUM)
    return {"adam": torch.optim.Adam, "adamw": torch.optim.AdamW}[name](groups, lr)


def _muon(groups: list[dict[str, Any]], lr: float) -> torch.optim.Optimizer:
    from timm.optim import muon

    newton_schulz = muon.zeropower_via_newtonschulz

    def orthogonalise(update: Tensor, *arguments: Any, **options: Any) -> Tensor:
        """timm's routine, made cheap: on a CPU it can cost more than the forward and backward pass.

        Blocks of rows cost in proportion to the weights, not to their square; and
        bfloat16, which timm always uses, is five times slower where it is emulated.
        """
        if update.shape[0] > update.shape[1]:
            return orthogonalise(update.mT, *arguments, **options).mT
        rows, columns = update.shape
        blocks = update.reshape(-1, BLOCK if rows % BLOCK == 0 else rows, columns)
        options["dtype"] = torch.bfloat16 if has_bf16(update.device.type) else torch.float32
        return newton_schulz(blocks, *arguments, **options).reshape(rows, columns)

    class BlockMuon(muon.Muon):
        def step(self, closure: Any = None) -> Any:
            muon.zeropower_via_newtonschulz = orthogonalise  # type: ignore[assignment]
            try:
                return super().step(closure)
            finally:
                muon.zeropower_via_newtonschulz = newton_schulz

    return BlockMuon(groups, lr, momentum=MOMENTUM, nesterov=True)

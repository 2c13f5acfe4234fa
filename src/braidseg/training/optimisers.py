"""The optimisers, and the groups that a network's parameters fall into."""

from collections import defaultdict
from collections.abc import Callable, Collection
from functools import partial
from typing import Any

import torch
from torch import nn

from braidseg.models.multipath import OffsetField
from braidseg.training.muon import Muon

NARROW = 8  # a first convolution or an offset field: too few directions to orthogonalise
# Muon leaves offset fields to AdamW, whose steps at the whole rate throw them off the image.
OFFSET_LR = 0.02

OptimiserFactory = Callable[[list[dict[str, Any]]], torch.optim.Optimizer]

OPTIMISERS: dict[str, Callable[..., torch.optim.Optimizer]] = {
    "muon": Muon,
    "adamw": torch.optim.AdamW,
    "adam": torch.optim.Adam,
    "sgd": partial(torch.optim.SGD, momentum=0.9),
}


def build_optimiser(
    make: OptimiserFactory,
    model: nn.Module,
    encoder: nn.Module | None,
    classifiers: Collection[nn.Module],
    encoder_lr: float,
    lr: float | None,
) -> torch.optim.Optimizer:
    """Each group gets its share of `lr`, or else of the optimiser's own rate."""
    in_encoder = set(encoder.modules()) if encoder else set()
    members: dict[tuple[str, str], list[nn.Parameter]] = defaultdict(list)
    owners = {p: layer for layer in model.modules() for p in layer.parameters(recurse=False)}
    for parameter, layer in owners.items():
        part = (
            "offsets"
            if isinstance(layer, OffsetField)
            else "encoder"
            if layer in in_encoder
            else "rest"
        )
        kind = "matrices"
        if parameter.ndim < 2:
            kind = "vectors"
        elif min(parameter.shape[:2]) < NARROW or layer in classifiers:
            kind = "narrow"
        members[part, kind].append(parameter)
    groups: list[dict[str, Any]] = [
        {"params": parameters, "name": f"{part}_{kind}", "use_fallback": kind != "matrices"}
        | ({"weight_decay": 0.0} if kind == "vectors" else {})
        for (part, kind), parameters in sorted(members.items(), key=lambda m: m[0][0] != "rest")
    ]
    optimiser = make(groups)
    shares = {"encoder": encoder_lr, "offsets": OFFSET_LR if isinstance(optimiser, Muon) else 1}
    for group in optimiser.param_groups:
        if (rate := lr or group["lr"]) is not None:
            group["lr"] = rate * shares.get(group.get("name", "").partition("_")[0], 1)
    return optimiser

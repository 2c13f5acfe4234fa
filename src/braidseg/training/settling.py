"""Measures BatchNorm's statistics afresh, for the weights that training ends with.

Running averages trail the weights, and after a short run still hold some of their starting value.
Each layer passes its error on, so a long plain chain, such as the auxiliary branch, loses small
things altogether.
"""

from collections.abc import Callable, Iterable
from copy import deepcopy
from typing import Any

import torch
from torch import nn

SETTLE_BATCHES = 20


@torch.no_grad()
def settle(network: nn.Module, run: Callable[[Any], Any], batches: Iterable[Any]) -> None:
    """`run` passes a batch through the network. Layers in `eval()` stay as they are."""
    modes = {layer: layer.training for layer in network.modules()}
    norms = [m for m in modes if isinstance(m, nn.modules.batchnorm._BatchNorm) and m.training]
    before = [(norm.momentum, deepcopy(norm.num_batches_tracked)) for norm in norms]
    network.eval()  # without dropout, as when it is used
    try:
        for count, batch in enumerate(batches if norms else (), 1):
            for norm in norms:
                norm.training, norm.momentum = True, 1 / count
            run(batch)
    finally:
        for norm, (momentum, steps) in zip(norms, before, strict=True):
            norm.momentum, norm.num_batches_tracked = momentum, steps
        for layer, training in modes.items():
            layer.training = training

"""A network whose right answer is known, and in which any layer can be made to fail in int8."""

import torch
from stand_in import StrongestColour
from torch import nn

CHAIN = 12


class ColourChain(nn.Sequential):
    """`StrongestColour`, then layers that pass its logits on, beside one spare channel."""

    def __init__(self, num_classes):
        widths = [3, *[4] * (CHAIN - 1), num_classes]
        super().__init__(*(nn.Conv2d(widths[i], widths[i + 1], 1) for i in range(CHAIN)))


@torch.no_grad()
def colour_chain(loud_layers=()):
    """A loud layer's input has so large a spare channel that 256 levels lose the others."""
    chain, first = ColourChain(3), StrongestColour(3)[1]
    for index, layer in enumerate(chain):
        layer.weight.zero_()
        layer.bias.zero_()
        layer.weight[:3, :3] = torch.eye(3)[..., None, None] if index else first.weight
        if index + 1 in loud_layers:
            layer.bias[3] = 10_000
    chain[0].bias[:3] = first.bias
    return chain

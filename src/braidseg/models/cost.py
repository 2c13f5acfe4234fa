"""What a network costs at inference."""

import torch
from torch import nn
from torch.utils.flop_counter import FlopCounterMode

from braidseg.models.layers import as_output, parameters_behind
from braidseg.scaling import Size


def count_cost(network: nn.Module, size: Size) -> tuple[int, float]:
    """The parameters that the logits depend on, so no boosters, and the GMACs for one image."""
    device = next(network.eval().requires_grad_().parameters()).device
    with torch.no_grad(), FlopCounterMode(display=False) as counter:
        network(torch.zeros(1, 3, *size, device=device))
    with torch.enable_grad():
        probe = torch.zeros(1, 3, min(size[0], 64), min(size[1], 64), device=device)
        used = parameters_behind(as_output(network(probe)).logits, network)
    return sum(parameter.numel() for parameter in used), counter.get_total_flops() / 2e9

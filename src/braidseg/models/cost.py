"""What a network costs at inference."""

import torch
from torch import nn
from torch.utils.flop_counter import FlopCounterMode

from braidseg.models.layers import as_output
from braidseg.scaling import Size


def count_cost(network: nn.Module, size: Size) -> tuple[int, float]:
    """The parameters that the logits depend on, so no boosters, and the GMACs for one image."""
    parameters = list(network.eval().requires_grad_().parameters())
    device = parameters[0].device
    with torch.no_grad(), FlopCounterMode(display=False) as counter:
        network(torch.zeros(1, 3, *size, device=device))
    with torch.enable_grad():
        probe = torch.zeros(1, 3, min(size[0], 64), min(size[1], 64), device=device)
        logits = as_output(network(probe)).logits
        gradients = torch.autograd.grad(logits.sum(), parameters, allow_unused=True)
    used = sum(gradient.numel() for gradient in gradients if gradient is not None)
    return used, counter.get_total_flops() / 2e9

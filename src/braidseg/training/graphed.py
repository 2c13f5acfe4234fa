"""A training step's forward and backward passes as one CUDA graph, seen by Lightning as a loss."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.func import functional_call

from braidseg.inference.replay import Replay

Losses = dict[str, Tensor]


class GraphedLosses:
    """Gives what `losses_of(*inputs)` would. Only the network gets gradients, from `loss`."""

    def __init__(self, network: nn.Module) -> None:
        self.holder, self.replay = _Holder(network), Replay()
        self.trained = {name: p for name, p in self.holder.named_parameters() if p.requires_grad}

    def __call__(self, losses_of: Callable[..., Losses], *inputs: Any) -> Losses:
        names, values, gradients = self.replay(partial(self._both_passes, losses_of), *inputs)
        losses = dict(zip(names, values.clone(), strict=True))
        parameters = (self.trained[name] for name in gradients)
        loss = _WithGradients.apply(losses["loss"], [*gradients.values()], *parameters)
        return losses | {"loss": loss}

    def _both_passes(self, losses_of: Callable[..., Losses], *inputs: Any) -> Any:
        # The parameters' own autograd nodes belong to the default stream, which is not captured.
        twins = {name: p.detach().requires_grad_() for name, p in self.trained.items()}
        losses = functional_call(self.holder, twins, (losses_of, *inputs))
        with torch.autocast(losses["loss"].device.type, enabled=False):
            found = torch.autograd.grad(losses["loss"], [*twins.values()], allow_unused=True)
        gradients = {name: g for name, g in zip(twins, found, strict=True) if g is not None}
        return [*losses], torch.stack([*losses.values()]).detach(), gradients


class _Holder(nn.Module):
    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        self.network = network

    def forward(self, function: Callable[..., Any], *inputs: Any) -> Any:
        return function(*inputs)


class _WithGradients(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, loss: Tensor, gradients: list[Tensor], *parameters: Tensor) -> Tensor:
        context.gradients = gradients
        return loss.clone()

    @staticmethod
    def backward(context: Any, scale: Tensor) -> tuple[Tensor | None, ...]:
        return None, None, *torch._foreach_mul(context.gradients, scale)

"""Merges a trained network's BatchNorms and gains into the layers beside them.

Neighbours are found by watching one forward pass, so it works however a network is written.
"""

from collections import Counter, defaultdict
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode
from torch.utils import _pytree as pytree

from braidseg.models.layers import PooledNorm
from braidseg.models.two_strands import PARTS, TwoStrands
from braidseg.scaling import Size

NORMS = (nn.BatchNorm2d, PooledNorm)


@torch.no_grad()
def fold(network: nn.Module, size: Size) -> nn.Module:
    """In place. It computes what it did in `eval()`, and can no longer be trained."""
    _replace(network, {layer: _apart(layer) for layer in network.modules() if _has_act(layer)})
    follower, new = _followers(network.eval(), size), dict[nn.Module, nn.Module]()
    for layer, after in follower.items():
        if type(layer) in NORMS and _is_pointwise(after) and (affine := _affine(layer)):
            _fold_before(after, *affine)
            new[layer] = nn.Identity()
    for layer, after in follower.items():
        kind = nn.Linear if _is_timms(after, "LayerScale") else nn.Conv2d
        if type(layer) is kind and after not in new and (affine := _affine(after)):
            _fold_after(layer, *affine)
            new[after] = nn.Identity()
    if type(network) is TwoStrands and (affine := _affine(norm := network.blend[0])):
        # Only rearranging and interpolating lie between the two.
        _fold_after(network.projection[-1], *(v.repeat_interleave(PARTS**2) for v in affine))
        new[norm] = nn.Identity()
    _replace(network, new)
    return network


def _is_timms(layer: nn.Module, name: str) -> bool:
    return type(layer).__name__ == name and type(layer).__module__.startswith("timm.")


def _has_act(layer: nn.Module) -> bool:
    return _is_timms(layer, "BatchNormAct2d") and not layer._forward_hooks


def _apart(layer: Any) -> nn.Module:
    norm = nn.BatchNorm2d(layer.num_features, layer.eps, 0, layer.affine, layer.track_running_stats)
    norm.load_state_dict(layer.state_dict(), strict=False, assign=True)
    return nn.Sequential(norm, layer.act)


def _is_pointwise(layer: nn.Module) -> bool:
    is_conv = type(layer) is nn.Conv2d
    return is_conv and (layer.kernel_size, layer.padding, layer.groups) == ((1, 1), (0, 0), 1)


def _affine(layer: Any) -> tuple[Tensor, Tensor] | None:
    """For each channel, what it multiplies by and then adds."""
    if _is_timms(layer, "LayerScale"):
        return layer.gamma, torch.zeros_like(layer.gamma)
    if type(layer) not in NORMS or not (layer.affine and layer.track_running_stats):
        return None
    gain = layer.weight * (layer.running_var + layer.eps).rsqrt()
    return gain, layer.bias - layer.running_mean * gain


def _fold_after(layer: Any, gain: Tensor, shift: Tensor) -> None:
    layer.weight = nn.Parameter(layer.weight * gain.view(-1, *[1] * (layer.weight.ndim - 1)))
    layer.bias = nn.Parameter(shift if layer.bias is None else shift + gain * layer.bias)


def _fold_before(conv: Any, gain: Tensor, shift: Tensor) -> None:
    added = conv.weight.flatten(1) @ shift
    conv.bias = nn.Parameter(added if conv.bias is None else added + conv.bias)
    conv.weight = nn.Parameter(conv.weight * gain.view(-1, 1, 1))


def _replace(network: nn.Module, new: dict[nn.Module, nn.Module]) -> None:
    for name, layer in list(network.named_modules(remove_duplicate=False))[:0:-1]:
        if layer in new:
            network.set_submodule(name, new[layer].eval())


class _Readers(TorchFunctionMode):
    """For each layer's result, who computes something from it: a layer, or None for other code."""

    def __init__(self) -> None:
        super().__init__()
        self.inside: nn.Module | None = None
        self.calls = Counter[nn.Module]()
        self.makers: dict[Tensor, nn.Module] = {}
        self.readers: dict[nn.Module, set[nn.Module | None]] = defaultdict(set)

    def enter(self, layer: nn.Module, inputs: Any) -> None:
        self.inside = layer
        self.calls[layer] += 1

    def leave(self, layer: nn.Module, inputs: Any, result: Any) -> Any:
        if isinstance(result, Tensor):
            result = result.clone()  # a layer that works in place must give a tensor of its own
            self.makers[result] = layer
        self.inside = None
        return result

    def note(self, given: Any) -> None:
        for tensor in pytree.tree_leaves(given):
            if isinstance(tensor, Tensor) and tensor in self.makers:
                self.readers[self.makers[tensor]].add(self.inside)

    def __torch_function__(
        self, function: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        result = function(*args, **kwargs or {})
        is_about_its_shape = isinstance(result, int | torch.Size)
        if not is_about_its_shape and function is not nn.functional.dropout:
            self.note((args, kwargs))
        return result


def _followers(network: nn.Module, size: Size) -> dict[nn.Module, nn.Module]:
    """For each layer that runs once and has one reader, which runs once too, that reader."""
    seen = _Readers()
    layers = [
        layer
        for layer in network.modules()
        if not [*layer.children(), *layer._forward_hooks, *layer._forward_pre_hooks]
        and not isinstance(layer, nn.Identity | nn.Dropout)
    ]
    hooks = [layer.register_forward_pre_hook(seen.enter) for layer in layers]
    hooks += [layer.register_forward_hook(seen.leave) for layer in layers]
    try:
        with seen:
            seen.note(network(next(network.parameters()).new_zeros(1, 3, *size)))
    finally:
        for hook in hooks:
            hook.remove()
    return {
        layer: after
        for layer, (after, *others) in seen.readers.items()
        if after is not None and not others and seen.calls[layer] == seen.calls[after] == 1
    }

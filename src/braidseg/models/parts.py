"""What a network declares about itself, and how to find out where it declares nothing.

Each of these attributes is optional:

- `encoder`: the module that may be pretrained. It gets its own learning rate, and is frozen.
- `pretrained`: whether that module is.
- `frozen_levels`: how much of it is best left as it is.
- `classifiers`: the layers that give logits, with one row of weights for each class.
- `normalisation`: the mean and deviation of its input, for colours from 0 to 1.
"""

import copy
import inspect
from collections.abc import Callable
from functools import wraps
from typing import Any

import torch
from torch import Tensor, nn

from braidseg.models.encoders import Encoder
from braidseg.models.layers import as_output, parameters_behind
from braidseg.scaling import Size
from braidseg.spec import IMAGENET, Normalisation
from braidseg.targets import described, target_of

ARCHITECTURE = "braidseg_architecture"  # the attribute that holds what builds a network again
TORCHVISION = "torchvision.models.segmentation."  # its networks declare nothing
PROBE = (64, 64)
FROZEN_LEVELS = 2  # of a pretrained encoder


def records_arguments[Initialiser: Callable[..., None]](initialise: Initialiser) -> Initialiser:
    """For an `__init__`, so that a network built in plain Python can be saved and built again."""

    @wraps(initialise)
    def recording(self: nn.Module, *arguments: Any, **options: Any) -> None:
        initialise(self, *arguments, **options)
        if type(self).__init__ is recording:  # a subclass takes other arguments
            given = inspect.signature(initialise).bind(self, *arguments, **options).arguments
            given |= given.pop("options", {})
            kept = {k: v for k, v in given.items() if k not in ("self", "num_classes")}
            setattr(self, ARCHITECTURE, target_of(type(self)) | described(kept))

    return recording  # type: ignore[return-value]


def architecture_of(network: nn.Module) -> dict[str, Any]:
    return getattr(network, ARCHITECTURE, None) or target_of(type(network))


def normalisation_of(network: nn.Module) -> Normalisation:
    mean, deviation = getattr(network, "normalisation", IMAGENET)
    return Normalisation.of(mean, deviation)


def frozen_levels_of(network: Any) -> int:
    """Of a network or its class."""
    return getattr(network, "frozen_levels", FROZEN_LEVELS)


def encoder_of(network: nn.Module) -> nn.Module | None:
    is_torchvisions = type(network).__module__.startswith(TORCHVISION)
    encoder = getattr(network, "backbone" if is_torchvisions else "encoder", None)
    return encoder if isinstance(encoder, nn.Module) else None


def classifiers_of(network: nn.Module, num_classes: int, size: Size = PROBE) -> list[nn.Module]:
    """Undeclared, they are the last layers with weights on the way to each set of logits."""
    if (declared := getattr(network, "classifiers", None)) is not None:
        return list(declared)
    twin = copy.deepcopy(network).train().requires_grad_()  # a pass would change BatchNorm
    owners: dict[Any, str] = {
        p: name for name, layer in twin.named_modules() for p in layer.parameters(False)
    }
    if not owners:
        return []
    images = next(iter(owners)).new_zeros(2, 3, *size)
    with torch.random.fork_rng([images.device] * images.is_cuda), torch.enable_grad():
        output = as_output(twin(images))
    pending, visited, names = [t.grad_fn for t in (output.logits, *output.boosters)], set(), set()
    while pending:
        if (step := pending.pop()) is not None and step not in visited:
            visited.add(step)
            inputs = [earlier for earlier, _ in step.next_functions]
            leaves = [getattr(earlier, "variable", None) for earlier in inputs]
            weights = {owners[leaf] for leaf in leaves if leaf in owners}
            names |= weights
            pending += [] if weights else inputs
    return [
        layer
        for name, layer in network.named_modules()
        if name in names
        and isinstance(layer, nn.Conv2d | nn.Linear)
        and len(layer.weight) == num_classes
    ]


def freeze(encoder: nn.Module, levels: int) -> None:
    """Stops training all that the first levels depend on: one is 1/4, two is 1/8."""
    modes = {layer: layer.training for layer in encoder.modules()}
    images = next(encoder.parameters()).new_zeros(1, 3, *PROBE)
    with torch.enable_grad():
        if isinstance(encoder.eval(), Encoder):
            last = encoder(images)[:levels][-1]
        else:
            last = _last_feature_within(encoder, images, 2 ** (levels + 1))
        for parameter in parameters_behind(last, encoder) if last.requires_grad else ():
            parameter.requires_grad_(False)
    for layer, training in modes.items():
        layer.training = training


def _last_feature_within(encoder: nn.Module, images: Tensor, stride: int) -> Tensor:
    """What goes into the first convolution that is coarser than `stride`, or dilated instead."""
    deeper: list[Tensor] = []

    def watch(layer: nn.Conv2d, inputs: tuple[Tensor, ...], output: Tensor) -> None:
        is_pooled = inputs[0].shape[2] == 1
        if not is_pooled and (
            output.shape[2] * stride < images.shape[2] or max(layer.dilation) > 1
        ):
            deeper.append(inputs[0])

    convolutions = (layer for layer in encoder.modules() if isinstance(layer, nn.Conv2d))
    hooks = [layer.register_forward_hook(watch) for layer in convolutions]
    try:
        encoder(images)
    finally:
        for hook in hooks:
            hook.remove()
    return deeper[0] if deeper else images

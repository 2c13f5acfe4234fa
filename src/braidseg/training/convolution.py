"""A way round a slow kernel on CPUs without AVX-512.

There, oneDNN takes up to 2.5 times as long over a convolution's weight gradient as a matrix
product with the input's patches does, copying included.
"""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F
from torch.overrides import TorchFunctionMode

LEAST_PIXELS = 32 * 32  # of one image's map; below either, oneDNN is as quick
LEAST_CHANNELS = 16
VALUES_AT_ONCE = 2**20  # of patches, so that they stay in the cache

Pair = tuple[int, int]


def _weight_gradient(
    x: Tensor, gradient: Tensor, kernel: Pair, stride: Pair, padding: Pair, dilation: Pair
) -> Tensor:
    total = x.new_zeros(gradient.shape[1], kernel[0] * kernel[1] * x.shape[1])
    for image, of_output in zip(x.permute(0, 2, 3, 1), gradient.permute(0, 2, 3, 1), strict=True):
        patches = F.pad(image, (0, 0, padding[1], padding[1], padding[0], padding[0]))
        for axis in (0, 1):
            span = dilation[axis] * (kernel[axis] - 1) + 1
            patches = patches.unfold(axis, span, stride[axis])[..., :: dilation[axis]]
        patches = patches.movedim(2, -1)  # rows, columns, the kernel's two axes, channels
        rows = max(1, VALUES_AT_ONCE // patches[0].numel())
        for inputs, outputs in zip(patches.split(rows), of_output.split(rows), strict=True):
            total.addmm_(outputs.flatten(0, 1).T, inputs.reshape(-1, total.shape[1]))
    return total.view(len(total), *kernel, -1).permute(0, 3, 1, 2)


class _Convolution(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, x: Tensor, weight: Tensor, geometry: tuple[Any, ...]) -> Tensor:
        context.save_for_backward(x, weight)
        context.geometry = geometry
        return torch.conv2d(x, weight, None, *geometry)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, Tensor, None]:
        x, weight = context.saved_tensors
        wanted = [context.needs_input_grad[0], False, False]
        of_input = torch.ops.aten.convolution_backward(
            gradient, x, weight, None, *context.geometry, False, [0, 0], 1, wanted
        )[0]
        return of_input, _weight_gradient(x, gradient, weight.shape[2:], *context.geometry), None


class PatchWeightGradients(TorchFunctionMode):
    def __torch_function__(
        self, function: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        if function is torch.conv2d and len(args) == 7 and _is_slow(*args):
            return _Convolution.apply(args[0], args[1], args[3:6])
        return function(*args, **kwargs or {})


def _is_slow(
    x: Tensor, weight: Tensor, bias: Any, stride: Any, padding: Any, dilation: Any, groups: int
) -> bool:
    are_pairs = all(type(p) is tuple and len(p) == 2 for p in (stride, padding, dilation))
    is_plain = are_pairs and x.ndim == 4 and bias is None and groups == 1 and weight.requires_grad
    if not is_plain or weight.shape[1] < LEAST_CHANNELS or weight[0, 0].numel() == 1:
        return False
    # A network may turn autocast on by itself.
    return x.shape[2] * x.shape[3] >= LEAST_PIXELS and not torch.is_autocast_enabled("cpu")


def quick_gradients(device: torch.device) -> AbstractContextManager[Any]:
    """To wrap a training step's forward pass in."""
    is_avx2 = device.type == "cpu" and torch.backends.cpu.get_cpu_capability() == "AVX2"
    in_float32 = not torch.is_autocast_enabled("cpu")
    return PatchWeightGradients() if is_avx2 and in_float32 else nullcontext()

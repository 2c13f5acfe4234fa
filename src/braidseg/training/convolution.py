"""A way round a slow kernel on CPUs without AVX-512.

There, oneDNN takes four times as long over the weight gradient of a large feature map in
channels-last as in NCHW, transposing included. Everything else is quicker in channels-last.
"""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
from torch import Tensor
from torch.nn.grad import conv2d_weight
from torch.overrides import TorchFunctionMode

LARGE_MAP = 2**19  # values for one image; below it the two layouts take the same time
LEAST_CHANNELS = 16


class _Convolution(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, x: Tensor, weight: Tensor, geometry: tuple[Any, ...]) -> Tensor:
        context.save_for_backward(x, weight)
        context.geometry = geometry
        return torch.conv2d(x, weight, None, *geometry)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, Tensor, None]:
        x, weight = context.saved_tensors
        of_input = torch.ops.aten.convolution_backward(
            gradient, x, weight, None, *context.geometry, False, [0, 0], 1, [True, False, False]
        )[0]
        of_weight = conv2d_weight(
            x.contiguous(), weight.shape, gradient.contiguous(), *context.geometry
        )
        return of_input, of_weight, None


class NchwWeightGradients(TorchFunctionMode):
    def __torch_function__(
        self, function: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        if function is torch.conv2d and len(args) == 7 and _is_slow(*args):
            return _Convolution.apply(args[0], args[1], args[3:6])
        return function(*args, **kwargs or {})


def _is_slow(
    x: Tensor, weight: Tensor, bias: Any, stride: Any, padding: Any, dilation: Any, groups: int
) -> bool:
    is_plain = bias is None and groups == 1 and type(stride) is type(padding) is tuple
    if not is_plain or weight.shape[1] < LEAST_CHANNELS or weight[0, 0].numel() == 1:
        return False
    return x[0].numel() >= LARGE_MAP


def quick_gradients(device: torch.device) -> AbstractContextManager[Any]:
    """To wrap a training step's forward pass in."""
    is_avx2 = device.type == "cpu" and torch.backends.cpu.get_cpu_capability() == "AVX2"
    in_float32 = not torch.is_autocast_enabled("cpu")
    return NchwWeightGradients() if is_avx2 and in_float32 else nullcontext()

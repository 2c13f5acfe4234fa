import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional as F

from braidseg.training import convolution
from braidseg.training.convolution import PatchWeightGradients


def is_ours(result):
    return "_Convolution" in type(result.grad_fn).__name__


@pytest.mark.parametrize("seed", range(24))
def test_the_gradients_are_those_of_torch(seed, monkeypatch):
    monkeypatch.setattr(convolution, "VALUES_AT_ONCE", 2 ** (10 + seed % 12))
    rng = np.random.default_rng(seed)
    kernel, stride, dilation, padding = (tuple(p) for p in rng.integers(1, 4, (4, 2)).tolist())
    kernel, padding = (kernel if kernel != (1, 1) else (5, 2)), (padding[0] - 1, padding[1] - 1)
    torch.manual_seed(seed)
    conv = nn.Conv2d(17, 5, kernel, stride, padding, dilation, bias=False).double()
    x = torch.randn(2, 17, *rng.integers(32, 40, 2)).double()
    x = x.to(memory_format=torch.channels_last) if seed % 2 else x
    inputs = (x.requires_grad_(), conv.weight) if seed % 3 else (conv.weight,)
    with PatchWeightGradients():
        ours = conv(x)
    assert is_ours(ours)
    torch.testing.assert_close(
        *(torch.autograd.grad(y.square().sum(), inputs) for y in (ours, conv(x)))
    )


def test_other_convolutions_are_left_to_torch():
    x = torch.randn(1, 16, 32, 32, requires_grad=True)
    frozen = nn.Conv2d(16, 4, 3, bias=False).requires_grad_(False)
    conv = nn.Conv2d(16, 4, 3, bias=False)
    with PatchWeightGradients():
        results = [
            frozen(x),
            conv(x[0]),
            F.conv2d(x, conv.weight, None, (1,), (1,), (1,), 1),
            nn.Conv2d(16, 4, 3, padding="same", bias=False)(x),
        ]
        with torch.autocast("cpu"):
            results.append(conv(x))
    assert not any(map(is_ours, results))

import pytest
import torch
from torch import nn

from braidseg.training.convolution import NchwWeightGradients


@pytest.mark.parametrize(
    ("kernel", "stride", "dilation"), [(3, 1, 1), ((3, 1), (2, 1), 1), (3, 2, 2)]
)
def test_the_gradients_are_those_of_torch(kernel, stride, dilation):
    torch.manual_seed(0)
    conv = nn.Conv2d(32, 8, kernel, stride, 1, dilation, bias=False)
    x = torch.randn(2, 32, 129, 131).to(memory_format=torch.channels_last).requires_grad_()
    with NchwWeightGradients():
        ours = conv(x)
    assert "_Convolution" in type(ours.grad_fn).__name__
    gradients = [torch.autograd.grad(y.square().sum(), (x, conv.weight)) for y in (ours, conv(x))]
    torch.testing.assert_close(*gradients, rtol=1e-4, atol=0.01)

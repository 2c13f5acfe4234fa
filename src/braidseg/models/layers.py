"""Building blocks that several networks share."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from braidseg.spec import IMAGENET, Normalisation

MIN_POOLED_BATCH = 4


class Output(NamedTuple):
    """What a network returns. Logits stay at their own resolution; callers upsample them."""

    logits: Tensor
    boosters: tuple[Tensor, ...] = ()


def as_output(result: Any) -> Output:
    """Lets a network return bare logits, or torchvision's dict."""
    if isinstance(result, Mapping) and "out" in result:
        return Output(result["out"], (result["aux"],) if "aux" in result else ())
    return Output(result) if isinstance(result, Tensor) else result


class Conv(nn.Sequential):
    """A bias-free convolution, BatchNorm and, unless `relu` is false, ReLU."""

    def __init__(
        self,
        inputs: int,
        outputs: int,
        kernel: int | tuple[int, int] = 3,
        stride: int | tuple[int, int] = 1,
        *,
        dilation: int = 1,
        groups: int = 1,
        relu: bool = True,
        norm: type[nn.BatchNorm2d] = nn.BatchNorm2d,
    ) -> None:
        height, width = (kernel, kernel) if isinstance(kernel, int) else kernel
        padding = (dilation * (height // 2), dilation * (width // 2))
        super().__init__(
            nn.Conv2d(inputs, outputs, kernel, stride, padding, dilation, groups, bias=False),
            norm(outputs),
        )
        if relu:
            self.append(nn.ReLU(inplace=True))


def depthwise(inputs: int, outputs: int, stride: int = 1, *, relu: bool = False) -> Conv:
    return Conv(inputs, outputs, 3, stride, groups=inputs, relu=relu)


class PooledNorm(nn.BatchNorm2d):
    """BatchNorm after global pooling, where an image gives one value per channel.

    Batch statistics raise on one image and give only +1 and -1 on two, so small
    batches use the running statistics.
    """

    def forward(self, x: Tensor) -> Tensor:
        if self.training and x.shape[0] < MIN_POOLED_BATCH:
            return with_running_statistics(self, x)
        return super().forward(x)


def with_running_statistics(norm: Any, x: Tensor) -> Tensor:
    return F.batch_norm(
        x, norm.running_mean, norm.running_var, norm.weight, norm.bias, eps=norm.eps
    )


class PooledContext(nn.Sequential):
    """BatchNorm and a 1x1 conv for a globally pooled feature."""

    def __init__(self, width: int) -> None:
        super().__init__(PooledNorm(width), Conv(width, width, 1, norm=PooledNorm))


class Head(nn.Sequential):
    """A 3x3 conv, dropout and the classifier."""

    def __init__(self, inputs: int, width: int, num_classes: int) -> None:
        # Dropping whole channels spares a random number for every pixel of a wide feature.
        super().__init__(Conv(inputs, width), nn.Dropout2d(0.1), nn.Conv2d(width, num_classes, 1))


def upsample(coarse: Tensor, factor: float, like: Tensor) -> Tensor:
    """Bilinear upsampling by the exact ratio of strides, cut to the size of `like`.

    Resizing straight to that size would stretch the feature wherever the input is
    no multiple of the stride: by 22 pixels at the bottom of a 360-row frame.
    """
    fine = F.interpolate(coarse, scale_factor=float(factor), mode="bilinear")
    return fine[:, :, : like.shape[2], : like.shape[3]]


def resized(images: Tensor, sizes: list[Any]) -> Tensor:
    """Bilinear resizing to each of the sizes in turn.

    OpenVINO resizes many channels at once, and three no quicker. So an export resizes across and
    then down, each time with the other axis as its channels, in under half the time.
    """
    if not torch.onnx.is_in_onnx_export():
        for size in sizes:
            images = F.interpolate(images, size, mode="bilinear")
        return images
    lines = images.permute(0, 2, 1, 3)
    for _, width in sizes:
        lines = F.interpolate(lines, (3, width), mode="bilinear")
    lines = lines.permute(0, 3, 1, 2)
    for height, _ in sizes:
        lines = F.interpolate(lines, (height, 3), mode="bilinear")
    return lines.permute(0, 3, 2, 1)


def cells(side: int, stride: int) -> int:
    return (side + stride - 1) // stride


def padded(images: Tensor, sides: list[int]) -> Tensor:
    return F.pad(images, (0, sides[1] - images.shape[3], 0, sides[0] - images.shape[2]))


def warp(feature: Tensor, offsets: Tensor, factor: int) -> Tensor:
    """Samples `feature` on the grid of `offsets`, which is `factor` times as fine.

    Offsets are (x, y), in pixels of their own grid. Zero offsets give `upsample`.
    """
    # bfloat16 cannot tell neighbouring pixels apart.
    with torch.autocast(feature.device.type, enabled=False):
        shift = offsets.float()
        rows = torch.arange(shift.shape[2], device=shift.device).float().unsqueeze(1)
        columns = torch.arange(shift.shape[3], device=shift.device).float()
        x = (columns + shift[:, 0] + 0.5) * (2 / factor) / feature.shape[3] - 1
        y = (rows + shift[:, 1] + 0.5) * (2 / factor) / feature.shape[2] - 1
        grid = torch.stack([x, y], dim=3)
        warped = F.grid_sample(feature.float(), grid, padding_mode="border", align_corners=False)
    return warped.to(feature.dtype)


class Normalise(nn.Module):
    """From bytes (N, H, W, 3) to what a network takes: floats (N, 3, H, W)."""

    mean: Tensor
    deviation: Tensor

    def __init__(self, normalisation: Normalisation = IMAGENET) -> None:
        super().__init__()
        for name, values in normalisation._asdict().items():
            levels = torch.tensor([255 * value for value in values]).view(3, 1, 1)
            self.register_buffer(name, levels, persistent=False)

    def forward(self, rgb: Tensor) -> Tensor:
        return (rgb.float().permute(0, 3, 1, 2) - self.mean) / self.deviation


def parameters_behind(result: Tensor, network: nn.Module) -> list[nn.Parameter]:
    """Those of the network's parameters that went into `result`."""
    parameters = [parameter for parameter in network.parameters() if parameter.requires_grad]
    gradients = torch.autograd.grad(result.sum(), parameters, allow_unused=True)
    return [p for p, gradient in zip(parameters, gradients, strict=True) if gradient is not None]

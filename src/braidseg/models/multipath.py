"""The three modules that the multipath paper adds to BiSeNetV2. docs/models.md has the readings."""

import torch
from torch import Tensor, nn

from braidseg.models.layers import Conv, PooledContext, upsample, warp


class AsymmetricBlock(nn.Sequential):
    """One block of the auxiliary branch (equations 1 to 6): 3x1-then-1x3 pairs, halving the size.

    The text gives strides 2, 1, 1 to three stages, yet adds them at 1/2, 1/4 and 1/8.
    We give those strides to the pairs inside each stage.
    """

    def __init__(self, inputs: int, outputs: int, pairs: int) -> None:
        super().__init__(
            Conv(inputs, outputs, (3, 1), (2, 1)), Conv(outputs, outputs, (1, 3), (1, 2))
        )
        for _ in range(pairs - 1):
            self.append(Conv(outputs, outputs, (3, 1)))
            self.append(Conv(outputs, outputs, (1, 3)))


class OffsetField(nn.Conv2d):
    """Predicts an (x, y) offset for each pixel, starting at zero."""

    def __init__(self, width: int) -> None:
        super().__init__(width, 2, 3, padding=1)
        for parameter in self.parameters():
            nn.init.zeros_(parameter)


class AlignedFusion(nn.Module):
    """AAFM (equations 7 to 11): warps the semantic feature by offsets from each gated feature."""

    def __init__(self, width: int, factor: int = 4, literal: bool = False) -> None:
        super().__init__()
        self.factor = factor
        self.literal = literal
        self.low_offsets = OffsetField(width)
        self.high_offsets = OffsetField(width)
        self.fuse = Conv(2 * width, width)

    def forward(self, high: Tensor, low: Tensor, semantic: Tensor) -> Tensor:
        coarse = warp(semantic, self.low_offsets(low), 1)
        fine = warp(semantic, self.high_offsets(high), self.factor)
        # In the equations, detail reaches the output only as offsets; the text fuses the branches.
        if not self.literal:
            coarse, fine = low + coarse, high + fine
        return self.fuse(torch.cat([upsample(coarse, self.factor, fine), fine], dim=1))


class GlobalContext(nn.Module):
    """CGM (equations 12 to 14): context from both the global average and the global maximum."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.average = PooledContext(width)
        self.maximum = PooledContext(width)
        self.fuse = Conv(width, width)

    def forward(self, x: Tensor) -> Tensor:
        average = self.average(x.mean((2, 3), keepdim=True))
        maximum = self.maximum(x.amax((2, 3), keepdim=True))
        # Equation 14 omits x, but the text includes it, and without it the output is 1x1.
        return self.fuse(x + average + maximum)

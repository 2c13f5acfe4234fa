"""BiSeNetV2 (Yu et al., 2021), with a switch for each of the multipath paper's modules."""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor, nn

from braidseg.models.layers import Conv, Head, Output, PooledContext, depthwise, upsample
from braidseg.models.multipath import AlignedFusion, AsymmetricBlock, GlobalContext
from braidseg.models.parts import records_arguments

WIDTH = 128
BRANCH_RATIO = 4  # the detail branch ends at 1/8, the semantic branch at 1/32

Block = nn.Module | Callable[[int], nn.Module] | None


class Stem(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.first = Conv(3, 16, 3, 2)
        self.convs = nn.Sequential(Conv(16, 8, 1), Conv(8, 16, 3, 2))
        self.pool = nn.MaxPool2d(3, 2, 1)
        self.fuse = Conv(32, 16)

    def forward(self, x: Tensor) -> Tensor:
        x = self.first(x)
        return self.fuse(torch.cat([self.convs(x), self.pool(x)], dim=1))


class GatherExpand(nn.Module):
    def __init__(self, inputs: int, outputs: int, stride: int) -> None:
        super().__init__()
        wide = 6 * inputs
        self.shortcut: nn.Module = nn.Identity()
        expand = [depthwise(inputs, wide, stride, relu=stride == 1)]
        if stride == 2:
            expand.append(depthwise(wide, wide, relu=True))
            self.shortcut = nn.Sequential(
                depthwise(inputs, inputs, 2), Conv(inputs, outputs, 1, relu=False)
            )
        self.body = nn.Sequential(Conv(inputs, inputs), *expand, Conv(wide, outputs, 1, relu=False))

    def forward(self, x: Tensor) -> Tensor:
        return torch.relu(self.body(x) + self.shortcut(x))


def semantic_stage(inputs: int, outputs: int, depth: int) -> nn.Sequential:
    rest = [GatherExpand(outputs, outputs, 1) for _ in range(depth - 1)]
    return nn.Sequential(GatherExpand(inputs, outputs, 2), *rest)


class ContextEmbedding(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.average = PooledContext(width)
        self.fuse = Conv(width, width)

    def forward(self, x: Tensor) -> Tensor:
        return self.fuse(x + self.average(x.mean((2, 3), keepdim=True)))


class Gates(nn.Module):
    """Gates the detail feature by the semantic one, at the resolution of each."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.high_detail = nn.Sequential(
            depthwise(width, width), nn.Conv2d(width, width, 1, bias=False)
        )
        self.high_gate = Conv(width, width, relu=False)
        self.low_detail = nn.Sequential(Conv(width, width, 3, 2, relu=False), nn.AvgPool2d(3, 2, 1))
        self.low_gate = nn.Sequential(
            depthwise(width, width), nn.Conv2d(width, width, 1, bias=False)
        )

    def forward(self, detail: Tensor, semantic: Tensor) -> tuple[Tensor, Tensor]:
        gate = upsample(self.high_gate(semantic), BRANCH_RATIO, detail)
        high = self.high_detail(detail) * gate.sigmoid()
        low = self.low_detail(detail) * self.low_gate(semantic).sigmoid()
        return high, low


class SumFusion(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.fuse = Conv(width, width)

    def forward(self, high: Tensor, low: Tensor, semantic: Tensor) -> Tensor:
        return self.fuse(high + upsample(low, BRANCH_RATIO, high))


def _built(block: nn.Module | Callable[[int], nn.Module]) -> nn.Module:
    return block if isinstance(block, nn.Module) else block(WIDTH)


class BiSeNetV2(nn.Module):
    """Logits at 1/8. With every switch off, this is the published BiSeNetV2.

    `context` and `fusion` replace those blocks. Each is a module, or makes one from the width,
    128. Context maps the semantic feature at 1/32 to another. Fusion takes the gated features
    at 1/8 and 1/32, then the semantic one, and gives a feature at 1/8.
    """

    @records_arguments
    def __init__(
        self,
        num_classes: int,
        auxiliary: bool = False,
        aafm: bool = False,
        cgm: bool = False,
        auxiliary_pairs: int = 3,
        literal_aafm: bool = False,
        head_width: int = 1024,
        context: Block = None,
        fusion: Block = None,
    ) -> None:
        super().__init__()
        self.detail = nn.ModuleList(
            [
                nn.Sequential(Conv(3, 64, 3, 2), Conv(64, 64)),
                nn.Sequential(Conv(64, 64, 3, 2), Conv(64, 64), Conv(64, 64)),
                nn.Sequential(Conv(64, WIDTH, 3, 2), Conv(WIDTH, WIDTH), Conv(WIDTH, WIDTH)),
            ]
        )
        blocks = [(3, 64), (64, 64), (64, WIDTH)] if auxiliary else []
        self.auxiliary = nn.ModuleList(AsymmetricBlock(*ends, auxiliary_pairs) for ends in blocks)
        self.semantic = nn.ModuleList(
            [
                Stem(),
                semantic_stage(16, 32, 2),
                semantic_stage(32, 64, 2),
                semantic_stage(64, WIDTH, 4),
            ]
        )
        self.context = _built(context or (GlobalContext if cgm else ContextEmbedding))
        self.gates = Gates(WIDTH)
        self.fusion = _built(
            fusion or (partial(AlignedFusion, literal=literal_aafm) if aafm else SumFusion)
        )
        self.head = Head(WIDTH, head_width, num_classes)
        self.boosters = nn.ModuleList(Head(n, 128, num_classes) for n in (16, 32, 64, WIDTH))

    @property
    def classifiers(self) -> list[nn.Module]:
        return [head[-1] for head in (self.head, *self.boosters)]  # type: ignore[index]

    def forward(self, images: Tensor) -> Output:
        detail = auxiliary = images
        for index, stage in enumerate(self.detail):
            detail = stage(detail + auxiliary if self.auxiliary and index else detail)
            if self.auxiliary:
                auxiliary = self.auxiliary[index](auxiliary)

        stages = [images]
        for stage in self.semantic:
            stages.append(stage(stages[-1]))
        semantic = self.context(stages[-1])

        fused = self.fusion(*self.gates(detail, semantic), semantic)
        logits = self.head(fused + auxiliary if self.auxiliary else fused)
        if not self.training:
            return Output(logits)
        return Output(logits, tuple(h(x) for h, x in zip(self.boosters, stages[1:], strict=True)))

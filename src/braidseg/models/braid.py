"""A light top-down decoder on a pretrained timm encoder."""

from itertools import pairwise

from torch import Tensor, nn

from braidseg.models.encoders import create_encoder
from braidseg.models.layers import Conv, Output, depthwise, upsample
from braidseg.models.multipath import AsymmetricBlock
from braidseg.models.parts import records_arguments

FINEST = 4  # fine enough for cracks and poles


class Braid(nn.Module):
    """Adds each of the encoder's levels to the next finer one, down to logits at 1/4.

    `width` is the decoder's; at 1/4, where each channel costs most, it has half of that.
    With `detail`, the multipath paper's asymmetric branch joins in at 1/4 and 1/8.
    """

    coarsest = 32  # the stride at which the encoder ends

    @records_arguments
    def __init__(
        self,
        num_classes: int,
        backbone: str,
        pretrained: bool | str = False,
        width: int = 64,
        detail: bool = False,
    ) -> None:
        super().__init__()
        self.backbone = create_encoder(backbone, pretrained, self.coarsest)
        self.pretrained, self.normalisation = bool(pretrained), self.backbone.normalisation
        thin = -(-width // 2)
        # A plain transformer has no fine levels of its own.
        has_detail = detail or FINEST not in self.backbone.channels
        self.detail = nn.ModuleList(_detail_path(thin, width) if has_detail else [])
        self.strides = sorted({4, 8, *self.backbone.channels}, reverse=True)
        self.laterals = nn.ModuleList(
            Conv(channels, thin if stride == FINEST else width, 1)
            for stride, channels in self.backbone.channels.items()
        )
        self.refine = nn.ModuleList(Conv(width, width) for _ in self.strides[:-1])
        self.narrow = Conv(width, thin, 1, relu=False)
        self.finest = (
            Conv(thin, thin)
            if has_detail
            else nn.Sequential(depthwise(thin, thin), Conv(thin, thin, 1))
        )
        self.classifier = nn.Conv2d(thin, num_classes, 1)
        self.booster = nn.Conv2d(width, num_classes, 1)

    @property
    def encoder(self) -> nn.Module:
        return self.backbone

    @property
    def classifiers(self) -> list[nn.Module]:
        return [self.classifier, self.booster]

    def forward(self, images: Tensor) -> Output:
        return self.decode(self.levels(images))

    def levels(self, images: Tensor) -> dict[int, Tensor]:
        """Features of the decoder's width, by stride."""
        features = zip(self.backbone.channels, self.laterals, self.backbone(images), strict=True)
        levels = {stride: lateral(feature) for stride, lateral, feature in features}
        detail = images
        for stride, block in zip((4, 8), self.detail, strict=False):
            detail = block(detail)
            levels[stride] = levels[stride] + detail if stride in levels else detail
        return levels

    def decode(self, levels: dict[int, Tensor]) -> Output:
        refined: list[Tensor] = []
        x = levels[self.strides[0]]
        for refine, (stride, finer) in zip(self.refine, pairwise(self.strides), strict=True):
            refined.append(refine(x))
            coarse = self.narrow(refined[-1]) if finer == FINEST else refined[-1]
            x = levels[finer] + upsample(coarse, stride / finer, levels[finer])
        boosters = (self.booster(refined[-2]),) if self.training else ()
        return Output(self.classifier(self.finest(x)), boosters)


def _detail_path(thin: int, width: int) -> list[nn.Module]:
    return [
        nn.Sequential(AsymmetricBlock(3, 16, 1), AsymmetricBlock(16, thin, 1)),
        AsymmetricBlock(thin, width, 1),
    ]

"""A light top-down decoder with global context, on a pretrained timm encoder."""

from torch import Tensor, nn

from braidseg.errors import UserError
from braidseg.models.backbones import create_backbone
from braidseg.models.layers import Conv, Output, depthwise, upsample
from braidseg.models.multipath import GlobalContext

STRIDES = [4, 8, 16, 32]


class Braid(nn.Module):
    """Logits at 1/4, fine enough for cracks and poles."""

    def __init__(
        self, num_classes: int, backbone: str, pretrained: bool | str = False, width: int = 64
    ) -> None:
        super().__init__()
        self.backbone = create_backbone(backbone, pretrained, out_indices=(-4, -3, -2, -1))
        if self.backbone.feature_info.reduction() != STRIDES:
            raise UserError(f"backbone={backbone} lacks features at strides {STRIDES}.")
        channels = self.backbone.feature_info.channels()
        self.laterals = nn.ModuleList(Conv(inputs, width, 1) for inputs in channels)
        self.context = GlobalContext(width)
        # A full 3x3 at 1/4 would cost half as much as the whole encoder.
        finest = nn.Sequential(depthwise(width, width), Conv(width, width, 1))
        self.refine = nn.ModuleList([Conv(width, width), Conv(width, width), finest])
        self.classifier = nn.Conv2d(width, num_classes, 1)
        self.booster = nn.Conv2d(width, num_classes, 1)

    def forward(self, images: Tensor) -> Output:
        features = [
            lateral(feature)
            for lateral, feature in zip(self.laterals, self.backbone(images), strict=True)
        ]
        levels = [self.context(features.pop())]
        for refine, feature in zip(self.refine, reversed(features), strict=True):
            levels.append(refine(feature + upsample(levels[-1], 2, feature)))
        boosters = (self.booster(levels[1]),) if self.training else ()
        return Output(self.classifier(levels[-1]), boosters)

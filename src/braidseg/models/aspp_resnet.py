"""A dilated ResNet with atrous spatial pyramid pooling, from the augmented-reality paper."""

import torch
from torch import Tensor, nn

from braidseg.models.backbones import create_backbone, normalisation_for
from braidseg.models.layers import Conv, Output, PooledNorm
from braidseg.models.parts import records_arguments

RATES = (1, 3, 6, 9)


class AsppResNet(nn.Module):
    """Logits at 1/8: the backbone's last two groups are dilated by 2 and 4."""

    @records_arguments
    def __init__(
        self, num_classes: int, backbone: str, pretrained: bool | str = False, width: int = 256
    ) -> None:
        super().__init__()
        self.backbone = create_backbone(backbone, pretrained, output_stride=8, out_indices=(-1,))
        self.pretrained, self.normalisation = bool(pretrained), normalisation_for(self.backbone)
        (channels,) = self.backbone.feature_info.channels()
        self.branches = nn.ModuleList(Conv(channels, width, dilation=rate) for rate in RATES)
        self.image_pooling = Conv(channels, width, 1, norm=PooledNorm)
        # The paper's "1-channel" output is the label map after argmax.
        self.classifier = nn.Conv2d((len(RATES) + 1) * width, num_classes, 1)

    @property
    def encoder(self) -> nn.Module:
        return self.backbone

    @property
    def classifiers(self) -> list[nn.Module]:
        return [self.classifier]

    def forward(self, images: Tensor) -> Output:
        (features,) = self.backbone(images)
        branches = [branch(features) for branch in self.branches]
        pooled = self.image_pooling(features.mean((2, 3), keepdim=True))
        return Output(self.classifier(torch.cat([*branches, pooled.expand_as(branches[0])], dim=1)))

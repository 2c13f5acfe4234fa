"""Other libraries' networks, for `braidseg train model._target_=peers.NAME` and for `make bench`.

Their own last upsampling is cut off, so that they get the same loss and quick labels as ours.
Both start from timm's ImageNet weights, as our networks do.
"""

import segmentation_models_pytorch as smp
import timm
from torch import Tensor, nn
from torch.nn import functional as F
from torchvision.models.segmentation import lraspp_mobilenet_v3_large


class DeepLabV3Plus(nn.Module):
    """segmentation_models.pytorch's, on ResNet-18."""

    def __init__(self, num_classes: int, pretrained: bool = False) -> None:
        super().__init__()
        self.whole = smp.DeepLabV3Plus(
            "resnet18", encoder_weights=None, classes=num_classes, upsampling=1
        )
        if pretrained:
            weights = timm.create_model("resnet18.a1_in1k", pretrained=True).state_dict()
            self.whole.encoder.load_state_dict(weights)

    @property
    def encoder(self) -> nn.Module:
        return self.whole.encoder

    def forward(self, images: Tensor) -> Tensor:
        height, width = images.shape[2:]
        padded = F.pad(images, (0, (16 - width % 16) % 16, 0, (16 - height % 16) % 16))
        return self.whole(padded)[:, :, : (height + 3) // 4, : (width + 3) // 4]


class LrAspp(nn.Module):
    """torchvision's, on MobileNetV3-Large."""

    def __init__(self, num_classes: int, pretrained: bool = False) -> None:
        super().__init__()
        self.whole = lraspp_mobilenet_v3_large(weights_backbone=None, num_classes=num_classes)
        if pretrained:
            # The two libraries name the layers differently, but list them in the same order.
            source = timm.create_model("mobilenetv3_large_100.ra_in1k", pretrained=True)
            keys = self.whole.backbone.state_dict()
            weights = dict(zip(keys, source.state_dict().values(), strict=False))
            self.whole.backbone.load_state_dict(weights)
        for layer in self.whole.backbone.modules():
            if isinstance(layer, nn.BatchNorm2d):
                layer.eps, layer.momentum = 1e-5, 0.1  # timm's; 0.01 lags behind in a short run

    @property
    def encoder(self) -> nn.Module:
        return self.whole.backbone

    def forward(self, images: Tensor) -> Tensor:
        return self.whole.classifier(self.whole.backbone(images))

"""The networks: plain `nn.Module`s, from normalised images to an `Output`."""

from braidseg.models.aspp_resnet import AsppResNet
from braidseg.models.bisenetv2 import BiSeNetV2
from braidseg.models.braid import Braid
from braidseg.models.layers import Output

__all__ = ["AsppResNet", "BiSeNetV2", "Braid", "Output"]

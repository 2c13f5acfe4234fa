"""The networks: plain `nn.Module`s, from normalised images to an `Output`."""

from braidseg.models.aspp_resnet import AsppResNet
from braidseg.models.bisenetv2 import BiSeNetV2, ContextEmbedding, SumFusion
from braidseg.models.braid import Braid
from braidseg.models.layers import Output
from braidseg.models.multipath import AlignedFusion, GlobalContext
from braidseg.models.smp import Smp
from braidseg.models.two_strands import TwoStrands

__all__ = [
    "AlignedFusion",
    "AsppResNet",
    "BiSeNetV2",
    "Braid",
    "ContextEmbedding",
    "GlobalContext",
    "Output",
    "Smp",
    "SumFusion",
    "TwoStrands",
]

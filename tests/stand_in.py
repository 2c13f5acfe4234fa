"""A model whose right answer is known: each pixel's class is its strongest colour."""

from torch import nn

from braidseg.inference.segmenter import Segmenter
from braidseg.inference.torch_backend import TorchBackend
from braidseg.labels import LabelSet
from braidseg.models.layers import Normalise
from braidseg.models.weights import save_weights
from braidseg.scaling import InputSize
from braidseg.spec import ModelSpec


class StrongestColour(nn.Sequential):
    def __init__(self, num_classes):
        super().__init__(nn.AvgPool2d(4), nn.Conv2d(3, num_classes, 1))
        weight, bias = (nn.init.zeros_(parameter).data for parameter in self.parameters())
        weight[:3, :, 0, 0] = Normalise().deviation.flatten().diag() / 20
        bias[:3] = Normalise().mean.flatten() / 20


def colour_spec(classes=3):
    labels = LabelSet.named(["red", "green", "blue", *map(str, range(3, classes))])
    return ModelSpec(
        "colours", {"_target_": "stand_in.StrongestColour"}, labels, InputSize(96, 128)
    )


def colour_segmenter():
    return Segmenter(TorchBackend(StrongestColour(3), "cpu"), colour_spec())


def save_colour_model(folder, classes=3):
    path = folder / "colours.safetensors"
    save_weights(StrongestColour(classes).state_dict(), colour_spec(classes), path)
    return path

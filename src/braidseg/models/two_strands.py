"""A braid network with a second, slow strand: a frozen ViT that sees the whole picture, small."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from braidseg.errors import UserError
from braidseg.models.backbones import Keys
from braidseg.models.braid import Braid
from braidseg.models.encoders import Tokens, create_encoder
from braidseg.models.layers import Conv, Output, cells, resized
from braidseg.models.parts import records_arguments
from braidseg.scaling import HALVINGS, Size
from braidseg.spec import Normalisation

DINOV2_S = "vit_small_patch14_dinov2.lvd142m"
JOIN = 16  # the stride at which the strands meet
PARTS = 2  # along each side of a patch: its features also say where in it things are
HIDDEN = 128  # channels of the projection; twice as many gain nothing
LIMITS = {"slow_zoom": (0.05, 4), "tokens": (1, 16384), "zoom": (0.25, 4), "dropout": (0, 0.9)}


@dataclass(frozen=True)
class ViewSize:
    """A picture's size times `zoom`, in whole patches. It is less if those exceed `tokens`."""

    zoom: float
    tokens: int
    patch: int

    def __call__(self, height: int, width: int) -> Size:
        rows, columns = self.traced(height, width)
        return int(rows), int(columns)

    def times(self, scale: float) -> "ViewSize":
        return ViewSize(self.zoom * scale, round(self.tokens * scale**2), self.patch)

    def traced(self, height: Any, width: Any) -> Any:
        """In tensors, so that an export takes any size."""
        sides = torch.stack([torch.as_tensor(height), torch.as_tensor(width)]).float()
        scale = (self.tokens / (sides[0] * sides[1])).sqrt().clamp(max=self.zoom / self.patch)
        patches = sides * scale + 0.5001  # runtimes must not disagree at a half
        return (patches.clamp(1, self.tokens).long() * self.patch).unbind()


class SlowStrand(nn.Module):
    """A ViT's features of a picture that is scaled as `ViewSize` says. It never learns.

    It takes images in the fast strand's `normalisation`.
    """

    def __init__(
        self,
        name: str,
        pretrained: bool | str,
        zoom: float,
        tokens: int,
        normalisation: Normalisation,
    ) -> None:
        super().__init__()
        encoder = create_encoder(name, pretrained, keys=Keys("model.slow", "model.slow_weights"))
        if not isinstance(encoder, Tokens):
            raise UserError(f"model.slow={name} is not a plain ViT, such as {DINOV2_S}.")
        self.encoder = encoder.requires_grad_(False)
        self.view_size = ViewSize(zoom, tokens, encoder.patch)
        self.channels = encoder.channels[encoder.patch]
        (mean, deviation), (own_mean, own_deviation) = (
            torch.tensor(moments).view(2, 3, 1, 1)
            for moments in (normalisation, encoder.normalisation)
        )
        self.gain = nn.Buffer(deviation / own_deviation)
        self.shift = nn.Buffer((mean - own_mean) / own_deviation)

    def of_view(self, views: Tensor) -> Tensor:
        """(N, rows, columns, channels), for pictures that have their `view_size` already."""
        return self.encoder.of_whole_patches(views * self.gain + self.shift).permute(0, 2, 3, 1)

    def forward(self, images: Tensor) -> Tensor:
        view = self.view_size.traced(*images.shape[2:])
        sides = [*zip(view, map(torch.as_tensor, images.shape[2:]), strict=True)]
        steps = [  # those of `resize_rgb`
            [torch.minimum(factor * side, now) for side, now in sides] for factor in HALVINGS[:-1]
        ]
        return self.of_view(resized(images, [*steps, view]))


class TwoStrands(Braid):
    """The slow strand says what is in the picture, and the fast one where it ends.

    A subclass's `forward` must take `context` too: training and video supply their own.

    Args:
        num_classes: The number of logits for each pixel.
        backbone: The fast strand's encoder, by its timm name.
        pretrained: True for the hub's weights, false for random ones in both strands, or a file
            of the backbone's.
        slow: The slow strand's ViT, by its timm name.
        slow_weights: A file of its weights, instead of the hub's.
        slow_zoom: The scale at which it sees the image.
        tokens: About the most patches that it takes. It sees a larger image at a smaller scale.
        zoom: The scale at which the fast strand sees the image.
        width: The decoder's channels.
        detail: Adds the multipath paper's asymmetric branch.
        dropout: The share of the slow strand's channels that a training crop does without.
    """

    coarsest = JOIN  # the slow strand stands in for the encoder's last stage
    frozen_levels = 3  # all: training the last gains nothing, and a step takes a third longer

    @records_arguments
    def __init__(
        self,
        num_classes: int,
        backbone: str,
        pretrained: bool | str = False,
        slow: str = DINOV2_S,
        slow_weights: str | None = None,
        slow_zoom: float = 0.75,
        tokens: int = 1024,
        zoom: float = 1.5,
        width: int = 96,
        detail: bool = False,
        dropout: float = 0.25,
    ) -> None:
        given = {"slow_zoom": slow_zoom, "tokens": tokens, "zoom": zoom, "dropout": dropout}
        for key, value in given.items():
            least, most = LIMITS[key]
            if not least <= value <= most:
                raise UserError(f"model.{key}={value}: it must lie from {least} to {most}.")
        super().__init__(num_classes, backbone, pretrained, width, detail)
        self.zoom = zoom
        start = slow_weights or bool(pretrained)
        self.slow = SlowStrand(slow, start, slow_zoom, tokens, self.normalisation)
        self.dropout = nn.Dropout(dropout)
        # Without BatchNorm, a patch gives the same whichever others are projected with it.
        self.projection = nn.Sequential(
            nn.Linear(self.slow.channels, HIDDEN),
            nn.ReLU(inplace=True),
            nn.Linear(HIDDEN, PARTS**2 * width, bias=False),
        )
        self.blend = nn.Sequential(nn.BatchNorm2d(width), nn.ReLU(inplace=True), Conv(width, width))

    def cells(self, images: Tensor) -> list[int]:
        """The rows and columns of the context, which covers the images exactly."""
        sixteenths = round(16 * self.zoom)  # whole numbers, so that an export rounds alike
        return [cells(side * sixteenths, 16 * JOIN) for side in images.shape[2:]]

    def project(self, features: Tensor) -> Tensor:
        """From the slow strand's features to (N, width, h, w), `PARTS` times as fine."""
        if self.training:
            features = features * self.dropout(torch.ones_like(features[:, :1, :1]))
        return F.pixel_shuffle(self.projection(features).permute(0, 3, 1, 2), PARTS)

    def context(self, images: Tensor, projected: Tensor | None = None) -> Tensor:
        """All that the slow strand hands over. `projected` covers the images, at any size."""
        projected = self.project(self.slow(images)) if projected is None else projected
        return self.blend(F.interpolate(projected, self.cells(images), mode="bilinear"))

    def forward(self, images: Tensor, context: Tensor | None = None) -> Output:
        context = self.context(images) if context is None else context
        size = [JOIN * side for side in self.cells(images)]
        levels = self.levels(resized(images, [size]))
        nearest = min(stride for stride in levels if stride > 8)
        if nearest != JOIN:  # a ViT's patches
            context = F.interpolate(context, levels[nearest].shape[2:], mode="bilinear")
        return self.decode(levels | {nearest: levels[nearest] + context})

"""timm's convolutional networks and plain transformers, as levels of features by stride."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from braidseg.errors import UserError
from braidseg.models.backbones import BACKBONE, Keys, create_backbone, normalisation_for
from braidseg.models.layers import cells, padded
from braidseg.spec import Normalisation

STRIDES = [4, 8, 16, 32]
TAPS = 4  # a transformer's blocks that are read, evenly spaced


class Encoder(nn.Module):
    """Returns one feature for each level, finest first, that covers at least the whole image."""

    channels: dict[int, int]  # by stride
    normalisation: Normalisation


class Pyramid(Encoder):
    def __init__(self, setting: str, stages: Any, strides: list[int]) -> None:
        super().__init__()
        self.stages = stages
        info = stages.feature_info
        self.channels = dict(zip(info.reduction(), info.channels(), strict=True))
        is_nchw = getattr(stages, "output_fmt", "NCHW") == "NCHW"
        if info.reduction() != strides or not is_nchw:
            raise _unsuitable(setting)
        try:
            with torch.no_grad():
                deepest = stages.eval()(torch.zeros(1, 3, 65, 65))[-1]
        except (AssertionError, RuntimeError):
            raise _unsuitable(setting) from None
        stages.train()
        # ConvNeXt drops what does not fill a cell.
        self.rounds_down = deepest.shape[2] < cells(65, strides[-1])

    def forward(self, images: Tensor) -> list[Tensor]:
        if not self.rounds_down:
            return self.stages(images)
        features = self.stages(padded(images, [cells(side, 32) * 32 for side in images.shape[2:]]))
        return [
            feature[:, :, : cells(images.shape[2], stride), : cells(images.shape[3], stride)]
            for stride, feature in zip(self.channels, features, strict=True)
        ]


class Tokens(Encoder):
    """A vision transformer's patches as one level.

    timm's own way with other image sizes resamples the positions with antialiasing, which ONNX
    cannot trace.
    """

    def __init__(self, transformer: Any) -> None:
        super().__init__()
        self.transformer = transformer
        self.patch = transformer.patch_embed.patch_size[0]
        self.channels = {self.patch: TAPS * transformer.embed_dim}
        self.taps = [round(len(transformer.blocks) * (n + 1) / TAPS) - 1 for n in range(TAPS)]

    def forward(self, images: Tensor) -> list[Tensor]:
        sides = [cells(cells(side, 8) * 8, self.patch) * self.patch for side in images.shape[2:]]
        return [self.of_whole_patches(padded(images, sides))]

    def positions(self, grid: torch.Size) -> Tensor:
        embedding, table = self.transformer.patch_embed, self.transformer.pos_embed
        known = table[:, -embedding.num_patches :].transpose(1, 2)
        return F.interpolate(known.reshape(1, -1, *embedding.grid_size), grid, mode="bicubic")

    def of_whole_patches(self, images: Tensor) -> Tensor:
        net = self.transformer
        patches = net.patch_embed.proj(images)
        grid = patches.shape[2:]
        x = (patches + self.positions(grid)).flatten(2).transpose(1, 2)
        if net.num_prefix_tokens:
            prefix = torch.cat([t for t in (net.cls_token, net.reg_token) if t is not None], 1)
            prefix = (
                prefix
                if net.no_embed_class
                else prefix + net.pos_embed[:, : -net.patch_embed.num_patches]
            )
            x = torch.cat([prefix.expand(images.shape[0], -1, -1), x], 1)
        x = net.norm_pre(x)
        taps = []
        for index, block in enumerate(net.blocks):
            x = block(x)
            taps += [F.layer_norm(x, [net.embed_dim])] * self.taps.count(index)
        tokens = torch.cat(taps, 2)[:, net.num_prefix_tokens :]
        return tokens.reshape(images.shape[0], *grid, -1).permute(0, 3, 1, 2)


def create_encoder(
    name: str, pretrained: bool | str, coarsest: int = STRIDES[-1], keys: Keys = BACKBONE
) -> Encoder:
    from timm.layers import PatchEmbed
    from timm.models import VisionTransformer

    strides = [stride for stride in STRIDES if stride <= coarsest]
    # Otherwise timm keeps, and runs, the stages of a MobileNet that nothing reads.
    pruned = {} if strides == STRIDES else {"feature_cls": "getter"}
    indices = (-4, -3, -2, -1)[: len(strides)]
    features = create_backbone(name, pretrained, keys, out_indices=indices, **pruned)
    inner = getattr(features, "model", None)
    encoder: Encoder
    if type(inner) is not VisionTransformer:
        encoder = Pyramid(f"{keys.name}={name}", features, strides)
    elif type(inner.patch_embed) is PatchEmbed and inner.patch_embed.patch_size[0] > 8:
        encoder = Tokens(inner)
    else:
        raise _unsuitable(f"{keys.name}={name}")
    encoder.normalisation = normalisation_for(features)
    return encoder


def _unsuitable(setting: str) -> UserError:
    return UserError(
        f"{setting} does not suit a braid network. Choose a convolutional network with "
        f"features at strides {STRIDES}, or a plain ViT with patches larger than 8."
    )

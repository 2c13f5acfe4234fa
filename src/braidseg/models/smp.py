"""Any network of segmentation_models.pytorch."""

import inspect
from typing import Any

from torch import Tensor, nn

from braidseg.errors import UserError, first_line, require, suggest
from braidseg.models.backbones import normalisation_for, pretraining_options
from braidseg.models.layers import Output, cells, padded
from braidseg.models.parts import records_arguments
from braidseg.spec import IMAGENET, Normalisation

MULTIPLE = 32  # its decoders take only such sides


class Smp(nn.Module):
    """`arch` is its name there, such as `unet` or `deeplabv3plus`, and `backbone` a timm name.

    Other options go to that network; `encoder_name` takes one of its own encoders instead.
    """

    @records_arguments
    def __init__(
        self,
        num_classes: int,
        arch: str,
        backbone: str,
        pretrained: bool | str = False,
        **options: Any,
    ) -> None:
        super().__init__()
        require("segmentation_models_pytorch", "smp")
        import segmentation_models_pytorch as smp

        if (kind := smp.MODEL_ARCHITECTURES_MAPPING.get(arch.lower())) is None:
            raise UserError(
                f"model.arch={arch} is unknown. {suggest(arch, smp.MODEL_ARCHITECTURES_MAPPING)}"
            )
        known = [f"model.{name}" for name in inspect.signature(kind).parameters if name != "kwargs"]
        for key in {f"model.{name}" for name in options} - set(known):
            raise UserError(f"{arch} takes no {key}. {suggest(key, known)}")
        name = options.pop("encoder_name", f"tu-{backbone}")
        is_timms = name.startswith("tu-")
        options = {"encoder_weights": "imagenet" if pretrained else None} | options
        if is_timms:
            options |= pretraining_options(name.removeprefix("tu-"), pretrained)
        try:
            self.whole = kind(encoder_name=name, classes=num_classes, **options)
        except Exception as error:  # the hub client, timm and smp each raise their own kinds
            raise UserError(
                f"{arch} cannot be built on {name}: {first_line(error)[:200]}"
            ) from None
        self.pretrained = bool(options["encoder_weights"])
        self.normalisation = IMAGENET
        if is_timms:
            self.normalisation = normalisation_for(self.whole.encoder.model)
        elif self.pretrained:
            moments = smp.encoders.get_preprocessing_params(name, options["encoder_weights"])
            self.normalisation = Normalisation.of(moments["mean"], moments["std"])

    @property
    def encoder(self) -> nn.Module:
        return self.whole.encoder

    def forward(self, images: Tensor) -> Output:
        height, width = images.shape[2:]
        logits = self.whole(
            padded(images, [cells(side, MULTIPLE) * MULTIPLE for side in (height, width)])
        )
        return Output(logits[:, :, :height, :width])

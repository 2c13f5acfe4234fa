"""Feature extractors from timm."""

import logging
from pathlib import Path
from typing import Any, NamedTuple

from braidseg.errors import UserError, first_line, suggest
from braidseg.spec import Normalisation


class Keys(NamedTuple):
    """What a user sets to choose a network and its weights, for messages."""

    name: str
    weights: str


BACKBONE = Keys("backbone", "pretrained")


def create_backbone(
    name: str, pretrained: bool | str, keys: Keys = BACKBONE, **options: Any
) -> Any:
    """`pretrained` is true for the hub's weights, false for random ones, or a file of them."""
    import timm  # takes seconds, and most networks do without it

    options |= pretraining_options(name, pretrained, keys)
    try:
        return timm.create_model(name, pretrained=bool(pretrained), features_only=True, **options)
    except Exception as error:  # the hub client, the loaders and timm each raise their own kinds
        advice = f"Choose another {keys.name}."
        if pretrained and not isinstance(error, TypeError | AssertionError):
            advice = f"Give its weights as {keys.weights}=FILE, or set pretrained=false."
        raise UserError(
            f"{keys.name}={name} could not be loaded: {first_line(error)[:160]}\n{advice}"
        ) from None


def pretraining_options(name: str, pretrained: bool | str, keys: Keys = BACKBONE) -> dict[str, Any]:
    """Checks the name, and gives what makes timm read weights from a file."""
    import timm

    # It warns that the ImageNet classifier's weights go unused, which is the intent.
    logging.getLogger("timm.models._builder").setLevel(logging.ERROR)
    # timm would also follow "hf-hub:..." wherever a stranger's weights file points it.
    if ":" in name or not timm.is_model(name):
        advice = suggest(name, timm.list_pretrained())
        raise UserError(f"{keys.name}={name} is not a timm model. {advice}")
    if not isinstance(pretrained, str):
        return {}
    return {"pretrained_cfg_overlay": {"file": str(weight_file(keys.weights, pretrained))}}


def weight_file(key: str, given: str) -> Path:
    if not (path := Path(given).expanduser()).is_file():
        raise UserError(f"{key}={given} is not a file. Give one, or leave the key out.")
    return path.resolve()


def normalisation_for(backbone: Any) -> Normalisation:
    return Normalisation.of(backbone.pretrained_cfg["mean"], backbone.pretrained_cfg["std"])

"""From an architecture, as configs and weights files give it, to a network."""

import inspect
from typing import Any

from pydantic import TypeAdapter, ValidationError
from torch import nn

from braidseg.errors import UserError
from braidseg.models.parts import ARCHITECTURE
from braidseg.targets import OWN, TARGET, prepared, refuse_untrusted


def build_network(architecture: dict[str, Any], num_classes: int, trust_code: bool) -> nn.Module:
    refuse_untrusted(architecture, trust_code)
    make, target = prepared(architecture, "model"), architecture[TARGET]
    signature = inspect.signature(make.func)
    for name, value in make.keywords.items() if target in OWN else ():
        if name in signature.parameters:
            _check_value(name, value, signature.parameters[name].annotation)
    try:
        signature.bind(num_classes=num_classes, **make.keywords)
    except TypeError as error:
        raise UserError(
            f"{target} must take num_classes and the keys under model: {error}."
        ) from None
    network = make(num_classes=num_classes)
    if not isinstance(network, nn.Module):
        raise UserError(f"{target} must give an nn.Module, not {type(network).__name__}.")
    setattr(network, ARCHITECTURE, architecture)
    return network


def _check_value(name: str, value: Any, kind: Any) -> None:
    try:
        adapter = TypeAdapter(kind, config={"arbitrary_types_allowed": True})
        adapter.validate_python(value, strict=True)
    except ValidationError as error:
        raise UserError(f"model.{name}={value}: {error.errors()[0]['msg']}.") from None
    if kind is int and value < 1:
        raise UserError(f"model.{name}={value}: it must be at least 1.")


def _is_torchvisions(architecture: dict[str, Any]) -> bool:
    return str(architecture.get(TARGET)).startswith("torchvision.models.segmentation.")


def is_pretrained(architecture: dict[str, Any]) -> bool:
    if _is_torchvisions(architecture):  # its backbones are, unless told otherwise
        return bool(architecture.get("weights_backbone", True) or architecture.get("weights"))
    return bool(architecture.get("encoder_weights", architecture.get("pretrained")))


def without_pretraining(architecture: dict[str, Any]) -> dict[str, Any]:
    """The same network with nothing to download, for when its weights come from elsewhere."""
    if _is_torchvisions(architecture):
        return architecture | {"weights": None, "weights_backbone": None}
    off = {"pretrained": False, "encoder_weights": None}
    return architecture | {key: value for key, value in off.items() if key in architecture}

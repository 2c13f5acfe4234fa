"""From an architecture, as configs and weights files give it, to a network."""

from pathlib import Path
from typing import Any

from pydantic import TypeAdapter, ValidationError
from torch import nn

from braidseg.errors import UserError
from braidseg.models.backbones import weight_file
from braidseg.models.parts import ARCHITECTURE, TORCHVISION
from braidseg.targets import OWN, TARGET, described, prepared, refuse_untrusted, signature_of

WEIGHT_KEYS = ("pretrained", "slow_weights")  # which may name a file to start from


def build_network(architecture: dict[str, Any], num_classes: int, trust_code: bool) -> nn.Module:
    refuse_untrusted(architecture, trust_code)
    architecture = _in_its_own_words(architecture)
    make, target = prepared(architecture, "model"), architecture[TARGET]
    signature = signature_of(make.func)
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
    setattr(network, ARCHITECTURE, described(architecture))
    if _is_torchvisions(architecture):  # it declares nothing itself
        network.pretrained = is_pretrained(architecture)  # type: ignore[assignment]
    return network


def _check_value(name: str, value: Any, kind: Any) -> None:
    try:
        adapter = TypeAdapter(kind, config={"arbitrary_types_allowed": True})
        adapter.validate_python(value, strict=True)
    except ValidationError as error:
        problem = error.errors()[0]
        is_block = problem["type"] == "is_instance_of"
        reason = f"give it as model.{name}.{TARGET}=module.Class" if is_block else problem["msg"]
        raise UserError(f"model.{name}={value}: {reason}.") from None
    if kind is int and value < 1:
        raise UserError(f"model.{name}={value}: it must be at least 1.")


def _is_torchvisions(architecture: dict[str, Any]) -> bool:
    return str(architecture.get(TARGET)).startswith(TORCHVISION)


def _in_its_own_words(architecture: dict[str, Any]) -> dict[str, Any]:
    """To torchvision, `pretrained` is about the whole network, not the backbone."""
    if not _is_torchvisions(architecture):
        return architecture
    rest = {key: value for key, value in architecture.items() if key != "pretrained"}
    return rest if architecture.get("pretrained", True) else without_pretraining(rest)


def is_pretrained(architecture: dict[str, Any]) -> bool:
    architecture = _in_its_own_words(architecture)
    if _is_torchvisions(architecture):  # its backbones are, unless told otherwise
        return bool(architecture.get("weights_backbone", True) or architecture.get("weights"))
    return bool(architecture.get("encoder_weights", architecture.get("pretrained")))


def weight_files(architecture: dict[str, Any]) -> dict[str, Path]:
    """By their keys, the files that it starts from."""
    given = {key: architecture.get(key) for key in WEIGHT_KEYS}
    return {key: weight_file(key, path) for key, path in given.items() if isinstance(path, str)}


def without_pretraining(architecture: dict[str, Any]) -> dict[str, Any]:
    """The same network with nothing to download, for when its weights come from elsewhere."""
    if _is_torchvisions(architecture):
        return architecture | {"weights": None, "weights_backbone": None}
    off = {"pretrained": False, "encoder_weights": None, "slow_weights": None}
    return architecture | {key: value for key, value in off.items() if key in architecture}

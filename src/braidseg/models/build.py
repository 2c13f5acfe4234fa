"""From an architecture, as configs and weights files give it, to a network."""

import inspect
import pkgutil
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter, ValidationError
from torch import nn

from braidseg.errors import UserError, first_line, suggest
from braidseg.models import AsppResNet, BiSeNetV2, Braid

OWN_NETWORKS = {f"braidseg.models.{net.__name__}": net for net in (BiSeNetV2, AsppResNet, Braid)}


def find_network(target: str, trust_code: bool) -> Callable[..., nn.Module]:
    if target in OWN_NETWORKS:
        return OWN_NETWORKS[target]
    if not trust_code:
        raise UserError(
            f"This model names {target}, which is not one of braidseg's networks. "
            "If you trust its source, pass --trust-code (in Python, trust_code=True)."
        )
    if str(Path.cwd()) not in sys.path:
        sys.path.append(str(Path.cwd()))
    try:
        return pkgutil.resolve_name(target)
    except (ImportError, AttributeError, ValueError) as error:
        raise UserError(
            f"model._target_={target} cannot be imported: {first_line(error)}. "
            "Its module must be in the current folder, or installed."
        ) from None


def build_network(architecture: dict[str, Any], num_classes: int, trust_code: bool) -> nn.Module:
    arguments = dict(architecture)
    target = str(arguments.pop("_target_", None))
    constructor = find_network(target, trust_code)
    signature = inspect.signature(constructor)
    if not any(p.kind is p.VAR_KEYWORD for p in signature.parameters.values()):
        known = [f"model.{name}" for name in signature.parameters if name != "num_classes"]
        for key in (f"model.{name}" for name in arguments):
            if key not in known:
                raise UserError(f"{target} takes no {key}. {suggest(key, known)}")
    if target in OWN_NETWORKS:
        for name, value in arguments.items():
            _check_value(name, value, signature.parameters[name].annotation)
    try:
        signature.bind(num_classes=num_classes, **arguments)
    except TypeError as error:
        raise UserError(
            f"{target} must take num_classes and the keys under model: {error}."
        ) from None
    return constructor(num_classes=num_classes, **arguments)


def _check_value(name: str, value: Any, kind: Any) -> None:
    try:
        TypeAdapter(kind).validate_python(value, strict=True)
    except ValidationError as error:
        raise UserError(f"model.{name}={value}: {error.errors()[0]['msg']}.") from None
    if kind is int and value < 1:
        raise UserError(f"model.{name}={value}: it must be at least 1.")


def without_pretraining(architecture: dict[str, Any]) -> dict[str, Any]:
    """The same network with nothing to download, for when its weights come from elsewhere."""
    return architecture | {"pretrained": False} if "pretrained" in architecture else architecture

"""Builds what a `_target_` names. One from outside the package is imported only if trusted."""

import inspect
import pkgutil
import sys
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

from braidseg.errors import UserError, first_line, suggest

TARGET, PARTIAL = "_target_", "_partial_"
OWN = {
    f"braidseg.models.{name}"
    for name in (
        *("AsppResNet", "BiSeNetV2", "Braid", "Smp", "TwoStrands"),
        *("AlignedFusion", "SumFusion", "ContextEmbedding", "GlobalContext"),
    )
}

_in_memory: dict[str, Callable[..., Any]] = {}


def target_of(maker: Callable[..., Any]) -> dict[str, Any]:
    """The config that builds it. In this process, it works also for a notebook's classes."""
    if isinstance(maker, partial):
        if maker.args:
            raise UserError(f"Give each argument of {maker} by keyword.")
        return target_of(maker.func) | described(maker.keywords)
    if not hasattr(maker, "__qualname__"):
        raise UserError(f"Give a class or a function, not an instance of {type(maker).__name__}.")
    name = f"{maker.__module__}.{maker.__qualname__}"
    if name.startswith("braidseg.") and (own := f"braidseg.models.{maker.__qualname__}") in OWN:
        return {TARGET: own}
    _in_memory.pop(name, None)  # one that its module holds is looked up there, as reloaded
    if getattr(sys.modules.get(maker.__module__), maker.__qualname__, None) is not maker:
        _in_memory[name] = maker
    return {TARGET: name}


def described(value: Any) -> Any:
    """An argument given in Python, as a config would give it. Of an object, only the class."""
    if isinstance(value, dict):
        return {name: described(item) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return [*map(described, value)]
    if isinstance(value, partial) or hasattr(value, "__qualname__"):
        return target_of(value) | {PARTIAL: True}
    if isinstance(value, str | int | float | None):
        return value
    return target_of(type(value)) if callable(value) else {TARGET: f"<{type(value).__name__}>"}


def is_importable(target: str) -> bool:
    """By another process."""
    return not target.startswith("__main__.") and "<" not in target


def targets_in(config: Any) -> Iterator[str]:
    if isinstance(config, dict) and TARGET in config:
        yield str(config[TARGET])
    if isinstance(config, dict | list):
        for value in config.values() if isinstance(config, dict) else config:
            yield from targets_in(value)


def is_own(config: Any) -> bool:
    return set(targets_in(config)) <= OWN


def refuse_untrusted(config: Any, trust_code: bool) -> None:
    if not trust_code and (outside := sorted(set(targets_in(config)) - OWN)):
        raise UserError(
            f"This names {outside[0]}, which is code from outside braidseg. "
            "If you trust its source, pass --trust-code (in Python, trust_code=True)."
        )


def resolve(target: str, key: str) -> Any:
    if target in _in_memory:
        return _in_memory[target]
    if target not in OWN and str(Path.cwd()) not in sys.path:
        sys.path.append(str(Path.cwd()))
    try:
        return pkgutil.resolve_name(target)
    except (ImportError, AttributeError, ValueError) as error:
        advice = "Its module must be in the current folder, or installed."
        if not is_importable(target):
            advice = (
                "It was defined in a notebook or a script, so only that can build it. "
                "Elsewhere, use the model.onnx in its run folder."
            )
        raise UserError(
            f"{key}.{TARGET}={target} cannot be imported: {first_line(error)}. {advice}"
        ) from None


def prepared(config: dict[str, Any], key: str, **defaults: Any) -> partial[Any]:
    """The target with its arguments, any nested ones built. `key` is its place in the config.

    Each of `defaults` is passed if the target names it, and the config does not.
    """
    if TARGET not in config:
        raise UserError(f"{key} needs a {TARGET}, as in {key}.{TARGET}=module.Class.")
    target = str(config[TARGET])
    maker = resolve(target, key)
    if not callable(maker):
        raise UserError(f"{key}.{TARGET}={target} is not a class or a function.")
    parameters = signature_of(maker).parameters
    given = {name: value for name, value in config.items() if name not in (TARGET, PARTIAL)}
    if not any(p.kind is p.VAR_KEYWORD for p in parameters.values()):
        for name in given.keys() - parameters.keys():
            known = (f"{key}.{other}" for other in parameters if other != "num_classes")
            raise UserError(f"{target} takes no {key}.{name}. {suggest(f'{key}.{name}', known)}")
    arguments = {name: value for name, value in defaults.items() if name in parameters}
    arguments |= {name: _nested(value, f"{key}.{name}") for name, value in given.items()}
    return partial(maker, **arguments)


def signature_of(function: Callable[..., Any]) -> inspect.Signature:
    """A user's annotation may name what is imported only for type checkers."""
    if sys.version_info < (3, 14):
        return inspect.signature(function)
    from annotationlib import Format

    return inspect.signature(function, annotation_format=Format.FORWARDREF)


def built(config: dict[str, Any], key: str, **defaults: Any) -> Any:
    return call(prepared(config, key, **defaults), key)


def call(maker: partial[Any], key: str, *arguments: Any, **options: Any) -> Any:
    """A wrong argument is the user's mistake, whoever finds it."""
    try:
        return maker(*arguments, **options)
    except (TypeError, ValueError) as error:
        reason = " ".join(str(error).split())[:300]
        raise UserError(f"{key} cannot be built: {reason}") from error


def _nested(value: Any, key: str) -> Any:
    """A target that still lacks an argument is left for its owner to call, as `_partial_` asks."""
    if isinstance(value, list):
        return [_nested(item, key) for item in value]
    if not isinstance(value, dict):
        return value
    if TARGET not in value:
        return {name: _nested(item, f"{key}.{name}") for name, item in value.items()}
    maker = prepared(value, key)
    if value.get(PARTIAL):
        return maker if maker.keywords else maker.func
    try:
        signature_of(maker).bind()
    except TypeError:
        return maker
    return call(maker, key)

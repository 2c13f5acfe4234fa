"""Values that Hydra's grammar cannot hold: names in any script, and regular expressions."""

import json
import re
from typing import Any
from urllib.parse import unquote

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.errors import HydraException
from omegaconf import OmegaConf

NAME_KEYS = ("data.classes", "data.ignore", "data.masks")
QUOTED = r"""(?:^|(?<=[\[{,:]))\s*(?:"((?:\\"|[^"])*)"|'((?:\\'|[^'])*)')\s*(?=[\]},:]|$)"""
REFUSED = r"[^A-Za-z0-9_ \t\[\]{},:./+-]"

OmegaConf.register_new_resolver(
    "hex", lambda text: json.loads(bytes.fromhex(text[1:])), replace=True
)


def as_override(key: str, values: list[Any]) -> str:
    """Hydra passes an interpolation through untouched, and the resolver gives the value back."""
    return f"{key}=" + ",".join(f"${{hex:x{json.dumps(value).encode().hex()}}}" for value in values)


def read_values(key: str, text: str) -> list[Any] | None:
    """One for each job of a sweep. None if Hydra reads this text by itself, or nobody can."""
    if key == "data.groups" and text != "null":
        return [text[1:-1] if re.fullmatch(r"""(['"]).*\1""", text) else text]
    if key not in NAME_KEYS or _parsed(f"{key}={text}"):
        return None
    override = _parsed(f"{key}={re.sub(f'{QUOTED}|{REFUSED}', _escaped, text)}")
    if override is None:
        return None
    values = override.value().list if override.is_choice_sweep() else [override.value()]
    return [*map(_unescaped, values)]


def _parsed(override: str) -> Any:
    try:
        return OverridesParser.create().parse_override(override)
    except HydraException:
        return None


def _escaped(match: re.Match[str]) -> str:
    quoted = match[1] if match[1] is not None else match[2]
    text = match[0] if quoted is None else re.sub(r"""\\(['"])""", r"\1", quoted)
    return "".join(f"%{byte:02x}" for byte in text.encode())


def _unescaped(value: Any) -> Any:
    if isinstance(value, dict):
        return {_unescaped(key): _unescaped(item) for key, item in value.items()}
    if isinstance(value, list):
        return [*map(_unescaped, value)]
    return unquote(value) if isinstance(value, str) else value

"""Labels that tell a study's rows apart, in words that a reader knows."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable
from contextlib import suppress
from pathlib import PurePath
from typing import TYPE_CHECKING, Any, TypeVar

from braidseg.errors import UserError

if TYPE_CHECKING:
    from braidseg.analysis.comparison import Group

T = TypeVar("T")
# Settings that hold a hash of the file which the config names.
FILES = ("init", "teacher", "data.unlabelled", "model.pretrained", "model.slow_weights")


def grouped(items: Iterable[T], key: Callable[[T], Hashable]) -> list[list[T]]:
    groups = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return list(groups.values())


def differing(groups: list[Group], wanted: Callable[[str], bool]) -> list[str]:
    keys = dict.fromkeys(key for group in groups for key in group.settings if wanted(key))
    return [key for key in keys if len({str(group.settings.get(key)) for group in groups}) > 1]


def label(groups: list[Group], others: list[str]) -> None:
    """A network's name and backbone, and whatever else tells its row from the others.

    `others` are the settings that differ, apart from the networks' own.
    """
    keys = {group: [k for k in others if not k.startswith("recipe.")] for group in groups}
    for alike in grouped(groups, lambda group: group.settings["recipe"]):
        changed = differing(alike, lambda key: key.startswith("recipe."))
        keys |= {group: keys[group] + changed for group in alike}
    for alike in grouped(groups, lambda group: group.name):
        changed = differing(alike, lambda k: k.startswith("model.") and k != "model.backbone")
        keys |= {group: keys[group] + changed for group in alike}
    oldest_first = sorted(groups, key=lambda group: group.runs[0].info["started"])
    codes = list(dict.fromkeys(group.settings["code"] for group in oldest_first))
    for group in groups:
        settings, details = group.settings, []
        if (backbone := _backbone(group)) and not shared_backbone(groups):
            details.append(backbone)
        for key in dict.fromkeys([*keys[group], *group.runs[0].info.get("changed_in_model", [])]):
            if key == "code":
                details.append(f"training code {codes.index(settings[key]) + 1}")
            elif key in settings and not _is_code(key):
                details.append(f"{key}={_shown(group, key)}")
            elif key in settings and key.startswith("callbacks.given."):
                details.append(key.rpartition(".")[2])
        group.label = group.name + (f" ({', '.join(details)})" if details else "")
    for twins in grouped(oldest_first, lambda group: group.label):
        for number, group in enumerate(twins if len(twins) > 1 else [], 1):
            group.label += f", version {number}"


def _backbone(group: Group) -> str | None:
    name, settings = group.settings.get("model.backbone"), group.settings
    is_random = settings.get("model.pretrained") is False and "init" not in settings
    return f"{name}, random start" if name and is_random else name


def shared_backbone(groups: list[Group]) -> str | None:
    """One that several rows all have is named once, beneath the table."""
    first, *others = map(_backbone, groups)
    return first if set(others) == {first} else None


def _is_code(key: str) -> bool:
    return key.endswith(".code") or key.startswith("callbacks.given.")


def _shown(group: Group, key: str) -> str:
    value: Any = group.settings[key]
    if key in FILES and isinstance(value, str):
        with suppress(UserError, OSError, KeyError, TypeError):  # a report needs no config
            section, _, name = key.rpartition(".")
            config = group.runs[0].folder.config()
            path = PurePath((config[section] if section else config)[name])
            return path.parent.name if path.name == "model.safetensors" else path.name
    return f"{value:g}" if isinstance(value, float) else str(value).replace(" ", "")

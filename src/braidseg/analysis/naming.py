"""Labels that tell a study's rows apart, in words that a reader knows."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from contextlib import suppress
from pathlib import PurePath
from typing import TYPE_CHECKING, Any

from braidseg.errors import UserError, suggest

if TYPE_CHECKING:
    from braidseg.analysis.comparison import Group

# Settings that hold a hash of the file which the config names.
FILES = ("init", "teacher", "data.unlabelled", "model.pretrained", "model.slow_weights")


def grouped[T](items: Iterable[T], key: Callable[[T], Hashable]) -> list[list[T]]:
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
    shared = shared_backbone(groups)
    for group in groups:
        settings, details = group.settings, []
        if (backbone := _backbone(group)) and not shared:
            details.append(backbone)
        for key in dict.fromkeys([*keys[group], *group.runs[0].info.get("changed_in_model", [])]):
            if key == "code":
                details.append(f"training code {codes.index(settings[key]) + 1}")
            elif key in settings and not _is_code(key):
                details.append(f"{key}={_shown(group, key)}")
            elif key in settings and key.startswith("callbacks.given."):
                details.append(key.rpartition(".")[2])
        group.label = group.name + (f" ({', '.join(details)})" if details else "")
    number_twins(oldest_first, "label", ", version {}")


def number_twins(items: Iterable[Any], field: str, ending: str) -> None:
    for twins in grouped(items, lambda item: getattr(item, field)):
        for number, item in enumerate(twins if len(twins) > 1 else [], 1):
            setattr(item, field, getattr(item, field) + ending.format(number))


def rename(tables: list[list[Group]], texts: Sequence[str], against: str | None) -> list[Group]:
    """Applies each "ROW=NAME". Returns the rows that `against` names, by old name or new."""
    groups = [group for table in tables for group in table]
    new_labels: dict[Group, str] = {}
    for text in texts:
        new_labels |= _renamed(groups, text)
    chosen = _called(groups, against, new_labels) if against else []
    if against and not chosen:
        raise _no_such_row(groups, f"--against {against}", against)
    for group, new in new_labels.items():
        group.label = new
    for table in tables:
        for first, *others in grouped(table, lambda group: group.label):
            if others:
                raise UserError(
                    f"--rename gives two rows the name {first.label}. Rename each by the whole "
                    "label that the report gives it."
                )
    return chosen


def _called(groups: list[Group], name: str, new_labels: dict[Group, str]) -> list[Group]:
    exact = [group for group in groups if name in (group.label, new_labels.get(group))]
    return exact or [g for g in groups if name in (g.name, *(run.folder.name for run in g.runs))]


def _renamed(groups: list[Group], text: str) -> dict[Group, str]:
    """A label may have equals signs too, and so may the new name."""
    for place in (place for place, sign in enumerate(text) if sign == "="):
        old, new = text[:place].strip(), text[place + 1 :].strip()
        if new and (called := _called(groups, old, {})):
            return dict.fromkeys(called, new)
    raise _no_such_row(groups, f"--rename takes ROW=NAME, and {text}", text.rpartition("=")[0])


def _no_such_row(groups: list[Group], what: str, name: str) -> UserError:
    labels = [group.label for group in groups]
    return UserError(f"{what} names no row. {suggest(name, labels) if labels else ''}")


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

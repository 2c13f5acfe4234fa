"""Gives names to the values in masks: the user's, the dataset's own, or plain ones."""

import re
from collections import Counter
from dataclasses import replace

from braidseg.data.listing import Listing, MaskClass
from braidseg.data.masks import TRANSPARENT, WHITE, is_colour, parse_value, show_value, value_colour
from braidseg.data.names import fold
from braidseg.data.options import Value
from braidseg.data.problems import Problem, override
from braidseg.data.rules import Reading
from braidseg.data.values import Found
from braidseg.errors import UserError, suggest
from braidseg.labels import BACKGROUND

NAMES_FOR_NOTHING = {BACKGROUND, "bg", "void", "none", "other", "unlabeled", "unlabelled"}

Named = tuple[list[MaskClass], list[Problem]]


def class_key(label: object) -> str:
    """Equal for labels that differ only in spacing, case or how accents are stored."""
    key = fold(" ".join(str(label).split()))
    return BACKGROUND if key.strip("_") == BACKGROUND else key


def class_name(label: object) -> str:
    """A label from a file, with its spacing tidied."""
    if label is None or not str(label).strip():
        raise ValueError("a label is empty")
    name = " ".join(str(label).split())
    return BACKGROUND if name.strip("_") == BACKGROUND else name


def in_id_order(names: list[str]) -> list[MaskClass]:
    return [MaskClass(name, (i,)) for i, name in enumerate(names)]


def plain_class(value: int, among_colours: bool = False) -> MaskClass:
    if among_colours and value in (0, WHITE):
        return MaskClass("class_" + f"{value:02x}" * 3, (value,))
    colour = value_colour(value) if is_colour(value) else None
    return MaskClass(f"class_{str(show_value(value)).lstrip('#')}", (value,), colour)


def list_fits(listing: Listing, found: Found) -> bool:
    """A list of colours may have been written for another drawing of the same labels."""
    if not (listing.class_list and listing.by_colour):
        return True
    painted = found.meant - {0, TRANSPARENT}
    listed = painted.intersection(value for entry in listing.classes for value in entry.values)
    return 2 * len(listed) >= len(painted)


def of_folder(listing: Listing, found: Found, reading: Reading) -> Named:
    """The classes that the folder gives by itself."""
    if listing.class_list:
        return _fitted(listing.classes, found, reading, str(listing.class_list))
    if listing.classes:
        return listing.classes, []
    things = [
        MaskClass("foreground", values)
        if reading.is_binary
        else plain_class(values[0], found.coloured)
        for values in reading.objects
    ]
    return [MaskClass(BACKGROUND, reading.background)] * bool(reading.background) + things, []


def _fitted(classes: list[MaskClass], found: Found, reading: Reading, source: str) -> Named:
    """Names in id order also fit masks that count from 1, and those that hold no ids at all."""
    count, levels = len(classes), reading.levels
    if [entry.values for entry in classes] != [(i,) for i in range(count)] or found.coloured:
        return classes, []
    if not reading.are_ids and len(reading.objects) == count - 1 > 0:
        levels = [reading.background or (0,), *reading.objects]
    elif reading.are_ids and levels == [(i + 1,) for i in range(count)]:
        pass
    elif _leaves_out_background(classes, found, reading):
        things = zip(classes, reading.objects, strict=True)
        named = [replace(entry, values=values) for entry, values in things]
        note = f"{source} has no name for the background, so {classes[0].name} is the first object."
        return [MaskClass(BACKGROUND, reading.background), *named], [
            Problem(note, "", "warning")
        ] * (count > 1)
    else:
        return classes, []
    return [replace(c, values=values) for c, values in zip(classes, levels, strict=True)], []


def _leaves_out_background(classes: list[MaskClass], found: Found, reading: Reading) -> bool:
    """With one name too few, the last value could also mean "unlabelled", as in CamVid."""
    count = len(classes)
    if not reading.background or len(reading.objects) != count:
        return False
    if reading.are_ids and reading.objects[-1] != (count,):
        return False
    if any(class_key(entry.name) in NAMES_FOR_NOTHING for entry in classes):
        return False
    share = sum(found.pixels[value] for value in reading.background) / found.pixels.total()
    return count == 1 or share > 0.5


def resolve(items: list[Value] | Value, known: list[MaskClass], key: str) -> set[int]:
    return set(_resolve(items, known, key))


def _resolve(items: list[Value] | Value, known: list[MaskClass], key: str) -> tuple[int, ...]:
    if isinstance(items, list):
        return tuple(value for item in items for value in _resolve(item, known, key))
    for entry in known:
        if isinstance(items, str) and class_key(entry.name) == class_key(items):
            return entry.values
    if (value := parse_value(items)) is not None:
        return (value,)
    if span := re.fullmatch(r"([0-9]{1,6})-([0-9]{1,6})", str(items)):
        return tuple(range(int(span[1]), int(span[2]) + 1))
    advice = suggest(str(items), (entry.name for entry in known))
    raise UserError(f"data.{key} names {items!r}, which is not a class of this dataset. {advice}")


def chosen(
    wanted: list[str] | dict[str, Value | list[Value]],
    known: list[MaskClass],
    listing: Listing,
    found: Found,
    reading: Reading,
    ignored: set[int],
) -> Named:
    """The classes that `data.classes` asks for, of those `known` from the folder."""
    problems: list[Problem] = []
    if isinstance(wanted, dict):
        classes = [MaskClass(n, _resolve(items, known, "classes")) for n, items in wanted.items()]
    elif listing.classes or found.coloured:
        own = [entry for entry in known if set(entry.values) - ignored]
        classes = _renamed(wanted, own, are_named=bool(listing.classes))
    else:
        classes, problems = _fitted(in_id_order(wanted), found, reading, "data.classes")
    for kind, keys in (
        ("name", [entry.name for entry in classes]),
        ("value", [show_value(value) for entry in classes for value in entry.values]),
    ):
        if twice := [key for key, count in Counter(keys).items() if count > 1]:
            raise UserError(f"data.classes uses the {kind} {twice[0]} twice. Use each once.")
    colours = {entry.values[0]: entry.colour for entry in listing.classes}
    return [
        replace(c, colour=colours.get(c.values[0]) or plain_class(c.values[0]).colour)
        for c in classes
        if c.values
    ], problems


def _renamed(names: list[str], own: list[MaskClass], are_named: bool) -> list[MaskClass]:
    by_name = {class_key(entry.name): entry for entry in own}
    if are_named and all(class_key(name) in by_name for name in names):
        return [MaskClass(name, by_name[class_key(name)].values) for name in names]
    if are_named and len(own) != len(names):
        raise UserError(
            f"data.classes lists {len(names)} names for the dataset's {len(own)} classes. To merge "
            f"classes, map each name to its classes, as in {{{names[0]}:[{own[0].name},...],...}}."
        )
    if not are_named and not (len(own) == len(names) == 2 and own[0].name == BACKGROUND):
        padded = [*names, *(entry.name for entry in own[len(names) :])]
        example = {n: show_value(c.values[0]) for n, c in zip(padded, own, strict=False)}
        raise UserError(
            "The masks are in colour, so data.classes must say which colour is which. "
            f"Put the names right in {override('classes', example)}"
        )
    return [MaskClass(name, entry.values) for name, entry in zip(names, own, strict=True)]

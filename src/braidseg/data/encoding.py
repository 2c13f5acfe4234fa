"""Decides, once for a whole dataset, which mask value is which class."""

import shlex
from collections import Counter
from dataclasses import dataclass, replace

import numpy as np

from braidseg.data.listing import Listing, MaskClass, Problem, Sample
from braidseg.data.masks import (
    COLOUR,
    TRANSPARENT,
    RawMask,
    look_up,
    parse_value,
    show_value,
    value_colour,
)
from braidseg.data.options import DataOptions, Value
from braidseg.data.survey import Facts
from braidseg.data.values import (
    Found,
    ambiguous_white,
    palettes_are_colours,
    show_values,
    unknown_values,
)
from braidseg.errors import UserError, shortlist, suggest
from braidseg.labels import IGNORE, MAX_CLASSES, LabelSet, default_colour

WHITES = (255, 65535)
SMALL_ID = 64  # values below it are ids; higher ones, with gaps, are grey levels chosen to be seen


@dataclass(frozen=True)
class Encoding:
    classes: tuple[MaskClass, ...]
    ignored: tuple[int, ...]
    by_colour: bool
    threshold: bool = False  # black and white with soft edges: greys go to the nearer one

    @property
    def labels(self) -> LabelSet:
        colours = (entry.colour or default_colour(i) for i, entry in enumerate(self.classes))
        return LabelSet(tuple(entry.name for entry in self.classes), tuple(colours))

    @property
    def table(self) -> dict[int, int]:
        """Value to class id, for every value that has a meaning."""
        table = {value: i for i, entry in enumerate(self.classes) for value in entry.values}
        table |= dict.fromkeys(self.ignored, IGNORE)
        if self.threshold:
            table = {v: table.get(255 * (v >= 128), IGNORE) for v in range(256)} | table
        return table

    def decode(self, mask: RawMask) -> np.ndarray:
        return look_up(mask.colours if self.by_colour else mask.values, self.table, IGNORE)

    def describe(self) -> str:
        parts = [f"{show_values(entry.values)} = {entry.name}" for entry in self.classes]
        ignored = f"; ignored: {shortlist(map(show_value, self.ignored))}" if self.ignored else ""
        soft = "; greys go to the nearer of the two" if self.threshold else ""
        return f"Mask values: {shortlist(parts, 12)}{ignored}{soft}"


def decide(
    listing: Listing, facts: dict[Sample, Facts], options: DataOptions
) -> tuple[Encoding, list[Problem]]:
    wanted = options.classes if isinstance(options.classes, dict) else {}
    names_colours = any("#" in str(values) for values in wanted.values())
    by_colour = listing.by_colour or names_colours or palettes_are_colours(facts.values())
    found = Found(facts, by_colour)
    known = listing.classes or _inferred(found, set())
    ignored = {v for item in _as_list(options.ignore) for v in _resolve(item, known, "ignore")}
    ignored |= set(listing.ignored)

    problems: list[Problem] = []
    if options.classes is not None:
        classes = _chosen(options.classes, listing, found, ignored)
        ignored -= {v for entry in classes for v in entry.values} & set(listing.ignored)
    elif listing.classes:
        classes = _fitted(listing.classes, found, ignored)
    else:
        classes = _inferred(found, ignored)
    classes = [replace(c, values=tuple(v for v in c.values if v not in ignored)) for c in classes]
    classes = [entry for entry in classes if entry.values]

    taken = {value for entry in classes for value in entry.values} | ignored
    if IGNORE in found.values - taken and not found.coloured:
        problems += ambiguous_white(found, ignored)
        ignored.add(IGNORE)
    if TRANSPARENT in found.values - taken and classes:
        # Shapes painted on a clear canvas: the canvas is what value 0 stands for.
        index = next((i for i, entry in enumerate(classes) if 0 in entry.values), 0)
        classes[index] = replace(classes[index], values=(*classes[index].values, TRANSPARENT))
    encoding = Encoding(tuple(classes), tuple(sorted(ignored)), by_colour, found.soft_edged)
    if len(classes) > MAX_CLASSES:
        raise UserError(
            f"The masks hold {len(classes)} classes, and the limit is {MAX_CLASSES}. "
            "Merge some with data.classes, or check that they are class masks."
        )
    return encoding, problems + unknown_values(found, encoding.table, sorted(ignored))


def _as_list(items: list[Value] | Value) -> list[Value]:
    return items if isinstance(items, list) else [items]


def _resolve(item: Value, known: list[MaskClass], key: str) -> tuple[int, ...]:
    for entry in known:
        if isinstance(item, str) and entry.name.casefold() == item.casefold():
            return entry.values
    if (value := parse_value(item)) is not None:
        return (value,)
    advice = suggest(str(item), (entry.name for entry in known))
    raise UserError(f"data.{key} names {item!r}, which is not a class of this dataset. {advice}")


def _chosen(
    wanted: list[str] | dict[str, Value | list[Value]],
    listing: Listing,
    found: Found,
    ignored: set[int],
) -> list[MaskClass]:
    if isinstance(wanted, dict):
        known = listing.classes or _inferred(found, ignored)
        classes = [
            MaskClass(
                name, tuple(v for i in _as_list(items) for v in _resolve(i, known, "classes"))
            )
            for name, items in wanted.items()
        ]
    else:
        classes = _named_in_order(wanted, listing, found, ignored)
    for kind, keys in (
        ("name", [entry.name for entry in classes]),
        ("value", [show_value(value) for entry in classes for value in entry.values]),
    ):
        if twice := [key for key, count in Counter(keys).items() if count > 1]:
            raise UserError(f"data.classes uses the {kind} {twice[0]} twice. Use each once.")
    colours = {entry.values[0]: entry.colour for entry in listing.classes}
    return [
        replace(c, colour=colours.get(c.values[0]) or _own_colour(c.values[0]))
        for c in classes
        if c.values
    ]


def _named_in_order(
    names: list[str], listing: Listing, found: Found, ignored: set[int]
) -> list[MaskClass]:
    own = [entry for entry in listing.classes if set(entry.values) - ignored]
    by_name = {entry.name.casefold(): entry for entry in own}
    if all(name.casefold() in by_name for name in names):
        return [MaskClass(name, by_name[name.casefold()].values) for name in names]
    if own and len(own) != len(names):
        raise UserError(
            f"data.classes lists {len(names)} names for the dataset's {len(own)} classes. To "
            f"merge classes, map names to them: "
            f"'data.classes={{{names[0]}:[{own[0].name},...],...}}'"
        )
    if found.coloured and not own:
        own = _inferred(found, ignored)
        if len(own) != 2 or len(names) != 2 or own[0].name != "background":
            example = ",".join(
                f'{n}:"{show_value(c.values[0])}"' for n, c in zip(names, own, strict=False)
            )
            raise UserError(
                "The masks are in colour, so data.classes must say which colour is which, "
                f"as in {shlex.quote(f'data.classes={{{example}}}')}"
            )
    if own:
        return _fitted(
            [MaskClass(n, c.values) for n, c in zip(names, own, strict=True)], found, ignored
        )
    return _fitted([MaskClass(name, (i,)) for i, name in enumerate(names)], found, ignored)


def _fitted(classes: list[MaskClass], found: Found, ignored: set[int]) -> list[MaskClass]:
    """Names listed in id order also fit masks that count from 1, or use greys made to be seen."""
    if [entry.values for entry in classes] != [(i,) for i in range(len(classes))]:
        return classes
    values = ({0, 255} if found.soft_edged else found.values) - ignored
    objects = sorted(values - {0, TRANSPARENT})
    meanings = [entry.values for entry in classes]
    if len(classes) == 2 and values == {0, TRANSPARENT}:  # black on a clear canvas
        meanings = [(TRANSPARENT,), (0,)]
    elif len(classes) == 2 and objects and set(objects) <= set(WHITES):
        meanings = [(0,), tuple(objects)]
    elif values - {IGNORE} == set(range(1, len(classes) + 1)):
        meanings = [(i + 1,) for i in range(len(classes))]
    elif len(objects) == len(classes) - 1 and all(SMALL_ID <= v < COLOUR for v in objects):
        meanings = [(value,) for value in (0, *objects)]
    return [replace(c, values=meaning) for c, meaning in zip(classes, meanings, strict=True)]


def _inferred(found: Found, ignored: set[int]) -> list[MaskClass]:
    values = found.values
    if found.soft_edged:
        values = {0, 255}
    elif found.coloured:
        values = found.solid | found.common
    values = values - ignored
    objects = values - {0, TRANSPARENT}
    others = objects - {IGNORE}
    are_ids = others and (max(others) < SMALL_ID or len(others) > max(others) / 2)
    if are_ids and not found.coloured:
        objects = others  # beside small ids, 255 marks pixels to ignore
    if not objects and values == {0, TRANSPARENT}:  # the shape is only in the alpha channel
        return [MaskClass("background", (TRANSPARENT,)), MaskClass("foreground", (0,))]
    if objects and objects <= set(WHITES):
        classes = [MaskClass("foreground", tuple(sorted(objects)))]
    else:
        classes = [MaskClass(_default_name(v), (v,), _own_colour(v)) for v in sorted(objects)]
    if background := tuple(sorted(values & {0, TRANSPARENT})):
        classes.insert(0, MaskClass("background", background))
    return classes


def _default_name(value: int) -> str:
    return f"class_{str(show_value(value)).lstrip('#')}"


def _own_colour(value: int) -> tuple[int, int, int] | None:
    return value_colour(value) if COLOUR <= value < TRANSPARENT else None

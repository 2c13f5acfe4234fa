"""Decides, once for a whole dataset, which mask value is which class."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from braidseg.data import classes as naming
from braidseg.data.advice import ambiguous_white, unknown_values
from braidseg.data.listing import Listing, MaskClass, Sample
from braidseg.data.masks import TRANSPARENT, WHITE, RawMask, look_up, show_value
from braidseg.data.numbered import ask_if_object_numbers
from braidseg.data.options import DataOptions
from braidseg.data.problems import Problem
from braidseg.data.rules import WHITES, read_values
from braidseg.data.survey import Facts
from braidseg.data.values import Found, palettes_are_colours, show_values
from braidseg.errors import UserError, shortlist
from braidseg.labels import IGNORE, MAX_CLASSES, LabelSet, default_colour


@dataclass(frozen=True)
class Encoding:
    classes: tuple[MaskClass, ...]
    ignored: tuple[int, ...]
    by_colour: bool
    threshold: bool = False  # black and white with soft edges: greys go to the nearer one

    @cached_property
    def labels(self) -> LabelSet:
        colours = (entry.colour or default_colour(i) for i, entry in enumerate(self.classes))
        return LabelSet(tuple(entry.name for entry in self.classes), tuple(colours))

    @cached_property
    def table(self) -> dict[int, int]:
        """Value to class id, for every value that has a meaning. Any other is ignored too."""
        table = {value: i for i, entry in enumerate(self.classes) for value in entry.values}
        table |= dict.fromkeys(self.ignored, IGNORE)
        if self.threshold:
            table = {v: table.get(WHITE * (v >= 128), IGNORE) for v in range(256)} | table
        return table

    def decode(self, mask: RawMask) -> np.ndarray:
        if not self.by_colour or mask.palette is None:
            return look_up(mask.values, self.table, IGNORE)
        ids = (self.table.get(colour, IGNORE) for colour in mask.palette.tolist())
        return look_up(mask.values, dict(enumerate(ids)), IGNORE)

    def describe(self) -> str:
        parts = [
            f"{show_values(entry.values[:4])}{'+...' * (len(entry.values) > 4)} = {entry.name}"
            for entry in self.classes
        ]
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
    if not naming.list_fits(listing, found):
        what = "gives other colours than the masks hold, so the classes have no names"
        fix = "Name them with data.classes, from the contact sheet that `braidseg check` draws."
        unnamed = replace(listing, classes=[], by_colour=False, class_list=None)
        encoding, problems = decide(unnamed, facts, options)
        if options.classes is None and listing.class_list:
            problems.append(Problem.in_file(listing.class_list, what, fix, "warning"))
        return encoding, problems

    known, _ = naming.of_folder(listing, found, read_values(found, set(listing.ignored)))
    chosen_out = naming.resolve(options.ignore, known, "ignore")
    ignored = chosen_out | set(listing.ignored)
    reading = read_values(found, ignored)
    classes, problems = naming.of_folder(listing, found, reading)
    if options.classes is None and not (listing.classes or by_colour or found.coloured):
        ask_if_object_numbers(facts, found, reading)
    if options.classes is not None:
        classes, problems = naming.chosen(
            options.classes, classes, listing, found, reading, ignored
        )
        ignored -= {value for entry in classes for value in entry.values} - chosen_out
    classes = [replace(c, values=tuple(v for v in c.values if v not in ignored)) for c in classes]
    classes = [entry for entry in classes if entry.values]
    if len(classes) > MAX_CLASSES:
        raise UserError(
            f"The masks hold {len(classes)} classes, and the limit is {MAX_CLASSES}. "
            "Merge some with data.classes, or check that they are class masks."
        )

    left = found.values - {value for entry in classes for value in entry.values} - ignored
    if TRANSPARENT in left and classes:
        index = next((i for i, entry in enumerate(classes) if 0 in entry.values), 0)
        classes[index] = replace(classes[index], values=(*classes[index].values, TRANSPARENT))
    marks = {value for value in left if value < 0}
    only_white_is_left = left & found.meant <= {*WHITES, TRANSPARENT}
    if reading.are_ids or (only_white_is_left and not reading.is_binary and not found.coloured):
        marks |= left & WHITES
    if WHITE in marks:
        problems += ambiguous_white(found, ignored, chosen_out)
    encoding = Encoding(
        tuple(classes), tuple(sorted(ignored | marks)), by_colour, reading.threshold
    )
    is_strict = reading.are_ids and bool(listing.classes or options.classes)
    return encoding, problems + unknown_values(
        found, classes, encoding.table, chosen_out, is_strict, reading.are_ids
    )

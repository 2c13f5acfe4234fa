"""The rules that say which mask values make one class, before any class has a name."""

from collections.abc import Callable
from dataclasses import dataclass

from braidseg.data.masks import TRANSPARENT, WHITE
from braidseg.data.values import Found

CANVAS = {0, TRANSPARENT}  # shapes painted on a clear canvas: the canvas is what 0 stands for
WHITES = {WHITE, 65535}


@dataclass(frozen=True)
class Reading:
    background: tuple[int, ...]  # empty if the masks have none
    objects: list[tuple[int, ...]]
    are_ids: bool = False  # and so the places in a list of names
    is_binary: bool = False
    threshold: bool = False  # greys go to black or white, whichever is nearer

    @property
    def levels(self) -> list[tuple[int, ...]]:
        return [self.background] * bool(self.background) + self.objects


@dataclass(frozen=True)
class Rule:
    """Each function takes what was found, and the values in it that need a meaning."""

    masks_hold: str
    applies: Callable[[Found, set[int]], bool]
    reading: Callable[[Found, set[int]], Reading]


def _two(background: set[int], thing: set[int], threshold: bool = False) -> Reading:
    return Reading(_sorted(background), [_sorted(thing)], is_binary=True, threshold=threshold)


def _each(values: set[int], are_ids: bool = False) -> Reading:
    ignored = values & WHITES if are_ids else set()
    objects: list[tuple[int, ...]] = [(value,) for value in sorted(values - CANVAS - ignored)]
    return Reading(_sorted(values & CANVAS), objects, are_ids)


def _sorted(values: set[int]) -> tuple[int, ...]:
    return tuple(sorted(values))


# The first rule that applies decides. docs/datasets.md has the same table.
RULES = (
    Rule(
        "photos cut out along their alpha",
        lambda found, values: found.cut_outs,
        lambda found, values: _two({TRANSPARENT}, found.values - {TRANSPARENT}),
    ),
    Rule(
        "black shapes on a clear canvas",
        lambda found, values: values == CANVAS,
        lambda found, values: _two({TRANSPARENT}, {0}),
    ),
    Rule(
        "black and white with soft edges",
        lambda found, values: found.soft_edged,
        lambda found, values: _two({0} | values & CANVAS, {WHITE}, threshold=True),
    ),
    Rule(
        "black among other colours on a clear canvas",
        lambda found, values: (
            values > CANVAS and found.paints_black and not found.are_ids(values - CANVAS - WHITES)
        ),
        lambda found, values: Reading((TRANSPARENT,), [(0,), *_each(values).objects]),
    ),
    Rule(
        "black and white",
        lambda found, values: bool(values - CANVAS) and values - CANVAS <= WHITES,
        lambda found, values: _two(values & CANVAS, values - CANVAS),
    ),
    Rule(
        "small ids, beside which white marks pixels to ignore",
        lambda found, values: found.are_ids(values - CANVAS - WHITES),
        lambda found, values: _each(values, are_ids=True),
    ),
    Rule(
        "colours, or greys chosen to be seen",
        lambda found, values: True,
        lambda found, values: _each(values),
    ),
)


def read_values(found: Found, ignored: set[int]) -> Reading:
    values = found.meant - ignored
    return next(rule for rule in RULES if rule.applies(found, values)).reading(found, values)

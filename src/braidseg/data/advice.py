"""What to tell the user about mask values that no class takes. No fix here drops a class."""

from collections.abc import Iterable
from dataclasses import replace

from braidseg.data.classes import BACKGROUND, NAMES_FOR_NOTHING, class_key, plain_class
from braidseg.data.listing import MaskClass
from braidseg.data.masks import TRANSPARENT, WHITE, is_colour, show_value, value_colour
from braidseg.data.problems import Problem, override
from braidseg.data.values import Found, show_values
from braidseg.errors import shortlist


def ambiguous_white(found: Found, ignored: set[int], chosen_out: set[int]) -> list[Problem]:
    """255 usually marks pixels to ignore, but not if most masks hold nothing else."""
    white = [set(histogram) - ignored for _, histogram in found.histograms if WHITE in histogram]
    odd = sorted(found.meant - ignored - {0, WHITE, TRANSPARENT})
    if not odd or 2 * sum(values <= {0, WHITE} for values in white) <= len(white):
        return []
    files = tuple(sorted({path for value in odd for path in found.files[value]}))
    if odd == [1] and not set(files) & set(found.files[WHITE]):
        both = override("classes", {BACKGROUND: 0, "foreground": [1, WHITE]})
        message = (
            f"{len(files)} masks hold 0 and 1, as {files[0]} does, and {len(white)} hold 0 and "
            f"255, as {found.files[WHITE][0]} does. If both mean the object, add {both}"
        )
        return [Problem(message, files=files)]
    merged = {BACKGROUND: [0, *odd], "foreground": WHITE}
    apart = {BACKGROUND: 0, "foreground": WHITE} | {plain_class(v).name: v for v in odd}
    message = (
        f"Most masks hold only 0 and 255, but {len(files)} also hold {show_values(odd, ' or ')}: "
        f"{files[0].parent}/{shortlist(path.name for path in files)}. If those pixels are "
        f"background, add {override('classes', merged)}; if unlabelled, "
        f"{_ignoring([*chosen_out, *odd])}; if classes, {override('classes', apart)}"
    )
    return [Problem(message, files=files)]


def unknown_values(
    found: Found,
    classes: list[MaskClass],
    table: dict[int, int],
    chosen_out: set[int],
    is_strict: bool,
    are_ids: bool,
) -> list[Problem]:
    """Among ids that a list declares, even one stray pixel is an error."""
    unknown = found.values - table.keys()
    meant, strays = unknown & found.meant, unknown - found.meant
    allowed = sorted(value for entry in classes for value in entry.values)
    is_range = len(allowed) > 1 and allowed == list(range(allowed[0], allowed[-1] + 1))
    known = f"{allowed[0]} to {allowed[-1]}" if is_range else shortlist(map(show_value, allowed), 8)

    problems, keeping = [], _keeping(classes, sorted(meant), is_range) if meant else ""
    if meant and not are_ids:
        keeping = _matching(classes, meant, found) or keeping
    ignoring = f"Correct the masks, or add {_ignoring([*chosen_out, *strays])}" * is_strict
    for path, histogram in found.histograms if unknown else ():
        refused = ((meant, keeping), (strays, ignoring)) if is_strict else ((meant, keeping),)
        for values, fix in refused:
            if wrong := sorted(values.intersection(histogram)):
                what = (
                    f"holds the value {show_values(wrong[:5], ', ')}, but the classes are {known}"
                )
                problems.append(Problem.in_file(path, what, fix))
        if not is_strict and (odd := sorted(strays.intersection(histogram))):
            count = sum(histogram[value] for value in odd)
            what = (
                f"has {count} pixel{'s' * (count > 1)} of a stray or blended value "
                f"({shortlist(map(show_value, odd), 3)})"
            )
            problems.append(Problem.in_file(path, what, "Such pixels are ignored.", "warning"))
    return problems


def _matching(classes: list[MaskClass], values: set[int], found: Found) -> str:
    """An override that gives colours or greys to the names that stand for ids no mask holds."""
    idle = [c for i, c in enumerate(classes) if c.values == (i,) and i not in found.meant]
    if not idle:
        return ""
    # Red, green, blue: the order of most palettes, and of PASCAL's.
    order = sorted(values, key=lambda v: value_colour(v)[::-1] if is_colour(v) else (v, v, v))
    if classes[0] in idle and len(order) < len(idle):
        idle.pop(0)  # masks without black may have no background
    given = {entry: replace(entry, values=(v,)) for entry, v in zip(idle, order, strict=False)}
    rest = [plain_class(value, found.coloured) for value in order[len(idle) :]]
    return (
        "The names do not say which value is whose: check each pair, then add "
        f"{_naming([*(given.get(entry, entry) for entry in classes), *rest])}"
    )


def _keeping(classes: list[MaskClass], values: list[int], is_range: bool) -> str:
    """An override that gives each value a class."""
    lacks_background = not any(class_key(entry.name) in NAMES_FOR_NOTHING for entry in classes)
    if is_range and classes[0].values == (0,) and values == [len(classes)] and lacks_background:
        shifted = [replace(entry, values=(entry.values[0] + 1,)) for entry in classes]
        return (
            "If your class names leave out the background, add "
            f"{_naming([MaskClass(BACKGROUND, (0,)), *shifted])}; if the last value has no name, "
            f"{_naming([*classes, plain_class(values[0])])}"
        )
    new = [
        MaskClass(BACKGROUND, (0,)) if value == 0 and lacks_background else plain_class(value)
        for value in values
    ]
    return f"To give each value a class, add {_naming([*classes, *new])}"


def _naming(classes: list[MaskClass]) -> str:
    shown = {entry.name: [show_value(value) for value in entry.values] for entry in classes}
    return override("classes", {name: v[0] if len(v) == 1 else v for name, v in shown.items()})


def _ignoring(values: Iterable[int]) -> str:
    return override("ignore", [show_value(value) for value in sorted(set(values))])

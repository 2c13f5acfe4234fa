"""The values that a dataset's masks hold, and what to tell the user about the odd ones."""

import shlex
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

from braidseg.data.listing import Problem, Sample
from braidseg.data.masks import COLOUR, TRANSPARENT, show_value
from braidseg.data.survey import Facts
from braidseg.errors import shortlist
from braidseg.labels import IGNORE

THIN_CLASS_SHARE = 0.002  # of one mask: a colour this common is a class even if it is only lines


class Found:
    """The values in all of a dataset's masks."""

    def __init__(self, facts: dict[Sample, Facts], by_colour: bool) -> None:
        self.files: dict[int, list[Path]] = defaultdict(list)
        self.histograms = [
            (s.mask.path, f.histogram(by_colour)) for s, f in facts.items() if s.mask
        ]
        self.solid = {value for f in facts.values() for value in f.solid_values(by_colour)}
        self.common = set()
        for path, histogram in self.histograms:
            enough = max(16, THIN_CLASS_SHARE * sum(histogram.values()))
            for value, count in histogram.items():
                self.files[value].append(path)
                if count >= enough:
                    self.common.add(value)
        self.values = set(self.files)
        self.coloured = any(COLOUR <= value < TRANSPARENT for value in self.solid | self.common)
        self.soft_edged = (
            0 in self.solid
            and self.solid <= {0, 255}
            and len(self.values) > 10
            and max(self.values) == 255
        )


def palettes_are_colours(facts: Iterable[Facts]) -> bool:
    """Indices are ids, unless each file has a palette of its own or some files have none."""
    pairs: set[tuple[int, int]] = set()
    plain: set[int] = set()
    for seen in facts:
        if seen.colours is None:
            plain.update(seen.values)
        else:
            pairs.update(zip(seen.values, seen.colours, strict=True))
    indices, colours = {index for index, _ in pairs}, {colour for _, colour in pairs}
    if plain and pairs and (max(plain) >= COLOUR or len(colours & plain) > len(indices & plain)):
        return True
    return len(pairs) > len(indices)


def ambiguous_white(found: Found, ignored: set[int]) -> list[Problem]:
    """255 usually marks pixels to ignore, but not if most masks hold nothing else."""
    white = [set(histogram) - ignored for _, histogram in found.histograms if IGNORE in histogram]
    strays = sorted(found.values - ignored - {0, IGNORE, TRANSPARENT})
    if not strays or 2 * sum(values <= {0, IGNORE} for values in white) <= len(white):
        return []
    files = sorted({path for value in strays for path in found.files[value]})
    if strays == [1] and not set(files) & set(found.files[IGNORE]):
        message = (
            f"{len(files)} masks hold 0 and 1, as {files[0]} does, and {len(white)} hold 0 and "
            f"255, as {found.files[IGNORE][0]} does.\nIf both mean the object, add "
            "'data.classes={background:0,foreground:[1,255]}'; if 255 marks pixels to ignore, "
            f"add {_ignore_override([*ignored, IGNORE])}"
        )
        return [Problem(message)]
    merged = f"data.classes={{background:{_hydra_list([0, *strays])},foreground:{IGNORE}}}"
    return [
        Problem(
            f"Most masks hold only 0 and 255, but {len(files)} also hold "
            f"{show_values(strays, ' or ')}: "
            f"{files[0].parent}/{shortlist((path.name for path in files), 30)}.\n"
            f"If 255 is the object and the rest is background, add {shlex.quote(merged)}\n"
            "If 255 is the object and the odd values are unlabelled, add "
            f"{_ignore_override([*ignored, *strays])}\n"
            f"If 255 marks pixels to ignore, add {_ignore_override([*ignored, IGNORE])}"
        )
    ]


def unknown_values(found: Found, table: dict[int, int], ignored: list[int]) -> list[Problem]:
    allowed = sorted(table.keys() - set(ignored))
    is_range = len(allowed) > 1 and allowed == list(range(allowed[0], allowed[-1] + 1))
    known = f"{allowed[0]} to {allowed[-1]}" if is_range else shortlist(map(show_value, allowed), 8)
    problems = []
    for path, histogram in found.histograms:
        unknown = {value: count for value, count in histogram.items() if value not in table}
        wrong = sorted(v for v in unknown if not found.coloured or v in found.solid)
        if wrong:
            advice = "Correct"
            if is_range and wrong == [len(allowed)]:
                advice = "If your class names leave out the background, put it first. Else correct"
            problems.append(
                Problem(
                    f"{path} holds the value {show_values(wrong[:5], ', ')}, "
                    f"but the classes are {known}. "
                    f"{advice} the mask, or add {_ignore_override([*ignored, *wrong[:5]])}"
                )
            )
        elif unknown:
            message = (
                f"{path} has {sum(unknown.values())} pixels of blended colour, which are ignored."
            )
            problems.append(Problem(message, "warning"))
    return problems


def show_values(values: Iterable[int], separator: str = "+") -> str:
    return separator.join(str(show_value(value)) for value in values)


def _ignore_override(values: list[int]) -> str:
    return shlex.quote(f"data.ignore={_hydra_list(values)}")


def _hydra_list(values: list[int]) -> str:
    shown = (show_value(value) for value in sorted(set(values)))
    items = ",".join(f'"{item}"' if isinstance(item, str) else str(item) for item in shown)
    return f"[{items}]"

"""The values that a dataset's masks hold, and which of them were meant."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from functools import cached_property
from pathlib import Path

from braidseg.data.listing import Sample
from braidseg.data.masks import COLOUR, TRANSPARENT, WHITE, is_colour, show_value
from braidseg.data.survey import Facts

FEW_PIXELS = 16  # in the whole dataset
THIN_CLASS_SHARE = 0.002  # of one mask: a value this common is a class even if it is only lines
THIN_CLASS_MASKS = 3  # and so is one that this many masks hold
MANY_THIN_VALUES = 16  # more are the blends along soft edges
OUTSTANDING = 0.1  # of all their pixels: a thin class stands out among blends
UNPAINTED_SHARE = 0.0002  # so little black among colours is gaps between the painted shapes
SMALL_ID = 64  # values below it are ids; higher ones, with gaps, are grey levels chosen to be seen
LOWEST_ID = 20  # ids start at or below it: VOC's run to 20


class Found:
    """The values in all of a dataset's masks."""

    def __init__(self, facts: dict[Sample, Facts], by_colour: bool) -> None:
        self.histograms = [
            (s.mask.paths[0], f.histogram(by_colour))
            for s, f in facts.items()
            if s.mask and f.values
        ]
        self.solid = {value for f in facts.values() for value in f.solid_values(by_colour)}
        self.indexed = not by_colour and any(f.colours for f in facts.values())
        self.cut_outs = any(f.cut_out for f in facts.values())
        self.files: dict[int, list[Path]] = defaultdict(list)
        self.pixels: Counter[int] = Counter()
        self._common = set()
        for path, histogram in self.histograms:
            self.pixels.update(histogram)
            enough = THIN_CLASS_SHARE * sum(histogram.values())
            for value, count in histogram.items():
                self.files[value].append(path)
                if count >= enough:
                    self._common.add(value)
        self.values = set(self.files)

    @cached_property
    def meant(self) -> set[int]:
        """All but blends, stray pixels and the negative numbers that mark a map's gaps."""
        thin = self.values - self.solid
        if len(thin) > MANY_THIN_VALUES:
            blended = sum(self.pixels[value] for value in thin)
            lines = {v for v in thin if self.pixels[v] >= max(FEW_PIXELS, OUTSTANDING * blended)}
        else:
            lines = set(filter(self._is_drawn, thin))
        meant = {value for value in self.solid | lines if value >= 0}
        if any(map(is_colour, meant)) and self.pixels[0] < UNPAINTED_SHARE * self.pixels.total():
            meant.discard(0)
        # Where the only labels are single points, those are meant.
        return meant if len(meant) > 1 else {value for value in self.values if value >= 0}

    def _is_drawn(self, value: int) -> bool:
        masks = len(self.files[value])
        if self.pixels[value] < FEW_PIXELS:
            return masks >= max(THIN_CLASS_MASKS, len(self.histograms) / 2)
        return value < SMALL_ID or value in self._common or masks >= THIN_CLASS_MASKS

    @property
    def coloured(self) -> bool:
        return any(map(is_colour, self.meant))

    @property
    def soft_edged(self) -> bool:
        """Black and white, with greys between them."""
        greys = self.values - {TRANSPARENT}
        is_two_level = self.solid & {0, TRANSPARENT} and self.solid <= {0, WHITE, TRANSPARENT}
        return bool(is_two_level) and len(greys) > 10 and max(greys) == WHITE

    @property
    def paints_black(self) -> bool:
        """Black lies on a clear canvas, and is not what other masks have in its place."""
        on_canvas = set(self.files.get(0, ())).intersection(self.files.get(TRANSPARENT, ()))
        return 0 in self.solid and 2 * len(on_canvas) > len(self.files[0])

    def are_ids(self, values: set[int]) -> bool:
        """Counted, and not spread out to be seen."""
        if not values or self.coloured:
            return False
        is_dense = len(values) > max(values) / 2
        is_small = max(values) < SMALL_ID and (min(values) <= LOWEST_ID or self.indexed)
        return is_dense or is_small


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


def show_values(values: Iterable[int], separator: str = "+") -> str:
    return separator.join(str(show_value(value)) for value in values)

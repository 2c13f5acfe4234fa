"""Holding out images for validation, and spotting the same picture on both sides."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.cluster.hierarchy import DisjointSet

from braidseg.data.copies import Link, Look, copies_among, copy_links, links_by_key
from braidseg.data.grouping import Level, levels
from braidseg.data.likeness import Pictures
from braidseg.data.listing import Sample
from braidseg.data.names import SPLITS
from braidseg.data.options import DataOptions
from braidseg.data.problems import Problem
from braidseg.errors import UserError
from braidseg.files import json_hash

Splits = dict[str, list[Sample]]

SLACK = 0.25  # of data.val_fraction, each way: 15 to 25% by default
MOST_ON_A_GUESS = 1.75  # times data.val_fraction, for groups that only names point to
BLANK = 0.4  # a val split that shows one class is as bad as one that misses its size by this
FIRST_GROUPS_TRIED = 30
STRETCHES_TRIED = 9
GAP = (3, 30)  # the least and the most unused frames beside a held-out stretch
TILES_NEAR_A_CUT = 500


@dataclass(frozen=True)
class HeldOut:
    train: list[Sample]
    val: list[Sample]
    unused: list[Sample]  # too close to val to train on
    method: str


def hold_out(
    samples: list[Sample], looks: list[Look], shows: np.ndarray, options: DataOptions
) -> HeldOut | None:
    """`shows` says which classes each sample has. None if all are one picture.

    The widest groups that allow a fair split are kept whole. Failing those, a series is cut.
    """
    pool = _Pool(looks, shows, options)
    always = [Level("copies", copy_links(looks, pool.pictures), sure=True)]
    if options.groups:
        always.insert(0, _named_groups(samples, options.groups))
    names = [sample.name for sample in samples]
    seen = levels(names, pool.pictures, not options.groups) if len(samples) > 2 else []

    def result(val: set[int], unused: set[int], method: str) -> HeldOut:
        parts = (set(range(len(samples))) - val - unused, val, unused)
        in_train, in_val, in_neither = ([samples[i] for i in sorted(part)] for part in parts)
        return HeldOut(in_train, in_val, in_neither, method)

    for first, level in enumerate(seen):
        # One wrong guess joins two whole groups, so guesses are not piled on each other.
        kept = [level, *(finer for finer in seen[first + 1 :] if finer.sure), *always]
        groups = _groups(len(samples), kept)
        val = pool.choose(groups)
        most = max(0.5, options.val_fraction) if level.sure else MOST_ON_A_GUESS * pool.fraction
        if pool.fraction / 2 <= len(val) / len(samples) <= most or pool.miss(val) == 0:
            return result(val, set(), _grouped_by(len(samples), kept))
        if level.series and not options.groups and (cut := pool.cut(level)):
            kind = "tiles" if level.are_tiles else "frames"
            return result(*cut, f"one stretch of {kind}; {len(cut[1])} beside it are not used")
    groups = _groups(len(samples), always)
    if len(groups) < 2:
        if options.groups:
            raise UserError(f"data.groups={options.groups} puts every image in one group.")
        return None
    # With so few pictures that each has a class of its own, one must still validate.
    val = pool.choose(groups) or set(min(groups, key=lambda g: (len(g), pool.lot(g))))
    return result(val, set(), _grouped_by(len(samples), always))


def _named_groups(samples: list[Sample], expression: str) -> Level:
    matches = [sample.search(expression) for sample in samples]
    if missed := [sample for sample, match in zip(samples, matches, strict=True) if not match]:
        raise UserError(
            f"data.groups={expression} finds nothing in {len(missed)} of the {len(samples)} paths, "
            f"such as {missed[0].name}{missed[0].image.suffix}. Make it match every image's path."
        )
    keys = [match.groups() or match[0] for match in matches if match]
    return Level("data.groups", list(links_by_key(keys)), sure=True)


def _joined(count: int, links: Iterable[Link]) -> list[list[int]]:
    groups = DisjointSet(range(count))
    for link in links:
        groups.merge(*link)
    return [sorted(group) for group in groups.subsets()]


def _groups(count: int, kept: Sequence[Level]) -> list[list[int]]:
    return _joined(count, (link for level in kept for link in level.links))


def _grouped_by(count: int, kept: Sequence[Level]) -> str:
    """Names only the reasons that joined something."""
    sizes = [count, *(len(_groups(count, kept[: i + 1])) for i in range(len(kept)))]
    reasons = dict.fromkeys(level.reason for i, level in enumerate(kept) if sizes[i + 1] < sizes[i])
    if not reasons:
        return "single images; no clips, scenes or tiles were found"
    return f"whole groups, of which there are {sizes[-1]}, going by {' and '.join(reasons)}"


class _Pool:
    """The pictures to be split, by number."""

    def __init__(self, looks: list[Look], shows: np.ndarray, options: DataOptions) -> None:
        self.looks, self.shows, self.seed = looks, shows, options.split_seed
        self.pictures = Pictures(look.thumbnail for look in looks)
        self.showing = shows.sum(0)
        self.fraction = options.val_fraction
        aim = self.fraction * len(looks)
        self.least = min(max(1, round(aim)), int(np.ceil(aim * (1 - SLACK) - 1e-9)))
        self.most = max(1, round(aim), int(aim * (1 + SLACK) + 1e-9))

    def lot(self, group: list[int]) -> float:
        """Drawn from the contents, so that adding pictures moves as few others as it can."""
        origin = min(self.looks[index].origin for index in group)
        return int(json_hash([self.seed, origin]), 16) / 16**32

    def miss(self, val: set[int]) -> float:
        """How many times too small or too large it is, less one."""
        return max(1, self.least / len(val), len(val) / self.most) - 1 if val else np.inf

    def fault(self, val: set[int]) -> float:
        is_blank = self.shows[[*val]].any(0).sum() < min(2, int(np.count_nonzero(self.showing)))
        return self.miss(val) + BLANK * is_blank

    def keeps_classes(self, shown_in_val: np.ndarray) -> bool:
        return not ((shown_in_val == self.showing) & (self.showing > 0)).any()

    def choose(self, groups: list[list[int]]) -> set[int]:
        """Whole groups, as near to the fraction as they allow. Empty if each has its own class."""
        lots = {group[0]: self.lot(group) for group in groups}
        groups = sorted(groups, key=lambda group: lots[group[0]])
        shown = np.array([self.shows[group].sum(0) for group in groups])
        # A class that enough groups show is worth scoring, so its first group goes first.
        scorers = set((shown > 0).argmax(0)[(shown > 0).sum(0) * self.fraction >= 1].tolist())
        order = sorted(range(len(groups)), key=lambda number: number not in scorers)
        best: set[int] = set()
        for first in order[:FIRST_GROUPS_TRIED]:
            val: set[int] = set()
            shown_in_val = np.zeros_like(self.showing)
            for number in dict.fromkeys([first, *order]):
                group = groups[number]
                wanted = number in scorers or lots[group[0]] <= self.fraction
                fits = len(val) + len(group) <= self.most or number == first
                if (
                    (wanted or len(val) < self.least)
                    and fits
                    and self.keeps_classes(shown_in_val + shown[number])
                ):
                    val.update(group)
                    shown_in_val += shown[number]
            if self.fault(val) < self.fault(best):
                best = val
            if self.fault(best) == 0:
                break
        return best

    def cut(self, level: Level) -> tuple[set[int], set[int]] | None:
        """One stretch of the longest series, and the pictures too close to it."""
        line = max(level.series, key=len)
        length = max(1, round(self.fraction * len(self.looks)))
        if length > 0.75 * len(line) or len(line) < 3:
            return None
        gap = int(min(np.clip(len(line) // 50, *GAP), (len(line) - length) // 3))
        choices = []
        for start in np.unique(np.linspace(0, len(line) - length, STRETCHES_TRIED).astype(int)):
            val = line[start : start + length]
            unused = {*line[max(0, start - gap) : start + length + gap]} - {*val}
            if level.are_tiles:
                unused = self._overlapping(line, start, start + length)
            if self.keeps_classes(self.shows[[*val, *unused]].sum(0)):
                rank = -self.shows[val].any(0).sum(), len(unused), self.lot(val)
                choices.append((rank, val, unused))
        if not choices:
            return None
        _, val, unused = min(choices, key=lambda choice: choice[0])
        rest = sorted(set(range(len(self.looks))) - {*val} - unused)
        copies = copies_among([self.looks[i] for i in rest], [self.looks[i] for i in val])
        unused |= {rest[place] for place in copies}
        is_fair = self.keeps_classes(self.shows[[*val, *unused]].sum(0))
        return (set(val), unused) if is_fair else None

    def _overlapping(self, line: list[int], start: int, end: int) -> set[int]:
        """Tiles are numbered row by row, so all between a tile and its neighbour below are near."""
        unused = set()
        for outside, inside in (
            (line[:start][::-1], line[start:end]),
            (line[end:], line[start:end][::-1]),
        ):
            outside, inside = outside[:TILES_NEAR_A_CUT], inside[:TILES_NEAR_A_CUT]
            if outside:
                these, those = np.nonzero(self.pictures.overlaps(outside, inside))
                # One more on each side takes in those that overlap only at a corner.
                unused.update(outside[: 2 + (these + those).max(initial=0) + 1])
        return unused


def leaks(splits: Splits, looks: dict[Sample, Look]) -> list[Problem]:
    """Copies of one picture in two splits."""
    problems = []
    present = [split for split in SPLITS if split in splits]
    for place, split in enumerate(present):
        earlier = [(other, sample) for other in present[:place] for sample in splits[other]]
        found = copies_among([looks[s] for s in splits[split]], [looks[s] for _, s in earlier])
        for copy, original in sorted(found.items()):
            other, twin = earlier[original]
            what = f"({split}) and {twin.image} ({other}) are the same picture, or nearly"
            fix = "That flatters scores: keep each picture in one split."
            problems.append(Problem.in_file(splits[split][copy].image, what, fix, "warning"))
    return problems

"""Telling a gain from a lucky seed.

A seed fixes the crops, so it moves all rows together. Rows that share their seeds are therefore
compared seed by seed, and pool what spread is left (a randomised block design, with Dunnett's
intervals). experiments/intervals measures how often the intervals hold.
"""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache

import numpy as np
from scipy.special import fdtrc, gammaincinv, ndtr, stdtrit

RISK = 0.05  # that any of a table's intervals misses
POWER = 0.85  # which leaves 0.8, as some rows are wrongly taken for noisier ones
# The chances that an ordinary row looks so noisy that it gets its own spread, or leaves the pool.
NOISIER, OUTLYING = 0.05, 0.002
BORROWED = 2  # degrees of freedom that such a row keeps from the pool; alone, two seeds have one
NO_SPREAD = 1e-20

Scores = Mapping[int, float]  # by seed


@dataclass(frozen=True)
class Difference:
    mean: float
    reference: float  # that row's mean score
    seeds: int
    error: float | None = None  # standard; None if the spread between seeds is unknown
    freedom: float = 1
    risk: float = RISK  # shared by `together` comparisons
    together: int = 1
    method: str = "welch"  # or "pooled", or "noisy": seed by seed, with a row's own spread

    @property
    def margin(self) -> float | None:
        return self.error and self.error * dunnett(self.together, self.freedom, self.risk)

    @property
    def interval(self) -> tuple[float, float] | None:
        """A score lies between 0 and 1, so the difference cannot be just anything."""
        if (margin := self.margin) is None:
            return None
        return max(self.mean - margin, -self.reference), min(self.mean + margin, 1 - self.reference)

    @property
    def verdict(self) -> str:
        if self.margin is None:
            return "cannot tell"
        if abs(self.mean) <= self.margin:
            return "not distinguishable"
        return "better" if self.mean > 0 else "worse"

    @property
    def detectable(self) -> float:
        """The true gain that would be called better four times in five."""
        assert self.error and self.margin, "there is no interval"
        return self.margin + self.error * float(stdtrit(self.freedom, POWER))

    @property
    def seeds_to_halve(self) -> int:
        def with_seeds(seeds: int) -> Difference:
            error = (self.error or 0) * math.sqrt(self.seeds / seeds)
            return replace(self, error=error, freedom=self.freedom * (seeds - 1) / (self.seeds - 1))

        more = range(self.seeds + 1, 4 * self.seeds + 1)
        return next(n for n in more if with_seeds(n).detectable <= self.detectable / 2)


def differences(rows: Sequence[Scores], pairs: Sequence[tuple[int, int]]) -> list[Difference]:
    """For each (row, reference) by their places. The intervals hold together."""
    blocks: dict[frozenset[int], _Block] = {}
    families = Counter(ref for row, ref in pairs if rows[row].keys() == rows[ref].keys())
    # A single seed gives no interval, so it needs no share of the risk.
    intervals = sum(min(len(rows[row]), len(rows[ref])) > 1 for row, ref in pairs)
    found = []
    for row, reference in pairs:
        scores, others = ([*rows[place].values()] for place in (row, reference))
        base = float(np.mean(others))
        gap = Difference(float(np.mean(scores)) - base, base, min(len(scores), len(others)))
        if gap.seeds > 1 and (seeds := frozenset(rows[row])) == rows[reference].keys():
            block = blocks[seeds] = blocks.get(seeds) or _Block(rows, seeds)
            gap = replace(block.judge(gap, row, reference), together=families[reference])
        elif gap.seeds > 1:
            gap = _welch(gap, scores, others)
        found.append(replace(gap, risk=RISK * gap.together / max(1, intervals)))
    return found


class _Block:
    """The rows that have just these seeds."""

    def __init__(self, rows: Sequence[Scores], seeds: frozenset[int]) -> None:
        self.scores = {
            place: np.array([row[seed] for seed in sorted(seeds)])
            for place, row in enumerate(rows)
            if row.keys() == seeds
        }
        # A change that does nothing gives a copy of a row, which says nothing new of the spread.
        firsts: dict[bytes, int] = {}
        self.original = {p: firsts.setdefault(row.tobytes(), p) for p, row in self.scores.items()}
        self.own_freedom, self.pool = len(seeds) - 1, set(firsts.values())
        chances = self._chances()
        while chances and min(chances.values()) < OUTLYING:
            self.pool.remove(min(chances, key=chances.__getitem__))
            chances = self._chances()
        self.quiet = {place for place in self.pool if chances.get(place, 1) >= NOISIER}

    def _chances(self) -> dict[int, float]:
        """For each row, of being so noisy if it were like the rest. Of two, either may be it."""
        chances = {}
        for place in sorted(self.pool) if len(self.pool) > 2 else ():
            pooled, freedom = self._pooled(rest := self.pool - {place})
            ratio = self._variance(place, rest) / max(pooled * (1 + 1 / len(rest)), NO_SPREAD)
            chances[place] = float(fdtrc(self.own_freedom, freedom, ratio))
        return chances

    def _variance(self, place: int, others: set[int]) -> float:
        typical = np.mean([self.scores[other] for other in others], 0)
        return float(np.var(self.scores[place] - typical, ddof=1))

    def _pooled(self, places: set[int]) -> tuple[float, int]:
        table = np.array([self.scores[place] for place in places])
        left = table - table.mean(0) - table.mean(1, keepdims=True) + table.mean()
        freedom = (len(places) - 1) * self.own_freedom
        return float(np.square(left).sum()) / freedom, freedom

    def judge(self, gap: Difference, row: int, reference: int) -> Difference:
        if len(self.pool) == 1:
            return _welch(gap, [*self.scores[row]], [*self.scores[reference]])
        pooled, freedom = self._pooled(self.pool)
        variance, method = 2 * pooled, "pooled"
        if not {self.original[row], self.original[reference]} <= self.quiet:
            variance, method = max(variance, self._variance(row, {reference})), "noisy"
            freedom = min(freedom, self.own_freedom + BORROWED)
        if variance < NO_SPREAD:  # the rows moved in step, which no real training does
            return _welch(gap, [*self.scores[row]], [*self.scores[reference]])
        return replace(gap, error=math.sqrt(variance / gap.seeds), freedom=freedom, method=method)


def _welch(gap: Difference, *groups: list[float]) -> Difference:
    errors = [float(np.var(group, ddof=1)) / len(group) for group in groups]
    if sum(errors) < NO_SPREAD:
        return gap
    freedom = sum(errors) ** 2 / sum(
        e**2 / (len(g) - 1) for e, g in zip(errors, groups, strict=True)
    )
    # With two seeds, or unequal numbers, Welch's degrees of freedom are too hopeful; Hsu's are not.
    if len(groups[0]) != len(groups[1]) or gap.seeds == 2:
        freedom = gap.seeds - 1
    return replace(gap, error=math.sqrt(sum(errors)), freedom=freedom)


@cache
def dunnett(comparisons: int, freedom: float, risk: float) -> float:
    """What the largest |t| of so many comparisons with one reference exceeds with that risk.

    SciPy's has no place for blocks, and draws random numbers.
    """
    low, high = (float(stdtrit(freedom, 1 - risk / (2 * n))) for n in (1, comparisons))
    if comparisons == 1:
        return low
    from scipy.optimize import brentq

    # Given the estimated spread and the reference's own error, the comparisons are independent.
    spreads = np.sqrt(gammaincinv(freedom / 2, (np.arange(2000) + 0.5) / 2000) * 2 / freedom)
    errors, weights = np.polynomial.hermite_e.hermegauss(24)

    def excess(critical: float) -> float:
        reach = math.sqrt(2) * critical * spreads[:, None]
        within = (ndtr(errors + reach) - ndtr(errors - reach)) ** comparisons
        return 1 - risk - float(np.average(within.mean(0), weights=weights))

    return brentq(excess, low, 1.1 * high, xtol=1e-4)

"""Telling a gain from a lucky seed."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean, variance

from scipy.special import stdtrit

CONFIDENCE = 0.95


@dataclass(frozen=True)
class Difference:
    mean: float
    margin: float | None  # None if the spread between seeds is unknown

    @property
    def verdict(self) -> str:
        if self.margin is None:
            return "cannot tell"
        if abs(self.mean) <= self.margin:
            return "not distinguishable"
        return "better" if self.mean > 0 else "worse"


def difference(scores: Sequence[float], reference: Sequence[float], comparisons: int) -> Difference:
    """Welch's interval, widened by Bonferroni's rule so that all `comparisons` hold at once.

    Seeds are not paired: the same seed gives two networks unrelated starting weights.
    """
    gap, groups = fmean(scores) - fmean(reference), (scores, reference)
    if min(map(len, groups)) < 2:
        return Difference(gap, None)
    errors = [variance(group) / len(group) for group in groups]
    if not any(errors):
        return Difference(gap, None)
    freedom = sum(errors) ** 2 / sum(
        e**2 / (len(g) - 1) for e, g in zip(errors, groups, strict=True)
    )
    # With two seeds, or unequal numbers, Welch's degrees of freedom are too hopeful; Hsu's are not.
    if len(scores) != len(reference) or len(scores) == 2:
        freedom = min(map(len, groups)) - 1
    critical = stdtrit(freedom, 1 - (1 - CONFIDENCE) / (2 * comparisons))
    return Difference(gap, float(critical) * math.sqrt(sum(errors)))

import runpy

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from support import REPOSITORY

from braidseg.analysis.statistics import differences, dunnett

# Test mIoU of six networks on CamVid, with the same three seeds.
CAMVID = [
    [0.4596, 0.4651, 0.4762],
    [0.4736, 0.4747, 0.4793],
    [0.4544, 0.4463, 0.4700],
    [0.3902, 0.3879, 0.4107],
    [0.4672, 0.4563, 0.4729],
    [0.4753, 0.4544, 0.4879],
]


def against_first(*rows):
    by_seed = [row if isinstance(row, dict) else dict(enumerate(row)) for row in rows]
    return differences(by_seed, [(place, 0) for place in range(1, len(rows))])


@pytest.mark.parametrize(
    ("comparisons", "freedom", "published"), [(2, 5, 3.03), (5, 10, 2.99), (9, 20, 2.95)]
)
def test_critical_values_are_those_of_dunnetts_table(comparisons, freedom, published):
    assert dunnett(comparisons, freedom, 0.05) == pytest.approx(published, abs=0.01)


def test_two_rows_get_the_paired_interval_or_with_other_seeds_welchs():
    one, other = [0.51, 0.53, 0.56], [0.40, 0.47, 0.44]
    paired = stats.ttest_rel(one, other).confidence_interval()
    assert against_first(other, one)[0].interval == pytest.approx(tuple(paired))
    welch = stats.ttest_ind(one, other, equal_var=False).confidence_interval()
    assert against_first(other, dict(enumerate(one, 3)))[0].interval == pytest.approx(tuple(welch))


def test_shared_seeds_give_narrow_intervals():
    assert [gap.margin for gap in against_first(*CAMVID)] == pytest.approx([0.015] * 5, abs=0.001)


def test_a_noisy_row_neither_borrows_precision_nor_lends_noise():
    *quiet, noisy = against_first(*CAMVID, [0.40, 0.55, 0.47])
    assert max(gap.margin for gap in quiet) < 0.017 and noisy.margin > 0.1
    assert (noisy.method, noisy.verdict) == ("noisy", "not distinguishable")


def test_copies_of_a_row_narrow_no_interval():
    (alone,) = against_first(*CAMVID[:2])
    assert against_first(*CAMVID[:2], CAMVID[0], CAMVID[0])[0].margin > alone.margin


def test_a_plain_gap_shows_with_two_seeds():
    others = [[0.655, 0.662], [0.64, 0.655], [0.648, 0.652], [0.66, 0.668]]
    assert against_first([0.644, 0.656], *others, [0.446, 0.382])[-1].verdict == "worse"


@given(st.lists(st.lists(st.floats(0, 1), min_size=1, max_size=3), min_size=2, max_size=5))
def test_no_interval_leaves_the_scores_range(rows):
    for gap in against_first(*rows):
        if gap.interval:
            low, high = np.add(gap.interval, gap.reference)
            assert -1e-9 <= low <= gap.reference + gap.mean + 1e-9 <= high + 2e-9 <= 1 + 3e-9
            assert gap.seeds < gap.seeds_to_halve <= 4 * gap.seeds


def test_the_gain_called_detectable_is_found_four_times_in_five():
    rng, gain = np.random.default_rng(0), against_first(*CAMVID)[0].detectable
    tables = rng.normal(0.5, 0.0062, (600, 6, 3))  # the spread of those runs
    tables[:, 1] += gain
    found = [against_first(*table)[0].verdict == "better" for table in tables]
    assert np.mean(found) == pytest.approx(0.8, abs=0.05)


@pytest.mark.parametrize("seeds", [2, 3])
def test_five_intervals_hold_together(seeds):
    coverage = runpy.run_path(REPOSITORY / "experiments/intervals/simulate.py")["coverage"]
    assert coverage([1] * 6, seeds, 2000) > 0.93  # 94%, less two standard errors of this simulation


def test_a_row_with_one_seed_widens_no_other_rows_interval():
    rows = [dict(enumerate(scores)) for scores in [*CAMVID[:2], [0.56]]]
    paired, single = differences(rows, [(1, 0), (2, 0)])
    expected = stats.ttest_rel(CAMVID[1], CAMVID[0]).confidence_interval()
    assert paired.interval == pytest.approx(tuple(expected)) and single.interval is None

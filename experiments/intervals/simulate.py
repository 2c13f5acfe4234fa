"""How often all of a table's intervals hold: python simulate.py > results.csv"""

import numpy as np

from braidseg.analysis.statistics import differences

TABLES, ROWS = 5000, 6
SEED_EFFECT = 2  # moves all rows together, in units of the usual spread
SPREADS = {
    "equal": [1] * ROWS,
    "one row 2 times": [1] * (ROWS - 1) + [2],
    "one row 3 times": [1] * (ROWS - 1) + [3],
    "one row 10 times": [1] * (ROWS - 1) + [10],
    "the reference 3 times": [3] + [1] * (ROWS - 1),
    "every other row 3 times": [1] + [3] * (ROWS - 1),
}


def coverage(spreads: list[int], seeds: int, tables: int = TABLES) -> float:
    rng, held = np.random.default_rng(0), 0
    pairs = [(row, 0) for row in range(1, len(spreads))]
    for _ in range(tables):
        noise = rng.normal(size=(len(spreads), seeds)) * np.c_[spreads]
        scores = 0.5 + 0.005 * (noise + rng.normal(0, SEED_EFFECT, seeds))
        gaps = differences([dict(enumerate(row)) for row in scores], pairs)
        held += all(gap.verdict == "not distinguishable" for gap in gaps)
    return held / tables


if __name__ == "__main__":
    print("spreads,seeds,coverage")
    for name, spreads in SPREADS.items():
        for seeds in (2, 3, 5):
            print(f"{name},{seeds},{coverage(spreads, seeds):.4f}", flush=True)
